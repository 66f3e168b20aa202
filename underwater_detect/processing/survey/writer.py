"""Count individuals and MaxN per class, and write `individuals.csv`."""

import csv
from collections import Counter, defaultdict
from typing import NamedTuple

import cv2
import numpy as np

from underwater_detect.core.file_io import escape_csv_formula
from underwater_detect.core.images import encode_image
from underwater_detect.core.output_directory.manifest import OutputStream
from underwater_detect.core.types import Frame
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.summary import SurveyCounts
from underwater_detect.processing.survey.individual import Individual
from underwater_detect.processing.survey.linker import DECISION_DELAY_S, SurveyTrack, TrackLinker
from underwater_detect.processing.visualization import draw_box, get_class_color
from underwater_detect.processing.writers.base import ResultWriter

INDIVIDUALS_FILE = "individuals.csv"
COLUMNS = ("individual", "class", "tracks", "first_frame", "last_frame", "best_score", "best_frame")
MAX_THUMBNAILS = 1000
DECISION_PERIOD_S = 5.0


class CandidateFrame(NamedTuple):
    """A frame that may turn out to have one class's MaxN."""

    time_s: float
    name: str
    jpeg: bytes
    xyxy_by_track: dict[SurveyTrack, list[int]]  # in the JPEG's pixels


class MaxNFrame(NamedTuple):
    frame: CandidateFrame
    xyxy_by_number: dict[int, list[int]]  # of the individuals that were counted

    def render_jpeg(self, class_name: str) -> bytes:
        image = cv2.imdecode(np.frombuffer(self.frame.jpeg, np.uint8), cv2.IMREAD_COLOR)
        assert image is not None
        for number, xyxy in self.xyxy_by_number.items():
            draw_box(image, xyxy, str(number), get_class_color(class_name))
        return encode_image(image, ".jpg")


class SurveyWriter(ResultWriter):
    """The attributes are final after `close`."""

    def __init__(self, stream: OutputStream, confidence: float) -> None:
        self.max_n_frames: dict[str, MaxNFrame] = {}
        self.best_individuals: list[Individual] = []  # by descending score
        self._individual_counts: Counter[str] = Counter()
        self._candidates: dict[str, list[CandidateFrame]] = defaultdict(list)
        self._confidence = confidence
        self._linker = TrackLinker(confidence)
        self._decision_time_s = 0.0
        self._stream = stream
        self._csv_writer = csv.writer(stream)
        self._csv_writer.writerow(COLUMNS)

    def get_counts(self) -> dict[str, SurveyCounts]:
        """MaxN is at least 1, even if an individual was confirmed after its candidate frames."""
        return {
            class_name: SurveyCounts(individuals=count, max_n=max(self._get_max_n(class_name), 1))
            for class_name, count in self._individual_counts.most_common()
        }

    def write(self, frame: Frame, result: Result) -> None:
        if result.frame_gap_s is None:
            self._decide_individuals(is_final=True)
            self._linker, self._decision_time_s = TrackLinker(self._confidence), 0
        self._add_candidates(frame, result, self._linker.add_frame(frame, result))
        if self._linker.time_s >= self._decision_time_s + DECISION_PERIOD_S:
            self._decision_time_s = self._linker.time_s
            self._decide_individuals(is_final=False)

    def close(self) -> None:
        try:
            self._decide_individuals(is_final=True)
        finally:
            self._prune_thumbnails()
            self._stream.close()

    def _get_max_n(self, class_name: str) -> int:
        max_n_frame = self.max_n_frames.get(class_name)
        return len(max_n_frame.xyxy_by_number) if max_n_frame else 0

    def _add_candidates(self, frame: Frame, result: Result, tracks: list[SurveyTrack]) -> None:
        """Keep the frame for each class, unless a kept frame has all of the same tracks."""
        indices_by_class = defaultdict(list)
        for index, class_name in enumerate(result.detections.class_names.tolist()):
            indices_by_class[class_name].append(index)
        jpeg = b""
        for class_name, indices in indices_by_class.items():
            class_tracks = {tracks[index] for index in indices}
            candidates = self._candidates[class_name]
            if len(indices) <= self._get_max_n(class_name) or any(
                class_tracks <= candidate.xyxy_by_track.keys() for candidate in reversed(candidates)
            ):
                continue
            jpeg = jpeg or encode_image(result.resized_image, ".jpg")
            scale = result.resized_image.shape[1] / result.size_wh[0]
            boxes = (result.detections.xyxy * scale).round().astype(int).tolist()
            xyxy_by_track = {tracks[index]: boxes[index] for index in indices}
            candidates[:] = [
                candidate
                for candidate in candidates
                if not candidate.xyxy_by_track.keys() <= class_tracks
            ]
            candidates.append(CandidateFrame(self._linker.time_s, frame.name, jpeg, xyxy_by_track))

    def _decide_individuals(self, is_final: bool) -> None:
        self._linker.merge_tracks(is_final)
        cutoff_s = self._linker.time_s - 2 * DECISION_DELAY_S
        for class_name, candidates in self._candidates.items():
            while candidates and (is_final or candidates[0].time_s < cutoff_s):
                self._update_max_n(class_name, candidates.pop(0))
        for individual in self._linker.pop_finished_individuals(is_final):
            self._count_if_confirmed(individual)
            if individual.number:
                self._write_individual(individual)

    def _update_max_n(self, class_name: str, candidate: CandidateFrame) -> None:
        xyxy_by_number: dict[int, list[int]] = {}
        for track, xyxy in candidate.xyxy_by_track.items():
            self._count_if_confirmed(track.individual)
            if track.individual.class_name == class_name:
                xyxy_by_number.setdefault(track.individual.number, xyxy)
        if len(xyxy_by_number) > self._get_max_n(class_name):
            self.max_n_frames[class_name] = MaxNFrame(candidate, xyxy_by_number)

    def _count_if_confirmed(self, individual: Individual) -> None:
        if individual.is_confirmed and not individual.number:
            score_sums = individual.score_sum_by_class
            individual.class_name = max(score_sums, key=score_sums.__getitem__)
            self._individual_counts[individual.class_name] += 1
            individual.number = self._individual_counts.total()

    def _write_individual(self, individual: Individual) -> None:
        self.best_individuals.append(individual)
        if len(self.best_individuals) >= 2 * MAX_THUMBNAILS:
            self._prune_thumbnails()
        self._csv_writer.writerow(
            [
                individual.number,
                escape_csv_formula(individual.class_name),
                " ".join(map(str, sorted(individual.track_ids))),
                individual.first_frame_index,
                individual.last_frame_index,
                f"{individual.thumbnail.score:.4f}",
                escape_csv_formula(individual.thumbnail.frame_name),
            ]
        )

    def _prune_thumbnails(self) -> None:
        self.best_individuals.sort(key=lambda individual: -individual.thumbnail.score)
        del self.best_individuals[MAX_THUMBNAILS:]
