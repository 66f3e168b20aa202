"""Multi-object tracking: stable ids and classes, and predicted boxes for missed objects.

Boxes are matched by the IoU of buffered boxes (Yang et al., arXiv 2211.14317), which follows small
fast fish. As in ByteTrack (arXiv 2110.06864), a low-confidence box may continue a track but not
start one. As in BoT-SORT (arXiv 2206.14651), predictions compensate for the camera's motion; here
it comes from the flow that the mask needs anyway, which spans several frames.
"""

from collections.abc import Iterator

import lap
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Detections, Size, compute_box_iou
from underwater_detect.tracking.camera_motion import CameraMotion
from underwater_detect.tracking.optical_flow import OpticalFlow
from underwater_detect.tracking.track import (
    DYNAMIC_CATEGORY,
    MIN_ELAPSED_S,
    Track,
    convert_to_center_size,
)

BUFFER_RATIO = 0.3  # of a box's size, on each side
BUFFER_PIXELS = np.array([-4, -4, 4, 4], np.float32)
OPPOSITE_SIDES = np.array([2, 3, 0, 1])  # indices into xyxy
MIN_IOU = 0.2
SAME_OBJECT_IOU = 0.5  # needed to match across categories; above it, a second track is a duplicate
LOW_CONFIDENCE_RATIO = 0.5  # of `confidence`: the lowest score that continues a track
# These are added to 1 − IoU.
LOW_CONFIDENCE_COST, TENTATIVE_COST, CROSS_CATEGORY_COST, MISS_COST = 0.3, 0.3, 0.3, 0.1
MAX_COST, FORBIDDEN_COST = 1.3, 10
# For how long a missed track keeps its id. A static object's position stays predictable.
TENTATIVE_TIMEOUT_S, DYNAMIC_TIMEOUT_S, STATIC_TIMEOUT_S = 0.5, 1.5, 4.0


