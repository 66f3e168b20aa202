"""The types and helpers shared by the label readers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from lxml import etree

from underwater_detect.core.errors import FrameError, InputError
from underwater_detect.core.file_io import get_natural_sort_key
from underwater_detect.core.images import read_image, read_image_size
from underwater_detect.core.types import Image, Size
from underwater_detect.datasets.paths import fold_name

Split = Literal["train", "val", "test"]
SPLIT_ALIASES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
MAX_OVERHANG = 0.5  # the fraction of the image size by which a box may exceed the image
XML_PARSER = etree.XMLParser(resolve_entities=False, no_network=True)


class Box(NamedTuple):
    label: str
    xyxy: tuple[float, float, float, float]  # as fractions of the image width and height
    crowd: bool = False  # COCO's iscrowd or VOC's difficult: ignored by the metrics


@dataclass(frozen=True)
class Sample:
    image_path: Path
    boxes: tuple[Box, ...]
    split: Split | None
    color_mask_path: Path | None = None
    box_mask_path: Path | None = None  # see box_masks.py
    declared_size_wh: Size | None = None  # the image size that the label file states
    apply_exif: bool = True  # False if the boxes refer to the pixels before their EXIF rotation

    def read_image(self) -> Image:
        """Return the uint8 image in the orientation that `boxes` refer to."""
        return read_image(self.image_path, apply_exif=self.apply_exif)


@dataclass
class DatasetLabels:
    """The output of a label reader."""

    names: list[str]
    samples: list[Sample] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # each entry names a file and the reason


def validate_box(
    label: str, xyxy: Sequence[float], size_wh: Sequence[float], location: str, crowd: bool = False
) -> Box:
    """Normalize `xyxy` by `size_wh`, order its corners and clip it. Errors name `location`."""
    fractions = [value / size_wh[index % 2] for index, value in enumerate(xyxy)]
    if not all(-MAX_OVERHANG <= value <= 1 + MAX_OVERHANG for value in fractions):  # rejects NaN
        raise InputError(
            f"{location}: the box {list(xyxy)} lies far outside its image "
            f"({size_wh[0]:g}×{size_wh[1]:g}). Correct or delete it."
        )
    x1, y1, x2, y2 = (min(max(value, 0.0), 1.0) for value in fractions)
    return Box(label, (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)), crowd)


def validate_declared_size(width: float | None, height: float | None) -> Size | None:
    """Return None for a missing or invalid size, such as the 0×0 that some tools write."""
    if width and height and 1 <= width < math.inf and 1 <= height < math.inf:
        return round(width), round(height)
    return None


def parse_xml(file: Path) -> etree._Element:
    try:
        return etree.fromstring(file.read_bytes(), XML_PARSER)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}") from error


def read_sample_size(path: Path) -> Size:
    try:
        return read_image_size(path)
    except FrameError as error:
        raise InputError(f"{path}: {error}. Replace it, or remove it with its labels.") from error


def infer_split(path: Path) -> Split | None:
    """Return the split named in a relative path: `valid/a.jpg` or `instances_val2017.json`."""
    for part in reversed(path.parts):
        words = "".join(c if c.isalpha() else " " for c in part.casefold()).split()
        for word in words:
            if word in SPLIT_ALIASES or word[:-1] == "test":  # URPC has testA and testB
                return SPLIT_ALIASES.get(word, "test")
    return None


def list_files_recursively(root: Path) -> list[Path]:
    """List the files under `root` in natural order, following symlinks, without hidden entries."""

    def iterate_files(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        resolved = directory.resolve()
        if resolved in ancestors:  # a symlink cycle
            return
        for path in directory.iterdir():
            if not path.name.startswith((".", "__MACOSX")):
                yield from iterate_files(path, ancestors | {resolved}) if path.is_dir() else [path]

    return sorted(iterate_files(root, frozenset()), key=get_natural_sort_key)


class ImageIndex:
    """Finds the image that a label file refers to, anywhere under the data set's root."""

    def __init__(self, root: Path, image_paths: Sequence[Path]) -> None:
        self._root = root
        self._by_stem: dict[str, list[Path]] = {}
        for path in image_paths:
            self._by_stem.setdefault(fold_name(path.stem), []).append(path)

    def find_image(
        self, stem: str, label_file: Path, declared_path: Path | None = None
    ) -> Path | None:
        """Match `stem` in any case. Prefer `declared_path`, the same split, then the nearest."""
        candidates = self._by_stem.get(fold_name(stem), [])
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        label_path = label_file.relative_to(self._root)
        declared_parts = [fold_name(part) for part in declared_path.parts] if declared_path else []

        def rank_candidate(image_path: Path) -> tuple[int, bool, int, bool]:
            path = image_path.relative_to(self._root)
            aligned_parts = zip(reversed(path.parts), reversed(declared_parts), strict=False)
            return (
                len([part for part, declared in aligned_parts if fold_name(part) == declared]),
                infer_split(path.parent) == infer_split(label_path),
                len(set(path.parent.parts) & {*label_path.parent.parts, label_path.stem}),
                path.stem == stem,
            )

        best, second, *_ = sorted(candidates, key=rank_candidate, reverse=True)
        if rank_candidate(best) == rank_candidate(second):
            raise InputError(f"{label_file} matches both {best} and {second}. Remove one of them.")
        return best
