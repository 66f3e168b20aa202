"""IDF1 and counts on clips of pasted animals, against ultralytics' ByteTrack and BoT-SORT.

Every tracker gets the same boxes, is scored on those above `confidence`, and feeds the same survey.
"""

import argparse
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ultralytics.engine.results import Boxes
from ultralytics.trackers import BOTSORT, BYTETracker
from ultralytics.utils import ROOT, YAML, IterableSimpleNamespace

from benchmarks.common import print_table
from benchmarks.tracking_clips import FPS, SCENES, SEEDS, Clip, render_clip
from benchmarks.tracking_metrics import assign_true_identities, count_identity_matches
from underwater_detect import Pipeline
from underwater_detect.core.types import NO_TRACK_ID, Detections, Frame
from underwater_detect.inference.detector import Detector
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.survey.writer import SurveyWriter

PEERS = {"ByteTrack": (BYTETracker, "bytetrack.yaml"), "BoT-SORT": (BOTSORT, "botsort.yaml")}
STRIDES = (1, 3)
MIN_VISIBLE_S = 0.5  # an animal that is visible for less is not in the true count


class RecordingDetector(Detector):
    """Keeps the last frame's boxes, before tracking."""

    def detect(self, inputs):
        outputs = super().detect(inputs)
        self.last_detections = outputs[-1].detections
        return outputs


def track_clip(clip: Clip, stride: int, detector: RecordingDetector) -> dict[str, list[Result]]:
    """Return each tracker's results. `true ids` is the limit that the detector sets."""
    pipeline, results = Pipeline(detector=detector), defaultdict(list)
    peers = {
        name: tracker_class(IterableSimpleNamespace(**YAML.load(ROOT / "cfg/trackers" / file_name)))
        for name, (tracker_class, file_name) in PEERS.items()
    }
    for index, (image, true_boxes) in enumerate(zip(*clip, strict=True)):
        result = pipeline.process(image, index * stride * 10**9 // FPS, copy=False)
        results["ours"].append(result)
        detections = detector.last_detections
        is_confident = detections.scores >= pipeline.settings.confidence
        class_ids = [pipeline.card.classes.index(name) for name in detections.class_names]
        boxes = Boxes(np.column_stack([detections.xyxy, detections.scores, class_ids]), image.shape)
        ids_by_name = {name: np.full(len(detections), NO_TRACK_ID) for name in (*peers, "true ids")}
        for name, peer in peers.items():
            for row in peer.update(boxes, image):
                ids_by_name[name][int(row[7])] = row[4]
        true_ids = assign_true_identities(detections[is_confident], true_boxes)
        ids_by_name["true ids"][is_confident] = true_ids
        for name, track_ids in ids_by_name.items():
            tracked = replace(detections, track_ids=track_ids)
            reported = tracked[is_confident & (track_ids != NO_TRACK_ID)]
            results[name].append(replace(result, detections=reported))
    return results


def run_survey(results: Sequence[Result]) -> SurveyWriter:
    survey = SurveyWriter(io.StringIO(), confidence=0.25)
    for index, result in enumerate(results):
        survey.write(Frame(result.image, result.stamp_ns, index, str(index)), result)
    survey.close()
    return survey


def measure_tracker(results: Sequence[Result], clip: Clip, stride: int) -> Counter:
    survey = run_survey(results)
    numbers = {
        track_id: individual.number
        for individual in survey.best_individuals
        for track_id in individual.track_ids
    }

    def relabel_detections(detections: Detections) -> Detections:
        ids = np.array([numbers.get(key, 0) for key in detections.track_ids.tolist()], np.int64)
        return replace(detections, track_ids=ids)[ids > 0]

    frames = [result.detections for result in results]
    required = [[box for box in boxes if box.is_required] for boxes in clip.true_boxes]
    frame_counts = Counter(box.identity for boxes in required for box in boxes)
    true_count = sum(1 for count in frame_counts.values() if count * stride / FPS >= MIN_VISIBLE_S)
    true_max_n = Counter()
    for boxes in required:
        true_max_n |= Counter(box.class_name for box in boxes)
    totals = Counter(
        true_count=true_count,
        track_count=len({key for detections in frames for key in detections.track_ids.tolist()}),
        individual_count=len(survey.best_individuals),
        count_error=abs(len(survey.best_individuals) - true_count),
        true_max_n=true_max_n.total(),
        max_n=sum(counts.max_n for counts in survey.get_counts().values()),
    )
    totals["matches"], totals["boxes"] = count_identity_matches(frames, clip.true_boxes)
    totals["merged_matches"], totals["merged_boxes"] = count_identity_matches(
        list(map(relabel_detections, frames)), clip.true_boxes
    )
    return totals


def format_row(totals: Counter) -> list[str]:
    return [
        f"{totals['matches'] / totals['boxes']:.3f}",
        f"{totals['merged_matches'] / totals['merged_boxes']:.3f}",
        totals["track_count"],
        f"{totals['individual_count']} / {totals['true_count']}",
        f"{totals['count_error'] / totals['true_count']:.0%}",
        f"{totals['max_n']} / {totals['true_max_n']}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=SEEDS, default="reporting")
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=SCENES)
    options = parser.parse_args()
    default_detector = Pipeline().detector
    detector = RecordingDetector(default_detector.metadata, default_detector.backend)
    totals = defaultdict(Counter)
    for scene in options.scenes:
        for seed in SEEDS[options.split]:
            full_clip = render_clip(scene, seed)
            for stride in STRIDES:
                clip = Clip(full_clip.images[::stride], full_clip.true_boxes[::stride])
                for name, results in track_clip(clip, stride, detector).items():
                    clip_totals = measure_tracker(results, clip, stride)
                    totals[FPS // stride, scene, name].update(clip_totals)
                    totals[FPS // stride, "all", name].update(clip_totals)
    header = ["fps", "scene", "tracker", "IDF1", "IDF1 of individuals", "tracks"]
    header += ["individuals / true", "mean count error", "MaxN / true"]
    print_table(header, [[*key, *format_row(totals[key])] for key in sorted(totals)])


if __name__ == "__main__":
    main()
