"""The evidence that a track is an animal, and the cost of linking it to a later track.

Confirmation is Page's cumulative sum test on the score, so a weak false detection is no more likely
to pass for having lasted long. Points are complex numbers, x + yj, in source pixels.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from underwater_detect.tracking.camera_motion import CameraMotion

WEAK_SCORE_RATIO = 0.8  # of `confidence`; scores above it add to the evidence
STRONG_SCORE = 0.4  # scores above it add to the evidence that overrules measured motion
MISS_PENALTY = 0.05  # evidence lost per second without a detection
REQUIRED_EVIDENCE = 0.06  # score × seconds: 0.3 s at 0.2 above the level
STATIC_EVIDENCE_RATIO = 2  # for a static class, since no motion tells it from a rock
SHORT_SEQUENCE_S = 1.5  # a shorter sequence requires proportionally less
MAX_FRAME_WEIGHT_S = 0.5
MOTION_TIME_S = 1.5  # the time constant over which displacements are summed
MOTION_SIZE_RATIO, PARALLAX_RATIO = 0.4, 0.25  # of the box's size, and of the scene's displacement
MIN_MOVED_COUNT = 3  # frames, since one misplaced box looks like motion
MAX_DYNAMIC_GAP_S, MAX_STATIC_GAP_S = 3.0, 20.0
MAX_GAPS_S = {  # by whether each of two tracks has a moving class
    (True, True): MAX_DYNAMIC_GAP_S,
    (False, False): MAX_STATIC_GAP_S,
    (True, False): 1.0,
    (False, True): 1.0,
}
COASTING_TIME_S = 1.5  # for how long an unseen animal is assumed to keep its velocity
# A link's tolerance grows with the box's size, the gap, the animal's speed and the scene's motion.
LINK_SIZE_RATIO, LINK_SIZES_PER_S, LINK_VELOCITY_RATIO, LINK_DRIFT_RATIO = 0.6, 0.7, 0.5, 0.1
MAX_SIZE_RATIO = 2.5


class Observation(NamedTuple):
    time_s: float
    weight_s: float  # the time that the frame stands for
    score: float
    is_dynamic: bool  # whether the class is a moving one
    center: complex  # moved back to the frame at which the last CameraMotion ends
    size: complex
    is_camera_measured: bool


@dataclass(slots=True)
class CumulativeSum:
    value: float = 0
    peak: float = 0

    def add_increment(self, increment: float) -> None:
        self.value = max(self.value + increment, 0)
        self.peak = max(self.peak, self.value)


class TrackHistory:
    """Constant memory. Frames in which the box duplicates another track's are left out."""

    def __init__(self, observation: Observation, confidence: float) -> None:
        self.last = observation
        self._weak_score = WEAK_SCORE_RATIO * confidence
        self._weak_evidence, self._strong_evidence = CumulativeSum(), CumulativeSum()
        self._static_center = observation.center  # `last.center`, moved with the scene since
        self._scene_distance = 0.0  # that `_static_center` has moved
        # Exponentially decaying sums.
        self._own_displacement = self._size_change = 0j
        self._scene_distance_sum = self._duration_s = 0.0
        self._frame_count = self._measured_count = self._moved_count = self._dynamic_count = 0
        self._add_evidence(observation)

    def move_with_scene(self, motion: CameraMotion, scale: float) -> None:
        """`scale` is the number of source pixels per pixel of `motion`."""
        displacement = scale * motion.get_displacement(self._static_center / scale)
        self._static_center += displacement
        self._scene_distance += abs(displacement)

    def add_observation(self, observation: Observation) -> None:
        elapsed_s = observation.time_s - self.last.time_s
        penalty = MISS_PENALTY * max(elapsed_s - observation.weight_s, 0)
        self._weak_evidence.add_increment(-penalty)
        self._strong_evidence.add_increment(-penalty)
        self._add_evidence(observation)
        self._add_motion(observation, elapsed_s)
        self.last = observation
        self._static_center, self._scene_distance = observation.center, 0

    def is_confirmed(self, sequence_duration_s: float) -> bool:
        """A track needs strong scores if its measured motion contradicts its class."""
        required = REQUIRED_EVIDENCE * min(sequence_duration_s / SHORT_SEQUENCE_S, 1)
        if self._weak_evidence.peak < required:
            return False
        if self._strong_evidence.peak >= required or 2 * self._measured_count <= self._frame_count:
            return True
        if 2 * self._dynamic_count < self._frame_count:
            has_evidence = self._weak_evidence.peak >= STATIC_EVIDENCE_RATIO * required
            return has_evidence and 2 * self._moved_count < self._measured_count
        return self._moved_count >= min(MIN_MOVED_COUNT, self._measured_count / 2)

    def predict_center(self, time_s: float) -> complex:
        if not (self.last.is_dynamic and self._duration_s):
            return self._static_center
        coasting_s = min(time_s - self.last.time_s, COASTING_TIME_S, 2 * self._duration_s)
        return self._static_center + self._own_displacement / self._duration_s * coasting_s

    def compute_link_cost(self, observation: Observation) -> float:
        """Return the distance from the prediction over its tolerance: below 1 if plausible."""
        gap_s = observation.time_s - self.last.time_s
        if gap_s > MAX_GAPS_S[self.last.is_dynamic, observation.is_dynamic]:
            return math.inf
        sizes = abs(self.last.size), abs(observation.size)
        size = math.sqrt(sizes[0] * sizes[1] / 2)  # the side, if the boxes are square
        prediction = self.predict_center(observation.time_s)
        tolerance = LINK_SIZE_RATIO * size + min(LINK_DRIFT_RATIO * self._scene_distance, size)
        if self.last.is_dynamic and observation.is_dynamic:
            tolerance += LINK_SIZES_PER_S * size * min(gap_s, COASTING_TIME_S)
            tolerance += LINK_VELOCITY_RATIO * abs(prediction - self._static_center)
        size_cost = math.log(sizes[0] / sizes[1], MAX_SIZE_RATIO)
        return math.hypot(abs(observation.center - prediction) / tolerance, size_cost)

    def _add_evidence(self, observation: Observation) -> None:
        score, weight_s = observation.score, observation.weight_s
        self._weak_evidence.add_increment((score - self._weak_score) * weight_s)
        self._strong_evidence.add_increment((score - STRONG_SCORE) * weight_s)
        self._frame_count += 1
        self._dynamic_count += observation.is_dynamic

    def _add_motion(self, observation: Observation, elapsed_s: float) -> None:
        decay = math.exp(-elapsed_s / MOTION_TIME_S)
        own_step = observation.center - self._static_center
        self._own_displacement = decay * self._own_displacement + own_step
        self._size_change = decay * self._size_change + observation.size - self.last.size
        self._scene_distance_sum = decay * self._scene_distance_sum + self._scene_distance
        self._duration_s = decay * self._duration_s + elapsed_s
        if not observation.is_camera_measured:
            return
        # Both of two opposite sides must move: a box that only grows or shrinks has not.
        distance = math.hypot(
            max(abs(self._own_displacement.real) - abs(self._size_change.real) / 2, 0),
            max(abs(self._own_displacement.imag) - abs(self._size_change.imag) / 2, 0),
        )
        size = math.sqrt(observation.size.real * observation.size.imag)
        self._measured_count += 1
        self._moved_count += (
            distance > MOTION_SIZE_RATIO * size + PARALLAX_RATIO * self._scene_distance_sum
        )
