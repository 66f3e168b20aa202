"""Labels for the frames of a recording, stored without images."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from underwater_detect.core.errors import InputError
from underwater_detect.core.types import Frame, Size, get_size_wh
from underwater_detect.datasets.coco import CocoFile, extract_coco_boxes, load_coco
from underwater_detect.datasets.cvat import ROOT_TAG, convert_cvat, is_cvat_video
from underwater_detect.datasets.format_detection import YAML_SUFFIXES
from underwater_detect.datasets.orientation import is_transposed
from underwater_detect.datasets.paths import fold_name
from underwater_detect.datasets.sample import Box, list_files_recursively, parse_xml
from underwater_detect.datasets.yolo import (
    MODEL_LABELLED_NOTICE,
    is_label_file,
    is_names_file,
    read_keypoint_value_count,
    read_label_file,
    read_names,
)

FORMAT_HINT = "Give a COCO JSON file, a CVAT XML file, or a YOLO directory."
ROBOFLOW_SUFFIX = re.compile(r"_(jpe?g|png)\.rf\.[0-9a-f]+$", re.IGNORECASE)


@dataclass
class FrameLabels:
    """Boxes by frame name. A frame without an entry is unlabelled, and is not scored."""

    names: list[str]
    boxes: dict[str, list[Box]]
    first_frame: int | None = None  # the number of a recording's first frame; None if unknown
    declared_sizes: dict[str, Size] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        stems = {name: ROBOFLOW_SUFFIX.sub("", name) for name in self.boxes}
        self._name_by_stem = {fold_name(stem): name for name, stem in stems.items()}
        self._name_by_number = {
            int(match[0]): name
            for name, stem in stems.items()
            if (match := re.search("[0-9]+$", stem))
        }

    def infer_first_frame(self, count_frames: Callable[[], int]) -> int:
        """Return 0 or 1. Numbers that start 1, 2, 3 or 31, 61, 91 suggest counting from 1."""
        numbers = sorted(self._name_by_number)
        step = math.gcd(*(number - 1 for number in numbers))
        if not numbers or numbers[0] == 0:
            return 0
        if numbers[0] != 1 and (step < 3 or len(numbers) < 3):
            return 0
        if numbers[-1] == count_frames():  # one past the last index
            return 1
        raise InputError(
            f"The labels start at '{self._name_by_number[numbers[0]]}', so frames may be counted "
            "from 0 or from 1. Add --first-frame 0 or --first-frame 1 (ffmpeg counts from 1)."
        )

    def pop_boxes(self, frame: Frame) -> list[Box] | None:
        """Remove and return a frame's boxes: by name for an image file, otherwise by number."""
        if frame.file_name is None:
            name = self._name_by_number.get(frame.index + (self.first_frame or 0), "")
        elif frame.name in self.boxes:
            name = frame.name
        else:
            name = self._name_by_stem.get(fold_name(frame.name), "")
        declared_wh, (width, height) = self.declared_sizes.get(name), get_size_wh(frame.image)
        if declared_wh and is_transposed(declared_wh, (width, height)):
            raise InputError(
                f"The label '{name}' is for a {declared_wh[0]}×{declared_wh[1]} image, but the "
                f"frame is {width}×{height} after the rotation in its metadata. Remove that "
                "rotation, or evaluate the labels and images as a data set, without --labels."
            )
        return self.boxes.pop(name, None)


def read_frame_labels(path: Path, frame_size: Size) -> FrameLabels:
    """Read a COCO or CVAT file, or a YOLO data set's directory or YAML."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {FORMAT_HINT}")
    if path.suffix.lower() == ".json" and (coco := load_coco(path)):
        return _convert_coco(coco, path, frame_size)
    if path.suffix.lower() == ".xml":
        return _read_cvat(path, frame_size)
    return _read_yolo(path)


def _convert_coco(coco: CocoFile, file: Path, frame_size: Size) -> FrameLabels:
    stems = {str(image.id): PureWindowsPath(image.file_name).stem for image in coco.images}
    declared = {str(image.id): size for image in coco.images if (size := image.get_size_wh())}
    boxes_by_id = extract_coco_boxes(coco, file, dict.fromkeys(stems, frame_size) | declared)
    return FrameLabels(
        [category.name for category in coco.categories],
        _index_entries([(stems[key], boxes) for key, boxes in boxes_by_id.items()], file),
        declared_sizes={stems[image_id]: size for image_id, size in declared.items()},
    )


def _read_cvat(file: Path, frame_size: Size) -> FrameLabels:
    root = parse_xml(file)
    if root.tag != ROOT_TAG:
        raise InputError(f"{file} has the root <{root.tag!s}>, not <{ROOT_TAG}>. {FORMAT_HINT}")
    skipped: list[str] = []
    labels = _convert_coco(convert_cvat(root, file, skipped), file, frame_size)
    labels.skipped, labels.first_frame = skipped, 0 if is_cvat_video(root) else None
    return labels


def _read_yolo(path: Path) -> FrameLabels:
    files = list_files_recursively(path if path.is_dir() else path.parent)
    names_files = [f for f in files if f.suffix.lower() in YAML_SUFFIXES or is_names_file(f)]
    if not names_files:
        raise InputError(f"{path} has no data.yaml or classes.txt for its classes. {FORMAT_HINT}")
    names_file = names_files[0] if path.is_dir() else path
    names, keypoint_value_count = read_names(names_file), read_keypoint_value_count(names_file)
    entries = [
        (file.stem, list(read_label_file(file, names, keypoint_value_count)))
        for file in filter(is_label_file, files)
    ]
    is_run_output = MODEL_LABELLED_NOTICE.encode() in names_file.read_bytes()
    return FrameLabels(
        list(names.values()),
        _index_entries(entries, path),
        first_frame=0 if is_run_output else None,
    )


def _index_entries(entries: list[tuple[str, list[Box]]], path: Path) -> dict[str, list[Box]]:
    boxes = dict(entries)
    if not entries or len(boxes) < len(entries):
        raise InputError(
            f"{path} labels no frame, or one frame twice. Give one recording's labels."
        )
    return boxes
