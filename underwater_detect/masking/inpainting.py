"""Inpaint dynamic objects, so that a corner detector finds nothing in or around them.

A black box or a hard-edged blur makes more corners on its edge than it hides. Here the hole is
filled smoothly from unmasked pixels alone, and the fill fades out over a band outside the mask.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.images import compute_resized_size
from underwater_detect.core.types import Image, Size, get_size_wh

FILL_LONG_SIDE = 80
MID_GRAY = 128
WARP_STRIDE = 4  # source pixels
SMOOTHSTEP = np.array([round(255 * t * t * (3 - 2 * t)) for t in np.linspace(1, 0, 256)], np.uint8)


def inpaint_masked_regions(image: Image, mask: Image, feather: int) -> Image:
    """Return a copy of `image` in which only pixels within `feather` of the H×W `mask` differ."""
    inpainted = image.copy()
    if not cv2.countNonZero(mask):
        return inpainted
    width, height = get_size_wh(image)
    if height % 2 or width % 2:
        mask = cv2.copyMakeBorder(mask, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    half_mask = cv2.resize(mask, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    fill = _compute_fill(image, half_mask)
    scale = fill.shape[1] / width, fill.shape[0] / height
    for x, y, region in _find_regions(half_mask, feather // 2 + 1):
        row_count = min(2 * region.shape[0], height - 2 * y)
        column_count = min(2 * region.shape[1], width - 2 * x)
        window = np.s_[2 * y : 2 * y + row_count, 2 * x : 2 * x + column_count]
        alpha = cv2.resize(_compute_alpha(region, feather), None, fx=2, fy=2)[
            :row_count, :column_count
        ]
        alpha = cv2.max(alpha, mask[window])
        alpha = cv2.merge([alpha] * 3) if image.ndim == 3 else alpha
        color = _upsample_fill(fill, scale, (2 * x, 2 * y), (column_count, row_count))
        cv2.add(
            cv2.multiply(color, alpha, scale=1 / 255),
            cv2.multiply(image[window], cv2.bitwise_not(alpha), scale=1 / 255),
            dst=inpainted[window],
        )
    return inpainted


def _upsample_fill(
    fill: Image, scale: tuple[float, float], origin_xy: tuple[int, int], size: Size
) -> Image:
    """Upsample `fill` for one source window. Warping is slow, so a resize does the last step."""
    to_fill = np.array(
        [
            [WARP_STRIDE * scale[0], 0, (origin_xy[0] + WARP_STRIDE / 2) * scale[0] - 0.5],
            [0, WARP_STRIDE * scale[1], (origin_xy[1] + WARP_STRIDE / 2) * scale[1] - 0.5],
        ]
    )
    coarse = cv2.warpAffine(
        fill,
        to_fill,
        (size[0] // WARP_STRIDE + 1, size[1] // WARP_STRIDE + 1),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return cv2.resize(coarse, None, fx=WARP_STRIDE, fy=WARP_STRIDE)[: size[1], : size[0]]


def _find_regions(mask: Image, radius: int) -> list[tuple[int, int, Image]]:
    """Return x, y and the crop of `mask` for rectangles that contain it, dilated by `radius`."""
    dilated = cv2.dilate(mask, np.ones((2 * radius + 1,) * 2, np.uint8))
    contours, _ = cv2.findContours(dilated, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    rectangles = map(cv2.boundingRect, contours)
    return [(x, y, mask[y : y + h, x : x + w]) for x, y, w, h in rectangles]


def _compute_alpha(half_mask: Image, feather: int) -> Image:
    """Return 255 on the mask and a smoothstep to 0 outside. Upsampling adds two more pixels."""
    distance = cv2.distanceTransform((half_mask == 0).view(np.uint8), cv2.DIST_L2, 5)
    return cv2.LUT(cv2.convertScaleAbs(distance, alpha=255 * 2 / (feather - 2)), SMOOTHSTEP)


def _compute_fill(image: Image, mask: Image) -> Image:
    """Return a small, blurred copy of `image`, with the masked pixels interpolated."""
    size = compute_resized_size(get_size_wh(image), FILL_LONG_SIDE)
    sample_size = 4 * size[0], 4 * size[1]
    color = cv2.resize(image, sample_size, interpolation=cv2.INTER_NEAREST_EXACT)
    sampled_mask = cv2.resize(
        cv2.dilate(mask, np.ones((3, 3))), sample_size, interpolation=cv2.INTER_NEAREST_EXACT
    )
    is_unmasked = (sampled_mask == 0).view(np.uint8)
    weighted, weight = (
        cv2.resize(layer.astype(np.float32), size, interpolation=cv2.INTER_AREA)
        for layer in (cv2.copyTo(color, is_unmasked), is_unmasked)
    )
    return cv2.convertScaleAbs(cv2.GaussianBlur(_fill_push_pull(weighted, weight), (0, 0), 1.5))


def _fill_push_pull(weighted: NDArray[Any], weight: NDArray[Any]) -> NDArray[Any]:
    """Blend each pixel's color with the next pyramid level's, by its `weight` from 0 to 1."""
    coverage = weight[..., None] if weighted.ndim == 3 else weight
    if weight.size == 1:
        return weighted / coverage if weight.item() > 0 else np.full_like(weighted, MID_GRAY)
    coarse = _fill_push_pull(cv2.pyrDown(weighted), cv2.pyrDown(weight))
    divisor = np.maximum(coverage, 0.25)  # a quarter of a cell is enough to trust its color
    filled: NDArray[Any] = weighted / divisor + (1 - coverage / divisor) * cv2.resize(
        coarse, get_size_wh(weight)
    )
    return filled