class Tracker:
    """Boxes are in pixels of an image of `size_wh`."""

    def __init__(self, track_ids: Iterator[int], size_wh: Size) -> None:
        self.tracks: list[Track] = []
        self._track_ids, self._size_wh = track_ids, size_wh
        self._camera_motion: CameraMotion | None = None
        self._camera_motion_age_s = 0.0

    def predict_boxes(
        self, elapsed_s: float, camera_motion: CameraMotion | None, flow: OpticalFlow | None
    ) -> None:
        """Advance each track by `elapsed_s`, to the next frame.

        `camera_motion`, if any, ends at that frame. `flow`, if any, is from the previous frame.
        """
        self._camera_motion_age_s += elapsed_s
        if camera_motion:
            # After a failed measurement, the tracks' last sample is older than this one's start.
            if self._camera_motion_age_s < camera_motion.duration_s + MIN_ELAPSED_S:
                for track in self.tracks:
                    track.compensate_camera(camera_motion, elapsed_s)
            self._camera_motion, self._camera_motion_age_s = camera_motion, 0
        if not self.tracks:
            return
        xyxy = np.array([track.xyxy for track in self.tracks])
        if flow:
            displacements = flow.measure_box_displacements(xyxy, self._size_wh).tolist()
            for track, (x, y) in zip(self.tracks, displacements, strict=True):
                if not track.miss_count:  # otherwise the flow may be an occluder's
                    track.follow_flow(complex(x, y), elapsed_s)
        steps = [track.predict_center(elapsed_s, bool(camera_motion)) for track in self.tracks]
        xyxy += np.array([(step, step) for step in steps], np.complex64).view(np.float32)
        for track, box in zip(self.tracks, xyxy, strict=True):
            track.xyxy = box

    def update(self, detections: Detections, confidence: float, hold: int) -> Detections:
        """Return the detections that start or continue a track, with its id and voted class."""
        categories = np.where(detections.moving, DYNAMIC_CATEGORY, detections.class_names)
        matches, duplicates = self._match_boxes(
            detections.xyxy, categories, detections.scores >= confidence
        )
        for track in self.tracks:
            track.miss_count += 1
        indices, tracks = [], []
        for index, (class_name, score, xyxy, _) in enumerate(detections.rows()):
            if matches[index] >= 0:
                track = self.tracks[matches[index]]
                track.correct_state(*convert_to_center_size(xyxy))
            elif score >= confidence:
                track = self._start_track(detections.xyxy[index])
            else:
                continue
            track.xyxy = detections.xyxy[index]
            track.vote_for_class(class_name, str(categories[index]), score)
            if score >= confidence and index not in duplicates:
                track.confident_hit_count += 1
            indices.append(index)
            tracks.append(track)
        self.tracks = [track for track in self.tracks if not self._has_timed_out(track, hold)]
        return Detections(
            xyxy=detections.xyxy[indices],
            scores=detections.scores[indices],
            class_names=np.array([track.class_name for track in tracks], np.str_),
            moving=np.array([track.category == DYNAMIC_CATEGORY for track in tracks], np.bool_),
            track_ids=np.array([track.id for track in tracks], np.int64),
        )

    def _start_track(self, xyxy: NDArray[np.float32]) -> Track:
        """Add a track that moves with the static scene."""
        center, size = convert_to_center_size(xyxy.tolist())
        motion, age_s = self._camera_motion, self._camera_motion_age_s
        velocity = motion.extrapolate_velocity(center, age_s) if motion else 0j
        track = Track(
            id=next(self._track_ids),
            xyxy=xyxy,
            center=center,
            size=size,
            velocity=velocity,
            sampled_center=center - velocity * age_s,
        )
        self.tracks.append(track)
        return track

    def _has_timed_out(self, track: Track, hold: int) -> bool:
        if track.miss_count <= max(hold, 1):
            return False
        width, height = self._size_wh
        is_in_view = 0 <= track.center.real <= width and 0 <= track.center.imag <= height
        if not (track.is_confirmed and is_in_view):
            return track.unseen_s > TENTATIVE_TIMEOUT_S
        is_dynamic = track.category == DYNAMIC_CATEGORY
        return track.unseen_s > (DYNAMIC_TIMEOUT_S if is_dynamic else STATIC_TIMEOUT_S)

    def _match_boxes(
        self,
        xyxy: NDArray[np.float32],
        categories: NDArray[np.str_],
        is_confident: NDArray[np.bool_],
    ) -> tuple[list[int], set[int]]:
        """Return each box's index in `tracks` or −1, and the boxes on another's confirmed track."""
        if not len(xyxy) or not self.tracks:
            return [-1] * len(xyxy), set()
        corners = [
            (track.center - track.size / 2, track.center + track.size / 2) for track in self.tracks
        ]
        predicted_xyxy = np.array(corners, np.complex64).view(np.float32)
        iou = compute_box_iou(_buffer_boxes(xyxy), _buffer_boxes(predicted_xyxy))
        is_same_category = categories[:, None] == [track.category for track in self.tracks]
        is_same_object = iou > SAME_OBJECT_IOU
        track_costs = [
            (0 if track.is_confirmed else TENTATIVE_COST) + (MISS_COST if track.miss_count else 0)
            for track in self.tracks
        ]
        box_costs = np.where(is_confident, 1, 1 + LOW_CONFIDENCE_COST)[:, None]
        costs = box_costs + track_costs - iou + np.where(is_same_category, 0, CROSS_CATEGORY_COST)
        is_allowed = np.where(is_same_category, iou > MIN_IOU, is_same_object)
        costs = np.where(is_allowed, costs, FORBIDDEN_COST)
        matches: list[int] = lap.lapjv(costs, extend_cost=True, cost_limit=MAX_COST)[1].tolist()
        duplicates = {
            index
            for index, track_index in np.argwhere(is_same_object).tolist()
            if track_index != matches[index] and self.tracks[track_index].is_confirmed
        }
        return matches, duplicates


def _buffer_boxes(xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
    signed_sizes = xyxy - xyxy.take(OPPOSITE_SIDES, 1)
    buffered: NDArray[np.float32] = xyxy + BUFFER_RATIO * signed_sizes + BUFFER_PIXELS
    return buffered
