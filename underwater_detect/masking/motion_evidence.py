"""Fuse the network's mask logits with the motion measured so far, per pixel and per track.

Evidence is in logits and is added to the network's. It follows the flow, and each measurement
moves it toward the limit for the pixel's label, so the limits determine which logits it overrides.
"""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Detections
from underwater_detect.masking.dynamic_mask import INFERRED_LOGIT, get_box_slices
from underwater_detect.masking.independent_motion import (
    SQUARE_KERNEL,
    MotionLabels,
    classify_motion,
)
from underwater_detect.masking.motion_measurement import MotionMeasurement, MotionStep
from underwater_detect.tracking.optical_flow import warp_layer
from underwater_detect.tracking.track import DYNAMIC_CATEGORY, Track

MIN_LOGIT = -3.0  # the network cannot be surer of the background: it knows only its classes
STATIC_EVIDENCE = -4.0  # releases a pixel unless the network gives it over about 97%
CHANGED_EVIDENCE = 2.5  # masks a pixel only if the network gives it over about 5%
INDEPENDENT_EVIDENCE = 10.0  # masks a pixel after one measurement
UPDATE_RATE = 0.7  # of the distance to the limit, per measurement
UNLABELED_DECAY = 0.8  # per measurement
EDGE_EVIDENCE = 6.0  # the limit of what brightness adds near an outline
EDGE_WINDOW = (9, 9)
EDGE_NOISE = 8.0  # gray levels; a smaller step across an outline gives little evidence
MAX_STATIC_TRACK_EVIDENCE = -0.5  # three quarters of the object's pixels are static
TRACK_RATE = 0.5
CONFIDENT_SCORE = 0.5  # an animal of this score stays masked while it hovers
MIN_FOLLOWED_RATIO = 0.3  # of an object's pixels, for the evidence to move with it


class MotionEvidence:
    """One stream's evidence. Logits are h×w, and positive on dynamic objects."""

    def __init__(self) -> None:
        self._evidence: NDArray[np.float32] | None = None  # at the last sampled frame
        self._flow_per_ns = np.zeros(0, np.float32)  # h×w×2, backward
        self._followed_track_ids: set[int] = set()

    def fuse_logits(
        self,
        logits: NDArray[np.float32],
        step: MotionStep,
        tracks: Iterable[Track],
        detections: Detections,
    ) -> NDArray[np.float32]:
        """Return `logits` plus the evidence. A measurement updates `Track.motion_evidence`."""
        tracks = [track for track in tracks if track.category == DYNAMIC_CATEGORY]
        floored_logits = np.maximum(logits, MIN_LOGIT)
        if step.measurement:
            self._accumulate_evidence(step.measurement.result(), floored_logits, tracks)
        if self._evidence is None:
            return logits
        fused_logits = floored_logits + self._extrapolate_evidence(step.sample_age_ns)
        confident_ids = detections.track_ids[detections.scores >= CONFIDENT_SCORE].tolist()
        for track in tracks:
            window = get_box_slices(track.xyxy)
            if self._is_protected(track, track.id in confident_ids, logits[window]):
                np.maximum(fused_logits[window], logits[window], out=fused_logits[window])
        return fused_logits

    def _is_protected(self, track: Track, is_confident: bool, logits: NDArray[np.float32]) -> bool:
        """Return whether evidence may only add to the `logits` in this track's box."""
        if track.id in self._followed_track_ids:
            return False
        if is_confident or track.motion_evidence > 0:  # it hovers, or is too fast for the flow
            return True
        if track.miss_count or track.motion_evidence < MAX_STATIC_TRACK_EVIDENCE:
            return False
        return float(logits.max(initial=0)) > INFERRED_LOGIT

    def _extrapolate_evidence(self, age_ns: int) -> NDArray[np.float32]:
        assert self._evidence is not None
        if not age_ns:
            return self._evidence
        return warp_layer(self._evidence, self._flow_per_ns * np.float32(age_ns))

    def _accumulate_evidence(
        self, measurement: MotionMeasurement, logits: NDArray[np.float32], tracks: list[Track]
    ) -> None:
        expected_logits = logits
        if self._evidence is not None:
            expected_logits = logits + self._extrapolate_evidence(measurement.gap_ns)
        labels = classify_motion(measurement, expected_logits > 0)
        self._update_tracks(tracks, labels, logits)
        flow = labels.flow if labels else measurement.flow
        evidence = np.zeros_like(logits)
        if self._evidence is not None:
            evidence = warp_layer(self._evidence, flow)
        if labels:
            evidence = _apply_labels(evidence, labels)
            if labels.is_near_large_object.any():
                brightness = measurement.current.brightness
                edge_evidence = _compute_edge_evidence(brightness, logits + evidence > 0)
                evidence += np.where(labels.is_near_large_object, edge_evidence, np.float32(0))
        else:
            evidence *= UNLABELED_DECAY**2
        self._evidence = evidence
        self._flow_per_ns = flow / np.float32(measurement.gap_ns)

    def _update_tracks(
        self, tracks: list[Track], labels: MotionLabels | None, logits: NDArray[np.float32]
    ) -> None:
        """Count the labels of the pixels that the network's mask has in each track's box."""
        self._followed_track_ids.clear()
        if labels is None:
            return
        for track in tracks:
            window = get_box_slices(track.xyxy)
            is_object = logits[window] > 0
            if not (area := np.count_nonzero(is_object)):
                continue
            static_ratio, changed_ratio, followed_ratio = (
                np.count_nonzero(label[window] & is_object) / area
                for label in (labels.is_static, labels.is_changed, labels.is_followed)
            )
            motion = changed_ratio - static_ratio
            track.motion_evidence += TRACK_RATE * (motion - track.motion_evidence)
            if followed_ratio > max(MIN_FOLLOWED_RATIO, static_ratio):
                self._followed_track_ids.add(track.id)


