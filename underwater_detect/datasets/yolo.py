"""YOLO data sets: a YAML of names and splits, and a text file of boxes per image."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import read_lines, read_yaml
from underwater_detect.core.images import is_image_file
from underwater_detect.datasets.paths import PathResolver, fold_name
from underwater_detect.datasets.sample import (
    SPLIT_ALIASES,
    Box,
    DatasetLabels,
    Sample,
    Split,
    infer_split,
    list_files_recursively,
    validate_box,
)

SPLIT_KEYS: dict[str, Split] = {**SPLIT_ALIASES, "unlisted_train": "train"}
# Marks the data.yaml of `run --save dataset`, whose frames are counted from 0.
MODEL_LABELLED_NOTICE = "# The boxes are model-labelled."
METADATA_STEMS = ("readme", "license", "licence", "notes", "classes", *SPLIT_ALIASES)
LABEL_FILE_START = re.compile(rb"(\xef\xbb\xbf)?\s*($|[0-9.]+[\s,;]+[-0-9.])")


def read_yolo(file: Path) -> DatasetLabels:
    """Read the data set that a YAML describes. Its `download:` entry is ignored.

    `unlisted_train:` names a directory whose images are training images unless a split lists them.
    """
    config = read_yaml(file)
    names = _parse_names(config.get("names"), file)
    resolver, root = PathResolver(), str(config.get("path") or "")
    splits: dict[Path, Split | None] = {}
    skipped: list[str] = []
    for key, split in SPLIT_KEYS.items():
        entries = config.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            path = _resolve_path(str(entry), root, file.parent, resolver)
            if path is None and split == "train":
                raise InputError(f"{file}: cannot find '{entry}'. Give it relative to this file.")
            if path is None:
                skipped.append(f"the {key} split: '{entry}' does not exist")
                continue
            for image_path in _list_images(path, resolver, skipped):
                splits.setdefault(image_path, split)  # `val` often names the training images too
    candidate_files = _list_files_near_images(splits)
    labels = _read_samples(splits, names, read_keypoint_value_count(file), candidate_files)
    labels.skipped += skipped
    return labels


def read_darknet(root: Path, names_file: Path, files: list[Path]) -> DatasetLabels:
    """Read a directory as labelImg saves it: no YAML, and class names in `classes.txt`."""
    image_paths = filter(is_image_file, files)
    splits = {path: infer_split(path.relative_to(root).parent) for path in image_paths}
    return _read_samples(splits, read_names(names_file), 0, files)


def _read_samples(
    splits: dict[Path, Split | None],
    names: dict[int, str],
    keypoint_value_count: int,
    candidate_files: Iterable[Path],
) -> DatasetLabels:
    """An image without a label file has no objects. Unused `candidate_files` are reported."""
    label_paths = _match_label_files(list(splits))
    labels = DatasetLabels(list(names.values()))
    for image_path, split in splits.items():
        label_path = label_paths.get(image_path)
        boxes = read_label_file(label_path, names, keypoint_value_count) if label_path else ()
        labels.samples.append(Sample(image_path, boxes, split))
    used_files = set(label_paths.values())
    labels.skipped = [
        f"{file}: it matches no image in any split"
        for file in candidate_files
        if file not in used_files and is_label_file(file)
    ]
    return labels


def _match_label_files(image_paths: list[Path]) -> dict[Path, Path]:
    """Match names in any case, but leave a label file to an image that has its exact stem."""
    resolver, matches = PathResolver(), {}
    for image_path in image_paths:
        candidates = [image_path.with_suffix(".txt")]
        if images_directory := _find_images_directory(image_path):
            relative_path = candidates[0].relative_to(images_directory)
            candidates.append(images_directory.with_name("labels") / relative_path)
        if label_path := next(filter(None, map(resolver.find_path, candidates)), None):
            matches[image_path] = label_path
    exact_matches = {label for image, label in matches.items() if label.stem == image.stem}
    return {
        image: label
        for image, label in matches.items()
        if label.stem == image.stem or label not in exact_matches
    }


def _find_images_directory(image_path: Path) -> Path | None:
    return next((path for path in image_path.parents if fold_name(path.name) == "images"), None)


def _list_files_near_images(image_paths: Iterable[Path]) -> list[Path]:
    """List the image directories, and their siblings named like `labels` or `annotations`."""
    one_image_per_directory = {path.parent: path for path in image_paths}.values()
    roots = {_find_images_directory(path) or path.parent for path in one_image_per_directory}
    roots |= {
        sibling
        for parent in {root.parent for root in roots}
        for sibling in parent.glob("*")
        if fold_name(sibling.name).startswith(("label", "ann")) and sibling.is_dir()
    }
    files = (file for root in sorted(roots) for file in list_files_recursively(root))
    return list(dict.fromkeys(files))


def is_names_file(file: Path) -> bool:
    return fold_name(file.name) == "classes.txt" or file.suffix.lower() == ".names"


def is_label_file(file: Path) -> bool:
    """Whether `file` is a text file of boxes, rather than a readme or a list of images."""
    if file.suffix.lower() != ".txt" or not file.is_file():
        return False
    if fold_name(file.name).split(".")[0] in METADATA_STEMS:
        return False
    with file.open("rb") as stream:
        has_boxes = LABEL_FILE_START.match(stream.read(256)) is not None
    return has_boxes or file.stem[-1:].isdigit()  # a numbered frame's label, even if malformed


def read_keypoint_value_count(file: Path) -> int:
    """Return the number of keypoint values per line that `kpt_shape` declares, or 0."""
    shape = None if is_names_file(file) else read_yaml(file).get("kpt_shape")
    match shape:
        case None:
            return 0
        case [int(keypoint_count), 2 | 3 as dimension_count] if keypoint_count >= 0:
            return keypoint_count * int(dimension_count)
    raise InputError(f"{file}: kpt_shape must be [keypoint count, 2 or 3], not {shape}.")


def read_names(file: Path) -> dict[int, str]:
    """Read the class names from a YAML, or from a text file with one name per line."""
    if is_names_file(file):
        return dict(enumerate(line for _, line in read_lines(file)))
    return _parse_names(read_yaml(file).get("names"), file)


def _parse_names(value: Any, file: Path) -> dict[int, str]:
    try:
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        names = {int(index): str(name).strip() for index, name in pairs}
    except (TypeError, ValueError):
        names = {}
    if not names or isinstance(value, str):
        raise InputError(f"{file} must list the classes, as in: names: [holothurian, echinus]")
    return dict(sorted(names.items()))


def _resolve_path(entry: str, root: str, directory: Path, resolver: PathResolver) -> Path | None:
    """Find a path that may have been written on another machine, or with Roboflow's `../`."""
    parts = [part for part in PureWindowsPath(entry).parts if part != ".."]
    suffix_paths = [directory.joinpath(*parts[start:]) for start in range(len(parts))]
    declared_path = directory / root / entry.replace("\\", "/")
    # Roboflow's `../train` is beside the YAML, even if the parent directory has a `train` too.
    candidates = (
        [*suffix_paths[:1], declared_path]
        if entry.startswith("..") and not root
        else [declared_path, *suffix_paths]
    )
    return next(filter(None, (resolver.find_path(path.absolute()) for path in candidates)), None)


