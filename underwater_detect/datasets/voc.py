"""Pascal VOC data sets, such as URPC: one XML file per image."""

from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from lxml import etree

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import read_lines
from underwater_detect.core.types import Size
from underwater_detect.datasets.paths import fold_name
from underwater_detect.datasets.sample import (
    SPLIT_ALIASES,
    Box,
    DatasetLabels,
    ImageIndex,
    Sample,
    Split,
    infer_split,
    read_sample_size,
    validate_box,
    validate_declared_size,
)

ROOT_TAG = "annotation"
COORDINATE_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(
    root: Path,
    documents: Iterable[tuple[Path, etree._Element]],
    files: list[Path],
    index: ImageIndex,
) -> DatasetLabels:
    """Read `documents`, the parsed XML files. `files` are all the files under `root`."""
    labels, split_by_stem = DatasetLabels([]), _read_image_sets(files)
    for file, annotation in documents:
        if annotation.tag != ROOT_TAG:
            continue
        declared_path = PureWindowsPath((annotation.findtext("filename") or "").strip())
        image_path = index.find_image(file.stem, file) or index.find_image(declared_path.stem, file)
        if image_path is None:
            labels.skipped.append(f"{file}: it matches no image")
            continue
        declared_wh = _parse_size(annotation)
        size_wh = declared_wh or read_sample_size(image_path)
        boxes = tuple(_parse_box(item, size_wh, file) for item in annotation.findall("object"))
        split = split_by_stem.get(fold_name(file.stem)) or infer_split(
            file.relative_to(root).parent
        )
        labels.samples.append(Sample(image_path, boxes, split, declared_size_wh=declared_wh))
    labels.names = sorted({box.label for sample in labels.samples for box in sample.boxes})
    return labels


def _read_image_sets(files: list[Path]) -> dict[str, Split]:
    """Return the split of each case-folded file stem that is listed under `ImageSets/Main`."""
    list_files = [file for file in files if fold_name(file.parent.name) == "main"]
    splits: dict[str, Split] = {}
    for alias, split in SPLIT_ALIASES.items():  # `val` follows `trainval`, so it takes precedence
        for file in list_files:
            if fold_name(file.as_posix()).endswith(f"imagesets/main/{alias}.txt"):
                splits.update((fold_name(stem), split) for _, stem in read_lines(file))
    return splits


def _parse_size(annotation: etree._Element) -> Size | None:
    try:
        width = float(annotation.findtext("size/width") or 0)
        height = float(annotation.findtext("size/height") or 0)
    except ValueError:
        return None
    return validate_declared_size(width, height)


def _parse_box(item: etree._Element, size_wh: Size, file: Path) -> Box:
    location, name = f"{file}, line {item.sourceline}", (item.findtext("name") or "").strip()
    try:
        xyxy = [float(item.findtext(f"bndbox/{tag}") or "") for tag in COORDINATE_TAGS]
    except ValueError:
        xyxy = []
    if not name or not xyxy:
        raise InputError(f"{location}: an object needs a name and numeric xmin, ymin, xmax, ymax.")
    is_difficult = (item.findtext("difficult") or "").strip() == "1"
    return validate_box(name, xyxy, size_wh, location, crowd=is_difficult)
