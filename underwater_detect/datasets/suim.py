"""SUIM colour masks: `images/` beside `masks/`, with one corner of the RGB cube per class."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.concurrency import map_threaded
from underwater_detect.core.images import convert_to_bgr, read_image
from underwater_detect.core.types import Image, get_size_wh, has_same_aspect_ratio
from underwater_detect.datasets.paths import fold_name
from underwater_detect.datasets.sample import (
    Box,
    DatasetLabels,
    Sample,
    infer_split,
    read_sample_size,
)

CLASS_COLOR_CODES = {"fish": 0b110, "diver": 0b001, "robot": 0b100}  # bits: red, green, blue
MIN_COMPONENT_AREA = 16  # pixels; smaller components are compression artifacts at colour edges


def read_color_codes(file: Path) -> Image:
    """Return the 3-bit RGB code of each pixel, as H×W uint8."""
    blue, green, red = cv2.split(convert_to_bgr(read_image(file)) >> 7)
    codes: Image = red * 4 + green * 2 + blue
    return codes


def _find_components(
    codes: Image,
) -> Iterator[tuple[str, tuple[int, int, int, int], NDArray[np.bool_]]]:
    """Yield the class, pixel xyxy and box-sized mask of each connected dynamic component."""
    for name, code in CLASS_COLOR_CODES.items():
        class_mask = (codes == code).view(np.uint8)
        if not class_mask.any():
            continue
        component_count, component_ids, stats, _ = cv2.connectedComponentsWithStats(class_mask)
        for component_id in range(1, component_count):
            x, y, width, height, area = stats[component_id].tolist()
            if area >= MIN_COMPONENT_AREA and min(width, height) > 2:
                mask = component_ids[y : y + height, x : x + width] == component_id
                yield name, (x, y, x + width, y + height), mask


def extract_untruncated_instances(
    image_path: Path, mask_path: Path, min_area: int
) -> Iterator[tuple[str, Image, Image, Image]]:
    """Yield each dynamic object of more than `min_area` pixels that is clear of the image border.

    An item is the class, the BGR crop, the crop's uint8 mask (255 on the object) and the image.
    """
    codes = read_color_codes(mask_path)
    width, height = get_size_wh(codes)
    image = cv2.resize(convert_to_bgr(read_image(image_path)), (width, height))
    for label, (x1, y1, x2, y2), mask in _find_components(codes):
        if min(x1, y1, width - x2, height - y2) > 1 and np.count_nonzero(mask) > min_area:
            yield label, image[y1:y2, x1:x2].copy(), np.where(mask, 255, 0).astype(np.uint8), image


def find_mask_pairs(image_paths: list[Path]) -> dict[Path, Path]:
    """Map each image in `images/` to the file with its stem in the sibling `masks/`."""
    masks = {_get_pair_key(path): path for path in _filter_by_directory(image_paths, "masks")}
    return {
        path: masks[_get_pair_key(path)]
        for path in _filter_by_directory(image_paths, "images")
        if _get_pair_key(path) in masks
    }


def _filter_by_directory(paths: list[Path], directory_name: str) -> list[Path]:
    return [path for path in paths if fold_name(path.parent.name) == directory_name]


def _get_pair_key(path: Path) -> tuple[Path, str]:
    return path.parent.parent, fold_name(path.stem)


def read_suim(root: Path, image_paths: list[Path]) -> DatasetLabels:
    pairs = find_mask_pairs(image_paths)

    def read_sample(image_path: Path) -> Sample | None:
        codes = read_color_codes(pairs[image_path])
        width, height = get_size_wh(codes)
        if not has_same_aspect_ratio((width, height), read_sample_size(image_path)):
            return None
        boxes = tuple(
            Box(name, (x1 / width, y1 / height, x2 / width, y2 / height))
            for name, (x1, y1, x2, y2), _ in _find_components(codes)
        )
        split = infer_split(image_path.relative_to(root).parent)
        return Sample(image_path, boxes, split, color_mask_path=pairs[image_path])

    labels = DatasetLabels(list(CLASS_COLOR_CODES))
    for mask_path, sample in zip(pairs.values(), map_threaded(read_sample, pairs), strict=True):
        if sample:
            labels.samples.append(sample)
        else:
            labels.skipped.append(f"{mask_path}: its aspect ratio differs from its image's")
    unmatched_masks = set(_filter_by_directory(image_paths, "masks")) - set(pairs.values())
    labels.skipped += [f"{path}: it matches no image" for path in sorted(unmatched_masks)]
    return labels
