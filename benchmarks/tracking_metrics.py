"""IDF1 (Ristani et al., arXiv 1609.01775), with boxes matched at an IoU of 0.5."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.tracking_clips import TrueBox
from underwater_detect.core.types import NO_TRACK_ID, Detections, compute_box_iou

MIN_IOU = 0.5


def compute_true_iou(detections: Detections, true_boxes: list[TrueBox]) -> np.ndarray:
    true_xyxy = np.array([box.xyxy for box in true_boxes], float).reshape(-1, 4)
    return compute_box_iou(detections.xyxy, true_xyxy)


def assign_true_identities(detections: Detections, true_boxes: list[TrueBox]) -> np.ndarray:
    """Return the identity that each detection matches one-to-one, or NO_TRACK_ID."""
    iou = compute_true_iou(detections, true_boxes)
    identities = np.full(len(detections), NO_TRACK_ID)
    for row, column in zip(*linear_sum_assignment(np.where(iou >= MIN_IOU, -iou, 0)), strict=True):
        if iou[row, column] >= MIN_IOU:
            identities[row] = true_boxes[column].identity
    return identities


def count_identity_matches(
    frames: Sequence[Detections], true_frames: Sequence[list[TrueBox]]
) -> tuple[int, int]:
    """Return IDF1's numerator and denominator. Boxes on mostly hidden animals are ignored."""
    pair_counts, box_count = Counter(), 0
    for detections, true_boxes in zip(frames, true_frames, strict=True):
        required = [box for box in true_boxes if box.is_required]
        hidden_identities = [box.identity for box in true_boxes if not box.is_required]
        scored = detections[
            ~np.isin(assign_true_identities(detections, true_boxes), hidden_identities)
        ]
        box_count += len(scored) + len(required)
        rows, columns = np.nonzero(compute_true_iou(scored, required) >= MIN_IOU)
        pairs = zip(scored.track_ids[rows].tolist(), columns, strict=True)
        pair_counts.update({(track_id, required[column].identity) for track_id, column in pairs})
    counts = np.zeros(np.max([(0, 0), *pair_counts], axis=0) + 1, int)
    for pair, count in pair_counts.items():
        counts[pair] = count
    return 2 * int(counts[linear_sum_assignment(-counts)].sum()), box_count