def _list_images(path: Path, resolver: PathResolver, skipped: list[str]) -> Iterator[Path]:
    if path.is_dir():
        yield from filter(is_image_file, list_files_recursively(path))
        return
    for number, line in read_lines(path):
        image_path = _resolve_path(line, "", path.parent, resolver)
        if image_path is None:
            skipped.append(f"{path}, line {number}: there is no image '{line}'")
        else:
            yield image_path


def read_label_file(
    file: Path, names: dict[int, str], keypoint_value_count: int = 0
) -> tuple[Box, ...]:
    return tuple(
        _parse_box(line, names, keypoint_value_count, f"{file}, line {number}")
        for number, line in read_lines(file)
    )


def _is_keypoint_list(values: list[float]) -> bool:
    """Whether the values after a box are (x, y, visibility) triples and cannot be a polygon's."""
    visibilities = set(values[2::3])
    if len(values) % 3 or not visibilities <= {0, 1, 2}:
        return False
    return len(values) % 2 == 1 or 2 in visibilities or not any(values)


def _parse_box(line: str, names: dict[int, str], keypoint_value_count: int, location: str) -> Box:
    try:
        index, *values = map(float, line.split())
    except ValueError:
        index, values = 0, []
    # A model's output has one more value, the confidence.
    is_box = len(values) in (4, 5, 4 + keypoint_value_count, 5 + keypoint_value_count)
    if is_box or (not keypoint_value_count and values[4:] and _is_keypoint_list(values[4:])):
        x, y, width, height = values[:4]
        xyxy = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif not keypoint_value_count and len(values) >= 6 and len(values) % 2 == 0:  # a polygon
        xyxy = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    else:
        keypoints = (
            f" and kpt_shape's {keypoint_value_count} values" if keypoint_value_count else ""
        )
        raise InputError(
            f"{location}: expected 'class x y width height'{keypoints} from 0 to 1, not '{line}'."
        )
    if index not in names:
        raise InputError(f"{location}: class {index:g} is not among the {len(names)} names.")
    return validate_box(names[int(index)], xyxy, (1, 1), location)
