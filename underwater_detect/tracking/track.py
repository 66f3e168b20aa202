"""One object's filtered motion and voted class.

Points, sizes and velocities are complex numbers, x + yj, which cost much less than small arrays.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from underwater_detect.tracking.camera_motion import CameraMotion

DYNAMIC_CATEGORY = ""  # shared by all moving classes, since the predicted class may alternate
CONFIRMATION_HIT_COUNT = 3  # confident detections; with fewer, a track is tentative
MIN_ELAPSED_S = 1e-3  # timestamps may repeat
# The time constants of exponential smoothing.
CENTER_TIME_S, VELOCITY_TIME_S, SIZE_TIME_S, OWN_VELOCITY_TIME_S = 0.015, 0.07, 0.2, 0.4
VOTE_TIME_S = 3.0
SIZE_IOU_EXPONENT = 4


def convert_to_center_size(xyxy: list[float]) -> tuple[complex, complex]:
    x1, y1, x2, y2 = xyxy
    return complex(x1 + x2, y1 + y2) / 2, complex(x2 - x1, y2 - y1)


def _compute_gain(elapsed_s: float, time_constant_s: float, min_gain: float = 0) -> float:
    return max(1 - math.exp(-elapsed_s / time_constant_s), min_gain)


def _compute_size_iou(first: complex, second: complex) -> float:
    """Return the IoU of two concentric boxes."""
    intersection = min(first.real, second.real) * min(first.imag, second.imag)
    return intersection / (
        first.real * first.imag + second.real * second.imag - intersection + 1e-9
    )


@dataclass(slots=True, kw_only=True)
class Track:
    """An alpha-beta filter in pixels and seconds. A sample is a frame that ends a CameraMotion."""

    id: int
    xyxy: NDArray[np.float32]  # as detected, or as predicted since
    center: complex
    size: complex
    velocity: complex  # in the image
    own_velocity: complex = 0j  # against the static scene
    sampled_center: complex  # at the last sample
    class_name: str = ""
    category: str = ""  # the class name, or DYNAMIC_CATEGORY
    hit_count: int = 1
    confident_hit_count: int = 0
    miss_count: int = 0  # keyframes
    unseen_s: float = 0
    # Set by `masking`: the mask logits and box of the last detection, and the measured motion
    # against the camera's, from −1 (static) through 0 (unknown) to 1 (moving).
    last_observation: tuple[NDArray[np.float32], NDArray[np.float32]] | None = None
    motion_evidence: float = 0.0
    _score_sum_by_class: dict[str, float] = field(default_factory=dict)
    _step: complex | None = None  # to the next frame, if measured
    _is_sample: bool = False
    _static_prediction: tuple[complex, float] | None = None  # the center if static; the duration
    _own_velocity_count: int = 0

    @property
    def is_confirmed(self) -> bool:
        return self.confident_hit_count >= CONFIRMATION_HIT_COUNT

    def compensate_camera(self, motion: CameraMotion, elapsed_s: float) -> None:
        """Predict from the last sample, unless the track has been detected since then."""
        displacement = motion.get_displacement(self.sampled_center)
        self._static_prediction = self.sampled_center + displacement, motion.duration_s
        if self.miss_count or motion.duration_s < elapsed_s + MIN_ELAPSED_S:
            self.velocity = displacement / motion.duration_s + self.own_velocity
            self._step = self.sampled_center + self.velocity * motion.duration_s - self.center

    def follow_flow(self, displacement: complex, elapsed_s: float) -> None:
        self._step, self.velocity = displacement, displacement / max(elapsed_s, MIN_ELAPSED_S)

    def predict_center(self, elapsed_s: float, is_sample: bool) -> complex:
        """Advance to the next frame, and return the center's displacement."""
        step = self.velocity * elapsed_s if self._step is None else self._step
        self.center += step
        self.unseen_s += elapsed_s
        self._step, self._is_sample = None, is_sample
        if is_sample:
            self.sampled_center = self.center
        else:
            self._static_prediction = None
        return step

    def correct_state(self, center: complex, size: complex) -> None:
        """Apply a detection. The gains are higher for a new track, and after a gap.

        They are lower for a box of unexpected size, which may hold two animals or part of one.
        """
        elapsed_s, min_gain = max(self.unseen_s, MIN_ELAPSED_S), 1 / (self.hit_count + 1)
        weighted_s = elapsed_s * _compute_size_iou(size, self.size) ** SIZE_IOU_EXPONENT
        error = center - self.center
        self.center += _compute_gain(weighted_s, CENTER_TIME_S, min_gain) * error
        if elapsed_s > MIN_ELAPSED_S:
            self.velocity += (
                _compute_gain(weighted_s, VELOCITY_TIME_S, min_gain) * error / elapsed_s
            )
        self.size += _compute_gain(weighted_s, SIZE_TIME_S, min_gain) * (size - self.size)
        if self._is_sample:
            self.sampled_center = self.center
        if self._static_prediction and self.category == DYNAMIC_CATEGORY:
            self._correct_own_velocity(*self._static_prediction)
        for class_name in self._score_sum_by_class:  # so that a wrong match does not persist
            self._score_sum_by_class[class_name] *= math.exp(-elapsed_s / VOTE_TIME_S)
        self.hit_count += 1
        self.miss_count, self.unseen_s = 0, 0

    def vote_for_class(self, class_name: str, category: str, score: float) -> None:
        score_sums = self._score_sum_by_class
        score_sums[class_name] = score_sums.get(class_name, 0) + score
        if score_sums[class_name] >= score_sums.get(self.class_name, 0):
            self.class_name, self.category = class_name, category

    def _correct_own_velocity(self, static_center: complex, duration_s: float) -> None:
        self._own_velocity_count += 1
        span_s = max(duration_s, self.unseen_s)  # over which the error has accumulated
        error = self.center - static_center - self.own_velocity * duration_s
        gain = _compute_gain(span_s, OWN_VELOCITY_TIME_S, 1 / self._own_velocity_count)
        self.own_velocity += gain * error / span_s
