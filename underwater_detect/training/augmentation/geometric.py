"""Geometric augmentation, which transforms an image and its labels together."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.images import PADDING_BGR
from underwater_detect.core.types import (
    MASK_UNKNOWN,
    Image,
    Size,
    compute_box_areas,
    get_size_wh,
)

MIN_VISIBLE_FRACTION = 0.25  # of a box's area; a box with less inside the crop is dropped
MIN_BOX_SIDE_PX = 2.0
MAX_OCCLUDED_FRACTION = 0.6  # of a box's area, by a pasted object


class TrainingSample(NamedTuple):
    image: Image  # H×W×3 uint8 BGR
    mask: Image  # H×W uint8: 0 static, 1 dynamic, or MASK_UNKNOWN
    xyxy: NDArray[np.float64]  # N×4, in pixels
    class_ids: NDArray[np.int64]  # N
    crowd: NDArray[np.bool_]  # N: the box is an ignore region for its class


class Cutout(NamedTuple):
    image: Image  # H×W×3 uint8 BGR
    mask: Image  # H×W uint8: 255 on the object
    class_id: int
    water_bgr: NDArray[np.float64]  # the mean color of its source image


def build_mask_from_boxes(
    size: Size,
    dynamic_xyxy: NDArray[np.float64],
    crowd: NDArray[np.bool_],
    is_background_known: bool,
    box_mask: Image | None = None,
) -> Image:
    """Return a label mask: `box_mask` in each box or, without it, 1 in an ellipse at the box's
    center and MASK_UNKNOWN in the rest."""
    mask = np.full(size[::-1], 0 if is_background_known else MASK_UNKNOWN, np.uint8)
    boxes = dynamic_xyxy.round().astype(int)
    for x1, y1, x2, y2 in boxes.tolist():
        mask[y1:y2, x1:x2] = MASK_UNKNOWN
    for x1, y1, x2, y2 in boxes[~crowd].tolist():
        if box_mask is None:
            ellipse = ((x1 + x2) / 2, (y1 + y2) / 2), (0.45 * (x2 - x1), 0.45 * (y2 - y1)), 0
            cv2.ellipse(mask, ellipse, (1,), -1)
        else:
            mask[y1:y2, x1:x2] = box_mask[y1:y2, x1:x2]
    return mask


def crop_sample(
    sample: TrainingSample,
    size: Size,
    scale_xy: NDArray[np.float64],
    center_xy: NDArray[np.float64],
) -> TrainingSample:
    """Scale by `scale_xy` and crop `size` pixels around `center_xy`. A negative scale flips."""
    near_limit = np.array(size) / 2 / abs(scale_xy)
    far_limit = np.array(get_size_wh(sample.image)) - near_limit
    center_xy = center_xy.clip(np.minimum(near_limit, far_limit), np.maximum(near_limit, far_limit))
    shift = np.array(size) / 2 - scale_xy * center_xy
    # Boxes measure from a pixel's corner, OpenCV from its center.
    matrix = np.column_stack([np.diag(scale_xy), shift + (scale_xy - 1) / 2])
    image = cv2.warpAffine(sample.image, matrix, size, borderValue=PADDING_BGR)
    mask = cv2.warpAffine(sample.mask, matrix, size, flags=cv2.INTER_NEAREST)
    unclipped_xyxy = np.sort(sample.xyxy.reshape(-1, 2, 2) * scale_xy + shift, 1).reshape(-1, 4)
    clipped_xyxy = unclipped_xyxy.clip(0, size * 2)
    is_visible = sample.crowd | (
        compute_box_areas(clipped_xyxy) >= MIN_VISIBLE_FRACTION * compute_box_areas(unclipped_xyxy)
    )
    keep = is_visible & ((clipped_xyxy[:, 2:] - clipped_xyxy[:, :2]).min(1) >= MIN_BOX_SIDE_PX)
    return TrainingSample(
        image=image,
        mask=mask,
        xyxy=clipped_xyxy[keep],
        class_ids=sample.class_ids[keep],
        crowd=sample.crowd[keep],
    )


def build_mosaic(tiles: list[TrainingSample]) -> TrainingSample:
    """Join four tiles, given row by row."""
    x, y = get_size_wh(tiles[0].image)

    def join_tiles(parts: list[Image]) -> Image:
        return cv2.vconcat([cv2.hconcat(parts[:2]), cv2.hconcat(parts[2:])])

    corners = ((0, 0), (x, 0), (0, y), (x, y))
    return TrainingSample(
        image=join_tiles([tile.image for tile in tiles]),
        mask=join_tiles([tile.mask for tile in tiles]),
        xyxy=np.concatenate(
            [tile.xyxy + corner * 2 for tile, corner in zip(tiles, corners, strict=True)]
        ),
        class_ids=np.concatenate([tile.class_ids for tile in tiles]),
        crowd=np.concatenate([tile.crowd for tile in tiles]),
    )


def paste_cutout(
    sample: TrainingSample, cutout: Cutout, rng: np.random.Generator
) -> TrainingSample:
    """Paste `cutout` at a random scale and position, with its colors adapted to the background."""
    image_wh = np.array(get_size_wh(sample.image))
    cutout_wh = np.array(get_size_wh(cutout.image))
    scale = min(np.exp(rng.uniform(np.log(0.06), 0)) * (image_wh / cutout_wh).min(), 3)
    width, height = np.maximum(cutout_wh * scale, 1).astype(int).tolist()
    x, y = rng.integers(0, image_wh - (width, height) + 1).tolist()
    window = np.s_[y : y + height, x : x + width]

    background_bgr = np.array(cv2.mean(sample.image[window])[:3])
    haze = rng.uniform(0, 0.5)
    gains = (1 - haze) * ((background_bgr + 20) / (cutout.water_bgr + 20)) ** rng.uniform(0.5, 1)
    foreground = cv2.transform(
        cv2.resize(cutout.image, (width, height), interpolation=cv2.INTER_AREA),
        np.column_stack([np.diag(gains), haze * background_bgr]),
    )
    foreground_mask = cv2.resize(cutout.mask, (width, height), interpolation=cv2.INTER_AREA)
    alpha = (
        cv2.GaussianBlur(foreground_mask, (5, 5), rng.uniform(0.5, 1.5)).astype(np.float32) / 255
    )
    image, mask = sample.image.copy(), sample.mask.copy()
    image[window] = cv2.blendLinear(foreground, image[window], alpha, 1 - alpha)
    mask[window][alpha > 0.5] = 1

    window_xyxy = (sample.xyxy - (x, y, x, y)).clip(0, (width, height) * 2).astype(int)
    occluded_areas = np.array([alpha[y1:y2, x1:x2].sum() for x1, y1, x2, y2 in window_xyxy])
    keep = sample.crowd | (occluded_areas < MAX_OCCLUDED_FRACTION * compute_box_areas(sample.xyxy))
    return TrainingSample(
        image=image,
        mask=mask,
        xyxy=np.vstack([sample.xyxy[keep], (x, y, x + width, y + height)]),
        class_ids=np.append(sample.class_ids[keep], cutout.class_id),
        crowd=np.append(sample.crowd[keep], False),
    )
