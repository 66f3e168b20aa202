"""`detections.jsonl` and `tracks.csv`."""

import csv
import json
from collections import Counter
from dataclasses import dataclass, field

from underwater_detect.core.file_io import escape_csv_formula
from underwater_detect.core.output_directory.manifest import OutputStream
from underwater_detect.core.types import NO_TRACK_ID, Frame
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.writers.base import ResultWriter

DETECTIONS_FILE = "detections.jsonl"
TRACKS_FILE = "tracks.csv"
TRACK_COLUMNS = (
    "track",
    "class",
    "frames",
    "first_frame",
    "last_frame",
    "first_stamp_ns",
    "last_stamp_ns",
    "best_score",
    "best_frame",
)


class DetectionsJsonlWriter(ResultWriter):
    def __init__(self, stream: OutputStream) -> None:
        self._stream = stream

    def write(self, frame: Frame, result: Result) -> None:
        detections = [
            {
                "class": class_name,
                "score": round(score, 4),
                "box": [round(value, 2) for value in xyxy],
                "track": None if track_id == NO_TRACK_ID else track_id,
            }
            for class_name, score, xyxy, track_id in result.detections.rows()
        ]
        record = {
            "frame": frame.index,
            "name": frame.name,
            "stamp_ns": frame.stamp_ns,
            "detections": detections,
        }
        self._stream.write(json.dumps(record) + "\n")

    def close(self) -> None:
        self._stream.close()


@dataclass(kw_only=True)
class Observation:
    """One whole track, or one untracked box."""

    track_id: int
    first_frame_index: int
    first_stamp_ns: int
    last_frame_index: int = 0
    last_stamp_ns: int = 0
    frame_count: int = 0
    best_score: float = -1
    best_frame_name: str = ""
    score_sum_by_class: dict[str, float] = field(default_factory=dict)

    @property
    def class_name(self) -> str:
        return max(self.score_sum_by_class, key=self.score_sum_by_class.__getitem__)

    def add_detection(self, frame: Frame, class_name: str, score: float) -> None:
        self.last_frame_index = frame.index
        self.last_stamp_ns = frame.stamp_ns
        self.frame_count += 1
        self.score_sum_by_class[class_name] = self.score_sum_by_class.get(class_name, 0) + score
        if score > self.best_score:
            self.best_score = score
            self.best_frame_name = frame.name


class TracksCsvWriter(ResultWriter):
    """Writes each track when it ends, so memory does not grow with the recording."""

    def __init__(self, stream: OutputStream) -> None:
        self.class_counts: Counter[str] = Counter()
        self._active_tracks: dict[int, Observation] = {}
        self._stream = stream
        self._csv_writer = csv.DictWriter(stream, TRACK_COLUMNS)
        self._csv_writer.writeheader()

    def write(self, frame: Frame, result: Result) -> None:
        for class_name, score, _, track_id in result.detections.rows():
            if track_id not in self._active_tracks:
                self._active_tracks[track_id] = Observation(
                    track_id=track_id, first_frame_index=frame.index, first_stamp_ns=frame.stamp_ns
                )
            self._active_tracks[track_id].add_detection(frame, class_name, score)
            if track_id == NO_TRACK_ID:
                self._finish_track(track_id)
        for track_id in sorted(self._active_tracks.keys() - result.active_track_ids):
            self._finish_track(track_id)

    def close(self) -> None:
        try:
            for track_id in list(self._active_tracks):
                self._finish_track(track_id)
        finally:
            self._stream.close()

    def _finish_track(self, track_id: int) -> None:
        observation = self._active_tracks.pop(track_id)
        self.class_counts[observation.class_name] += 1
        if track_id != NO_TRACK_ID:
            self._csv_writer.writerow(
                {
                    "track": track_id,
                    "class": escape_csv_formula(observation.class_name),
                    "frames": observation.frame_count,
                    "first_frame": observation.first_frame_index,
                    "last_frame": observation.last_frame_index,
                    "first_stamp_ns": observation.first_stamp_ns,
                    "last_stamp_ns": observation.last_stamp_ns,
                    "best_score": f"{observation.best_score:.4f}",
                    "best_frame": escape_csv_formula(observation.best_frame_name),
                }
            )