def _apply_labels(evidence: NDArray[np.float32], labels: MotionLabels) -> NDArray[Any]:
    """Return new evidence. A label also discards strong evidence for its opposite."""
    updated = evidence * UNLABELED_DECAY
    changed = np.maximum(updated, evidence + UPDATE_RATE * (CHANGED_EVIDENCE - evidence))
    independent = (1 - UPDATE_RATE) * np.maximum(evidence, 0) + UPDATE_RATE * INDEPENDENT_EVIDENCE
    static = (1 - UPDATE_RATE) * np.minimum(evidence, CHANGED_EVIDENCE)
    static += UPDATE_RATE * STATIC_EVIDENCE
    cv2.copyTo(changed, labels.is_changed.view(np.uint8), updated)
    cv2.copyTo(independent, labels.is_independent.view(np.uint8), updated)
    cv2.copyTo(static, labels.is_static.view(np.uint8), updated)
    return cv2.blur(updated, (3, 3))


def _compute_edge_evidence(
    brightness: NDArray[np.float32], is_masked: NDArray[np.bool_]
) -> NDArray[Any]:
    """Near an outline, favor the side whose local mean brightness is closer to the pixel's."""
    inside = cv2.erode(is_masked.view(np.uint8), SQUARE_KERNEL)
    squared_differences, min_coverage = [], np.ones_like(brightness)
    for side in (inside, ~is_masked):
        weights = side.astype(np.float32)
        coverage = cv2.blur(weights, EDGE_WINDOW)
        mean = cv2.blur(brightness * weights, EDGE_WINDOW) / (coverage + 1e-4)
        squared_differences.append(np.square(brightness - mean))
        min_coverage = np.minimum(min_coverage, coverage)
    to_inside, to_outside = squared_differences
    preference = (to_outside - to_inside) / (to_outside + to_inside + EDGE_NOISE**2)
    return np.where(min_coverage > 0.05, EDGE_EVIDENCE * preference, np.float32(0))
