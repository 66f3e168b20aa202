"""Outputs with one file per frame."""

from collections.abc import Callable, Sequence

import cv2
import yaml

from underwater_detect.core.images import encode_image
from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.core.types import Frame, Image
from underwater_detect.datasets.yolo import MODEL_LABELLED_NOTICE
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.writers.base import ResultWriter

VAL_FRACTION = 0.2


class ImageDirectoryWriter(ResultWriter):
    def __init__(
        self, output: OutputWriter, directory: str, get_image: Callable[[Result], Image]
    ) -> None:
        self._output, self._directory, self._get_image = output, directory, get_image

    def write(self, frame: Frame, result: Result) -> None:
        data = encode_image(self._get_image(result), ".png")
        self._output.write_bytes(f"{self._directory}/{frame.name}.png", data)


class ColmapWriter(ResultWriter):
    """Writes masks (0 on dynamic objects), and each frame that is not already an image file."""

    def __init__(self, output: OutputWriter, directory: str) -> None:
        self._output, self._directory = output, directory

    def write(self, frame: Frame, result: Result) -> None:
        name = frame.file_name or f"{frame.name}.png"
        if frame.file_name is None:
            data = encode_image(frame.image, ".png")
            self._output.write_bytes(f"{self._directory}/images/{name}", data)
        data = encode_image(cv2.bitwise_not(result.render_mask()), ".png")
        self._output.write_bytes(f"{self._directory}/masks/{name}.png", data)


class YoloDatasetWriter(ResultWriter):
    """Selected frames with model-labelled boxes, as a YOLO data set to correct and train on.

    The last `VAL_FRACTION` of them is the validation split. Adjacent frames are nearly equal, so
    a random split would validate on training images.
    """

    def __init__(
        self,
        output: OutputWriter,
        directory: str,
        class_names: Sequence[str],
        frame_ranges: Sequence[range],
    ) -> None:
        self._output, self._directory = output, directory
        self._class_names, self._frame_ranges = class_names, frame_ranges
        self._image_list_lines: list[str] = []
        self._write_split_lists()  # empty until `close`, so that a killed run's data set loads
        splits = {"train": "train.txt", "val": "val.txt", "unlisted_train": "images"}
        description = yaml.safe_dump(splits | {"names": list(class_names)}, sort_keys=False)
        notice = f"{MODEL_LABELLED_NOTICE} Correct them before training or scoring on them."
        self._write_text("data.yaml", f"{notice}\n{description}")

    def write(self, frame: Frame, result: Result) -> None:
        if not any(frame.index in frame_range for frame_range in self._frame_ranges):
            return
        width, height = result.size_wh
        label_lines = []
        for class_name, _, (x1, y1, x2, y2), _ in result.detections.rows():
            center_xy = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height
            size_wh = (x2 - x1) / width, (y2 - y1) / height
            coordinates = " ".join(f"{value:.6f}" for value in (*center_xy, *size_wh))
            label_lines.append(f"{self._class_names.index(class_name)} {coordinates}\n")
        # The label file comes first, because an image without one is read as background.
        self._write_text(f"labels/{frame.name}.txt", "".join(label_lines))
        name = f"images/{frame.name}.png"
        self._output.write_bytes(f"{self._directory}/{name}", encode_image(frame.image, ".png"))
        self._image_list_lines.append(f"./{name}\n")

    def close(self) -> None:
        self._write_split_lists()

    def _write_split_lists(self) -> None:
        train_count = max(int((1 - VAL_FRACTION) * len(self._image_list_lines)), 1)
        self._write_text("val.txt", "".join(self._image_list_lines[train_count:]))
        self._write_text("train.txt", "".join(self._image_list_lines[:train_count]))

    def _write_text(self, name: str, text: str) -> None:
        self._output.write_bytes(f"{self._directory}/{name}", text.encode(errors="replace"))
