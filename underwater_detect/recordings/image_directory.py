"""Image files as a recording."""

import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from underwater_detect.core.errors import FrameError
from underwater_detect.core.file_io import deduplicate_names
from underwater_detect.core.images import read_image
from underwater_detect.core.types import Frame
from underwater_detect.recordings.recording import Recording, SkippedFrame

DOTTED_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)*)")


class ImageSequenceRecording(Recording):
    def __init__(self, path: Path, files: list[Path], fps: float) -> None:
        super().__init__(path)
        self._files, self._fps = _sort_decimal_names(files), fps
        self.expected_frame_count = len(files)

    def read_frames(self) -> Iterator[Frame | SkippedFrame]:
        stem_counts = Counter(file.stem.casefold() for file in self._files)
        names = deduplicate_names(
            file.stem if stem_counts[file.stem.casefold()] == 1 else file.name
            for file in self._files
        )
        for index, (file, name) in enumerate(zip(self._files, names, strict=True)):
            stamp_ns = round(index * 1e9 / self._fps)
            try:
                yield Frame(read_image(file), stamp_ns, index=index, name=name, file_name=file.name)
            except FrameError as error:
                yield SkippedFrame(name, str(error))


def _sort_decimal_names(files: list[Path]) -> list[Path]:
    """Reorder naturally sorted `files` by value if their stems contain decimal numbers.

    The digits after the point are an integer field instead (`1.9`, `1.10`; unpadded nanoseconds)
    if some have a trailing zero and none has a leading zero. Fixed-width fractions have the same
    order under both interpretations.
    """
    numbers = (number for file in files for number in DOTTED_NUMBER.findall(file.stem))
    fractions = {number.partition(".")[2] for number in numbers if number.count(".") == 1}
    multi_digit = [fraction for fraction in fractions if len(fraction) > 1]
    has_leading_zero = any(fraction.startswith("0") for fraction in multi_digit)
    has_trailing_zero = any(fraction.endswith("0") for fraction in multi_digit)
    if not fractions or (has_trailing_zero and not has_leading_zero):
        return files
    return sorted(files, key=_get_decimal_sort_key)


def _get_decimal_sort_key(file: Path) -> list[str | list[Decimal]]:
    parts = DOTTED_NUMBER.split(file.stem.casefold())
    return [_parse_number(part) if index % 2 else part for index, part in enumerate(parts)]


def _parse_number(text: str) -> list[Decimal]:
    """Return the value of `10.05`, or the fields of a date or time such as `2024.1.5`."""
    fields = text.split(".") if text.count(".") > 1 else [text]
    return [Decimal(field) for field in fields]
