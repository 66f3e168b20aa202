"""Replay images: synthesized from `reefnet`, they excite its classes without its training data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.file_io import MODELS_DIRECTORY
from underwater_detect.core.images import read_image
from underwater_detect.core.types import MASK_UNKNOWN
from underwater_detect.training.augmentation.geometric import TrainingSample

REPLAY_PATH = MODELS_DIRECTORY / "replay.webp"
REPLAY_FRACTION = 0.25  # of each batch


class Replay(NamedTuple):
    sample: TrainingSample  # all images as one, with no box and an unknown mask
    known_class_flags: NDArray[np.bool_]  # C: the classes that are absent from it


def load_replay(class_count: int, kept_class_ids: Sequence[int]) -> Replay:
    """The kept classes are left to the teacher. For the new ones, the images are negatives."""
    image = read_image(REPLAY_PATH)
    mask = np.full(image.shape[:2], MASK_UNKNOWN, np.uint8)
    sample = TrainingSample(image, mask, np.empty((0, 4)), np.empty(0, int), np.empty(0, bool))
    return Replay(sample, np.isin(np.arange(class_count), kept_class_ids, invert=True))
