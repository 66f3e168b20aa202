"""Training images as the network's input, for the statistics that pruning and int8 need."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

import cv2

from underwater_detect.core.images import convert_to_bgr, read_image, resize_long_side
from underwater_detect.core.types import Image
from underwater_detect.datasets.source import Source
from underwater_detect.enhance import Enhancement, enhance

CALIBRATION_IMAGE_COUNT = 200


def sample_calibration_files(
    sources: Sequence[Source], other_groups: Sequence[list[Path]] = ()
) -> list[Path]:
    """Return an equal, seeded share of each source's training images and of each other group."""
    groups = [[sample.image_path for sample in source.get_split("train")] for source in sources]
    groups = list(filter(None, [*groups, *other_groups]))
    rng, group_size = random.Random(0), math.ceil(CALIBRATION_IMAGE_COUNT / max(len(groups), 1))
    return [file for group in groups for file in rng.sample(group, min(group_size, len(group)))]


def load_calibration_image(file: Path, input_size: int, enhancement: Enhancement) -> Image:
    """Return a 1×S×S×3 uint8 center crop of the network's input: calibration needs one shape."""
    image = enhance(convert_to_bgr(resize_long_side(read_image(file), input_size)), enhancement)
    side = max(input_size // 64 * 32, 64)
    center_xy = image.shape[1] // 2 - 0.5, image.shape[0] // 2 - 0.5
    return cv2.getRectSubPix(image, (side, side), center_xy)[None]
