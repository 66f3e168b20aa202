"""Masks that refine a data set's boxes: one grayscale PNG per image, named by the image's stem."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from underwater_detect.core.errors import InputError
from underwater_detect.core.images import convert_to_grayscale, read_image
from underwater_detect.core.types import (
    MASK_UNKNOWN,
    Image,
    Size,
    get_size_wh,
    has_same_aspect_ratio,
)
from underwater_detect.datasets.sample import Sample

BACKGROUND_LEVEL, UNKNOWN_LEVEL, OBJECT_LEVEL = 0, 128, 255


def get_box_mask_paths(samples: Sequence[Sample], directory: Path) -> list[Path]:
    """Return the path of each sample's mask, whether or not it exists."""
    paths = [directory / f"{sample.image_path.stem}.png" for sample in samples]
    if duplicates := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(
            f"{duplicates[0]} would be the mask of several images. Give them distinct names."
        )
    return paths


def attach_box_masks(samples: Sequence[Sample], directory: Path) -> list[Sample]:
    """Set `box_mask_path` of the training samples that have a mask in `directory`."""
    training = [sample for sample in samples if sample.split == "train"]
    paths = {
        sample: path
        for sample, path in zip(training, get_box_mask_paths(training, directory), strict=True)
        if path.is_file()
    }
    if not paths:
        raise InputError(
            f"box_masks: {directory} has no IMAGE_NAME.png for any training image. Write them "
            "with `python -m tools.segment_boxes`, or remove box_masks."
        )
    return [replace(sample, box_mask_path=paths.get(sample)) for sample in samples]


def read_box_mask(path: Path, size: Size) -> Image:
    """Return the mask at `size` as H×W uint8: 0 background, 1 object, or MASK_UNKNOWN."""
    levels = convert_to_grayscale(read_image(path))
    if not has_same_aspect_ratio(get_size_wh(levels), size):
        raise InputError(f"{path} has another aspect ratio than its image. Replace or remove it.")
    values = np.full(256, MASK_UNKNOWN, np.uint8)
    values[[BACKGROUND_LEVEL, OBJECT_LEVEL]] = 0, 1
    return cv2.resize(values[levels], size, interpolation=cv2.INTER_NEAREST_EXACT)
