"""The grid of a network's mask logits, and their conversion to a binary mask."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Image, Size

MASK_STRIDE = 4  # pixels at the network's scale per logit
BACKGROUND_LOGIT = -10


def compute_logits_size(size_wh: Size) -> Size:
    """Return the width and height of the logits that cover an image of `size_wh`."""
    return math.ceil(size_wh[0] / MASK_STRIDE), math.ceil(size_wh[1] / MASK_STRIDE)


def threshold_logits(logits: NDArray[np.float32], size_wh: Size) -> Image:
    """Upsample `logits` to `size_wh` and return a uint8 mask: 255 where they are positive."""
    mask = np.zeros(size_wh[::-1], np.uint8)
    x, y, width, height = cv2.boundingRect((logits > 0).view(np.uint8))
    if width:  # upsample only that rectangle, and one cell around it to interpolate with
        left, top = max(x - 1, 0), max(y - 1, 0)
        region = logits[top : y + height + 1, left : x + width + 1]
        upsampled = cv2.resize(region, None, None, MASK_STRIDE, MASK_STRIDE)
        window = mask[MASK_STRIDE * top :, MASK_STRIDE * left :]
        window = window[: upsampled.shape[0], : upsampled.shape[1]]
        upsampled = upsampled[: window.shape[0], : window.shape[1]]
        cv2.compare(upsampled, 0, cv2.CMP_GT, dst=window)  # type: ignore[call-overload]
    return mask
