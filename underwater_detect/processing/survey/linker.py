"""Merge the tracks of one uninterrupted sequence into individuals.

A track that appears is a candidate successor of every track that is missing. Candidates are merged
in order of cost, DECISION_DELAY_S later, unless the two were ever seen apart in one frame. Memory
depends on the tracks of the last minute, not on the recording's length.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import (
    NO_TRACK_ID,
    Detections,
    Frame,
    compute_box_areas,
    compute_box_intersections,
)
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.survey.individual import Individual
from underwater_detect.processing.survey.track_history import (
    MAX_FRAME_WEIGHT_S,
    MAX_STATIC_GAP_S,
    Observation,
    TrackHistory,
)
from underwater_detect.tracking.camera_motion import CameraMotion
from underwater_detect.tracking.track import convert_to_center_size

DECISION_DELAY_S = 10.0
REAPPEARANCE_GAP_S = 0.3  # after a longer gap, a track may have been another's successor meanwhile
DUPLICATE_OVERLAP = 0.7  # of the smaller box in one category, and of the larger across categories
UNCONFIRMED_COST = 1.0  # links between confirmed tracks are decided first


@dataclass(kw_only=True, eq=False, slots=True)
class SurveyTrack:
    individual: Individual
    history: TrackHistory | None = None  # None while its box has only duplicated another's
    score_sum: float = 0
    last_time_s: float = 0


class Link(NamedTuple):
    time_s: float
    cost: float
    predecessor: SurveyTrack
    successor: SurveyTrack


class TrackLinker:
    def __init__(self, confidence: float) -> None:
        self.time_s = 0.0  # since the sequence's first frame
        self._confidence = confidence
        self._tracks: dict[int, SurveyTrack] = {}
        self._active_track_ids: frozenset[int] = frozenset()
        self._links: deque[Link] = deque()
        self._visible_tracks: set[SurveyTrack] = set()
        self._camera_motion: CameraMotion | None = None
        self._camera_time_s = 0.0

    def add_frame(self, frame: Frame, result: Result) -> list[SurveyTrack]:
        """Return the track of each of the result's detections."""
        self.time_s += result.frame_gap_s or 0
        self._active_track_ids = result.active_track_ids
        if motion := result.camera_motion:
            self._camera_motion, self._camera_time_s = motion, self.time_s
            for track in self._tracks.values():
                if track.history:
                    track.history.move_with_scene(motion, result.size_wh[0] / motion.size_wh[0])
        tracks = []
        for index, (class_name, score, xyxy, track_id) in enumerate(result.detections.rows()):
            key = -index - 1 if track_id == NO_TRACK_ID else track_id
            if key not in self._tracks:
                track_ids = [] if track_id == NO_TRACK_ID else [track_id]
                individual = Individual(track_ids=track_ids, first_frame_index=frame.index)
                self._tracks[key] = SurveyTrack(individual=individual)
            track = self._tracks[key]
            track.individual.add_detection(frame, class_name, score, xyxy)
            track.score_sum += score
            track.last_time_s = self.time_s
            tracks.append(track)
        self._observe_tracks(tracks, result)
        return tracks

    def merge_tracks(self, is_final: bool) -> None:
        """Decide the links that are old enough, or all, and update each `is_confirmed`."""
        confirmed_tracks = {
            track
            for track in self._tracks.values()
            if not self.time_s or (track.history and track.history.is_confirmed(self.time_s))
        }
        links = []
        while self._links and (is_final or self._links[0].time_s < self.time_s - DECISION_DELAY_S):
            links.append(self._links.popleft())

        def compute_priority(link: Link) -> float:
            unconfirmed_tracks = {link.predecessor, link.successor} - confirmed_tracks
            return link.cost + UNCONFIRMED_COST * len(unconfirmed_tracks)

        for link in sorted(links, key=compute_priority):
            self._merge_individuals(link.predecessor.individual, link.successor.individual)
        for track in confirmed_tracks:
            track.individual.is_confirmed = True

    def pop_finished_individuals(self, is_final: bool) -> list[Individual]:
        """Remove the tracks that no link can involve; return the individuals that have ended."""
        cutoff_s = self.time_s - MAX_STATIC_GAP_S - DECISION_DELAY_S
        individuals = dict.fromkeys(track.individual for track in self._tracks.values())
        self._tracks = {
            key: track
            for key, track in self._tracks.items()
            if not is_final and (key in self._active_track_ids or track.last_time_s >= cutoff_s)
        }
        for track in self._tracks.values():
            individuals.pop(track.individual, None)
        for individual in individuals:
            individual.remove_references()
        return list(individuals)

    def _observe_tracks(self, tracks: list[SurveyTrack], result: Result) -> None:
        is_duplicate = _find_duplicates(result.detections, [track.score_sum for track in tracks])
        indices = np.flatnonzero(~is_duplicate).tolist()
        visible_tracks = {tracks[index] for index in indices}
        individuals = {track.individual for track in visible_tracks}
        for track in visible_tracks - self._visible_tracks:
            track.individual.add_distinct_individuals(individuals)
        self._visible_tracks = visible_tracks
        for index in indices:
            track, observation = tracks[index], self._build_observation(result, index)
            gap_s = self.time_s - track.history.last.time_s if track.history else np.inf
            if gap_s > REAPPEARANCE_GAP_S + (result.frame_gap_s or 0):
                self._add_links(track, observation, result)
            if track.history:
                track.history.add_observation(observation)
            else:
                track.history = TrackHistory(observation, self._confidence)

    def _build_observation(self, result: Result, index: int) -> Observation:
        detections, motion = result.detections, self._camera_motion
        center, size = convert_to_center_size(detections.xyxy[index].tolist())
        age_s = self.time_s - self._camera_time_s
        if motion:
            scale = result.size_wh[0] / motion.size_wh[0]
            center -= scale * age_s * motion.extrapolate_velocity(center / scale, age_s)
        return Observation(
            time_s=self.time_s,
            weight_s=min(result.frame_gap_s or 0, MAX_FRAME_WEIGHT_S),
            score=detections.scores.item(index),
            is_dynamic=bool(detections.moving[index]),
            center=center,
            size=size,
            is_camera_measured=motion is not None and age_s < 2 * motion.duration_s,
        )

    def _add_links(self, successor: SurveyTrack, observation: Observation, result: Result) -> None:
        width, height = result.size_wh
        for track in self._tracks.values():
            if not track.history or track in self._visible_tracks:
                continue
            cost = track.history.compute_link_cost(observation)
            if cost >= 1:
                continue
            center = track.history.predict_center(self.time_s)
            is_in_view = 0 <= center.real <= width and 0 <= center.imag <= height
            if is_in_view or not track.history.last.is_dynamic:
                self._links.append(Link(self.time_s, cost, track, successor))

    def _merge_individuals(self, kept: Individual, merged: Individual) -> None:
        if merged.number:
            kept, merged = merged, kept
        if merged is kept or merged.number or merged in kept.distinct_individuals:
            return
        kept.merge_individual(merged)
        for track in self._tracks.values():
            if track.individual is merged:
                track.individual = kept


def _find_duplicates(detections: Detections, score_sums: list[float]) -> NDArray[np.bool_]:
    """Return whether each box is part of, or surrounds, the box of a track with more evidence."""
    if len(detections) < 2:
        return np.zeros(len(detections), np.bool_)
    areas = compute_box_areas(detections.xyxy)
    is_same_category = np.logical_and.outer(detections.moving, detections.moving)
    is_same_category |= detections.class_names[:, None] == detections.class_names
    reference_areas = np.where(
        is_same_category, np.minimum.outer(areas, areas), np.maximum.outer(areas, areas)
    )
    intersections = compute_box_intersections(detections.xyxy, detections.xyxy)
    is_overlapping = intersections > DUPLICATE_OVERLAP * reference_areas
    is_duplicate: NDArray[np.bool_] = (is_overlapping & np.less.outer(score_sums, score_sums)).any(
        1
    )
    return is_duplicate
