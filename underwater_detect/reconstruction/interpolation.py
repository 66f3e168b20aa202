"""Filling the unknown pixels of a depth or height map."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import get_size_wh


def fill_unknown_pixels(values: NDArray[Any], is_known: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Interpolate H×W `values` smoothly where `is_known` is false, by push-pull on a pyramid."""
    weights = is_known.astype(np.float32)
    filled = _push_pull(np.where(is_known, values, 0).astype(np.float32), weights)
    return np.where(is_known, values, filled).astype(np.float32)


def _push_pull(sums: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    means: NDArray[Any] = sums / np.maximum(weights, 1e-12)
    if max(sums.shape) <= 2:
        return np.full_like(sums, sums.sum() / max(weights.sum(), 1e-12))
    coarse = _push_pull(4 * cv2.pyrDown(sums), 4 * cv2.pyrDown(weights))
    upsampled = cv2.pyrUp(coarse, dstsize=get_size_wh(sums))
    blended: NDArray[Any] = upsampled + np.minimum(weights, 1) * (means - upsampled)
    return blended
