"""The writers' base class."""

from underwater_detect.core.types import Frame
from underwater_detect.pipeline.result import Result


class ResultWriter:
    def write(self, frame: Frame, result: Result) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Flush and close the output. It may have received no frame."""
