"""Complete the network's mask logits with its boxes and with missed tracks.

Logits are at 1/MASK_STRIDE of the network's scale, and positive on dynamic objects.
"""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.mask_logits import (
    BACKGROUND_LOGIT,
    MASK_STRIDE,
    compute_logits_size,
)
from underwater_detect.core.types import Detections, Size, get_size_wh
from underwater_detect.tracking.track import DYNAMIC_CATEGORY, Track

MIN_FILL_RATIO = 0.1  # of a dynamic object's box; below it, the network's mask missed the object
ANIMAL_FILL_RATIO = 0.5  # of its box, that a typical animal fills
ELLIPSE_WEIGHT = 2.0  # logits by which a box's center is favored over the middle of its sides
INFERRED_LOGIT = 2.0  # the limit for pixels that only a box or a track supports
CELL_PADDING = MASK_STRIDE * np.array([-1, -1, 1, 1], np.float32)  # for xyxy, to interpolate with
HOLD_PER_HIT = 3  # keyframes, so that an object detected once is held only briefly


def get_box_slices(xyxy: NDArray[np.float32]) -> tuple[slice, slice]:
    """Return the rows and columns of the logits that a box overlaps."""
    x1, y1, x2, y2 = (max(value, 0) / MASK_STRIDE for value in xyxy.tolist())
    return slice(int(y1), math.ceil(y2)), slice(int(x1), math.ceil(x2))


def _is_underfilled(region: NDArray[np.float32]) -> bool:
    return int(np.count_nonzero(region > 0)) < MIN_FILL_RATIO * region.size


def drop_unconfirmed_detections(
    detections: Detections, logits: NDArray[np.float32] | None, confidence: float
) -> Detections:
    """Drop the dynamic objects below `confidence` that `logits` lack. Most are static."""
    if logits is None:
        return detections
    is_dropped = detections.moving & (detections.scores < confidence)
    is_dropped[is_dropped] = [
        _is_underfilled(logits[get_box_slices(box)]) for box in detections.xyxy[is_dropped]
    ]
    return detections[~is_dropped]


def add_boxes_to_logits(
    logits: NDArray[np.float32] | None, detections: Detections, size_wh: Size
) -> NDArray[np.float32]:
    """Raise `logits` in place in the box of each dynamic object that they missed.

    Without `logits`, return new ones that are positive on those objects' whole boxes.
    """
    boxes = detections.xyxy[detections.moving]
    if logits is None:
        return _draw_whole_boxes(boxes, size_wh)
    for box in boxes:
        region = logits[get_box_slices(box)]
        if _is_underfilled(region):
            _raise_likeliest_pixels(region)
    return logits


def _raise_likeliest_pixels(region: NDArray[np.float32]) -> None:
    """Make ANIMAL_FILL_RATIO of a box's logits positive: the highest, or if flat, an ellipse."""
    y, x = ((2 * np.arange(length, dtype=np.float32) + 1) / length - 1 for length in region.shape)
    ranks = region - ELLIPSE_WEIGHT * (x**2 + y[:, None] ** 2)
    index = int((1 - ANIMAL_FILL_RATIO) * ranks.size)
    cutoff = np.partition(ranks, index, axis=None)[index] - 0.1
    np.maximum(region, np.minimum(ranks - cutoff, INFERRED_LOGIT), out=region)


def _draw_whole_boxes(boxes: NDArray[np.float32], size_wh: Size) -> NDArray[np.float32]:
    """Each logit is proportional to its distance from the box's edge, which upsampling restores."""
    width, height = compute_logits_size(size_wh)
    logits = np.full((height, width), BACKGROUND_LOGIT, np.float32)
    centers = (np.arange(max(width, height), dtype=np.float32) + 0.5) * MASK_STRIDE
    for box in boxes:
        rows, columns = get_box_slices(box + CELL_PADDING)
        x, y = centers[:width][columns], centers[:height][rows, None]
        x1, y1, x2, y2 = box.tolist()
        distances = np.minimum(np.minimum(x - x1, x2 - x), np.minimum(y - y1, y2 - y))
        region = logits[rows, columns]
        np.maximum(region, INFERRED_LOGIT * np.minimum(distances / MASK_STRIDE, 1), out=region)
    return logits


def hold_missed_tracks(logits: NDArray[np.float32], tracks: Iterable[Track], hold: int) -> None:
    """Store each detected dynamic object's silhouette, and redraw those of recent misses."""
    observed_logits = np.minimum(logits, INFERRED_LOGIT)
    for track in tracks:
        if track.category == DYNAMIC_CATEGORY and track.miss_count == 0:
            track.last_observation = observed_logits, track.xyxy
        elif track.last_observation and track.miss_count <= min(
            hold, HOLD_PER_HIT * track.hit_count
        ):
            last_logits, last_xyxy = track.last_observation
            rows, columns = get_box_slices(track.xyxy + CELL_PADDING)
            if (target := logits[rows, columns]).size:
                x, y = ((last_xyxy[:2] - track.xyxy[:2]) / MASK_STRIDE).tolist()
                patch = cv2.warpAffine(
                    last_logits,
                    np.array([[1, 0, columns.start + x], [0, 1, rows.start + y]]),
                    get_size_wh(target),
                    flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                    borderValue=(BACKGROUND_LOGIT,),
                )
                np.maximum(target, patch, out=target)
