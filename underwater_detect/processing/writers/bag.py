"""An MCAP bag with the topics that the node would have published."""

from contextlib import ExitStack

from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.core.types import Frame
from underwater_detect.messages.bag_writer import BagWriter
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.topics import build_topic_messages
from underwater_detect.processing.writers.base import ResultWriter

BAG_TOPICS = ("detections", "dynamic_mask", "image_static")


class ResultBagWriter(BagWriter, ResultWriter):
    def __init__(
        self, output: OutputWriter, directory: str, class_names: list[str], confidence: float
    ) -> None:
        file_names = f"{directory}/{directory}.mcap", f"{directory}/metadata.yaml"
        with ExitStack() as stack:
            stack.enter_context(output.track_external(*file_names))
            super().__init__(output.directory / directory)
            self._file_tracking = stack.pop_all()
        self._class_names, self._confidence = class_names, confidence

    def write(self, frame: Frame, result: Result) -> None:
        builder = self.message_builder
        header = builder.build_header(frame.header_stamp_ns, frame.frame_id)
        messages = list(build_topic_messages(builder, BAG_TOPICS, header, result))
        if not self._connections:  # the first frame
            labels = builder.build_label_info(header, self._class_names, self._confidence)
            messages.insert(1, ("label_info", labels))
        for topic, message in messages:
            self.write_message(f"/{topic}", message, frame.stamp_ns)

    def close(self) -> None:
        with self._file_tracking:
            super().close()
