"""Detection of a data set's label format."""

from collections.abc import Iterator
from pathlib import Path

from lxml import etree

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import read_yaml
from underwater_detect.core.images import is_image_file
from underwater_detect.datasets.coco import CocoFile, load_coco, read_coco
from underwater_detect.datasets.cvat import ROOT_TAG as CVAT_ROOT_TAG
from underwater_detect.datasets.cvat import convert_cvat
from underwater_detect.datasets.orientation import resolve_exif_orientation
from underwater_detect.datasets.sample import (
    DatasetLabels,
    ImageIndex,
    list_files_recursively,
    parse_xml,
)
from underwater_detect.datasets.suim import find_mask_pairs, read_suim
from underwater_detect.datasets.voc import read_voc
from underwater_detect.datasets.yolo import is_names_file, read_darknet, read_yolo

YAML_SUFFIXES = (".yaml", ".yml")
FORMAT_HINT = (
    "Give a YOLO data set's YAML or directory, a COCO JSON or CVAT XML file or its directory, a "
    "directory of Pascal VOC XML files and images, or one with SUIM's images/ and masks/. "
    "To evaluate on a recording, add --labels, --truth-topic or --recorded."
)


def read_labels(path: Path) -> DatasetLabels:
    if not path.exists():
        raise InputError(f"{path} does not exist. {FORMAT_HINT}")
    labels = resolve_exif_orientation(_read_directory(path) if path.is_dir() else _read_file(path))
    if not labels.samples:
        reason = f" First problem: {labels.skipped[0]}." if labels.skipped else ""
        raise InputError(f"Found no labelled image in {path}.{reason} {FORMAT_HINT}")
    return labels


def _read_file(file: Path) -> DatasetLabels:
    if file.suffix.lower() in YAML_SUFFIXES:
        return read_yolo(file)
    file = file.absolute()
    skipped: list[str] = []
    coco = load_coco(file) if file.suffix.lower() == ".json" else None
    if file.suffix.lower() == ".xml" and (document := parse_xml(file)).tag == CVAT_ROOT_TAG:
        coco = convert_cvat(document, file, skipped)
    if coco is None:
        return DatasetLabels([])
    root = file.parent.parent if "ann" in file.parent.name.lower() else file.parent
    image_paths = list(filter(is_image_file, list_files_recursively(root)))
    labels = read_coco(root, {file: coco}, ImageIndex(root, image_paths))
    labels.skipped += skipped
    return labels


def _read_directory(root: Path) -> DatasetLabels:
    files = list_files_recursively(root)
    yolo_configs = [f for f in _filter_by_suffix(files, *YAML_SUFFIXES) if "names" in read_yaml(f)]
    if len(yolo_configs) > 1:
        choices = ", ".join(map(str, yolo_configs))
        raise InputError(f"{root} has several data sets; give one of: {choices}")
    if yolo_configs:
        return read_yolo(yolo_configs[0])
    image_paths = list(filter(is_image_file, files))
    index = ImageIndex(root, image_paths)
    coco_files = {f: coco for f in _filter_by_suffix(files, ".json") if (coco := load_coco(f))}
    if coco_files:
        return read_coco(root, coco_files, index)
    if _filter_by_suffix(files, ".xml"):
        return _read_xml_files(root, files, index)
    if find_mask_pairs(image_paths):
        return read_suim(root, image_paths)
    names_files = list(filter(is_names_file, files))
    return read_darknet(root, names_files[0], files) if names_files else DatasetLabels([])


def _read_xml_files(root: Path, files: list[Path], index: ImageIndex) -> DatasetLabels:
    """Read Pascal VOC or, if there is none, CVAT. Each file is parsed once."""
    cvat_files: dict[Path, CocoFile] = {}
    skipped: list[str] = []

    def iterate_other_documents() -> Iterator[tuple[Path, etree._Element]]:
        for file in _filter_by_suffix(files, ".xml"):
            document = parse_xml(file)
            if document.tag == CVAT_ROOT_TAG:
                cvat_files[file] = convert_cvat(document, file, skipped)
            else:
                yield file, document

    labels = read_voc(root, iterate_other_documents(), files, index)
    if labels.samples or not cvat_files:
        labels.skipped += [f"{file}: CVAT labels beside Pascal VOC labels" for file in cvat_files]
        return labels
    skipped += labels.skipped
    labels = read_coco(root, cvat_files, index)
    labels.skipped += skipped
    return labels


def _filter_by_suffix(files: list[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]
