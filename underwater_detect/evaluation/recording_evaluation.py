"""Evaluation of a pipeline, or of a node's recorded detections, on a recording's frames."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from underwater_detect.core.errors import InputError
from underwater_detect.core.types import Detections, Frame, Size, get_size_wh
from underwater_detect.datasets.class_names import is_known_dynamic_class
from underwater_detect.datasets.frame_labels import FrameLabels, read_frame_labels
from underwater_detect.datasets.sample import Box
from underwater_detect.datasets.source import rename_label
from underwater_detect.evaluation.image_evaluation import ClassMap, create_low_threshold_pipeline
from underwater_detect.evaluation.message_matching import (
    STAMP_TOLERANCE_NS,
    MessageTime,
    match_messages,
)
from underwater_detect.evaluation.metrics import DetectionMetrics, compute_detection_metrics
from underwater_detect.messages.builder import DETECTIONS, read_detections
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.recordings.bags.bag_recording import BagRecording
from underwater_detect.recordings.recording import Recording, format_frame_name


class TopicDetections:
    """The Detection2DArray messages of a bag's topic, matched to its frames."""

    def __init__(self, recording: Recording, topic: str, *, is_ground_truth: bool) -> None:
        option = "--truth-topic" if is_ground_truth else "--recorded"
        if not isinstance(recording, BagRecording) or recording.bag.is_ros1:
            raise InputError(f"{option} needs a ROS 2 bag, which {recording.path} is not.")
        topic = recording.bag.select_topic(topic, (DETECTIONS,), option)
        all_frame_times = list(recording.read_frame_times())
        self._frame_count = len(all_frame_times)
        frame_indices = [index for index, times in enumerate(all_frame_times) if times]
        frame_times = [MessageTime(*times) for times in all_frame_times if times]
        message_times, detections = [], []
        for _, log_time_ns, message in recording.bag.read_messages([topic]):
            if message is not None:
                detections.append(read_detections(message))
                message_times.append(MessageTime(get_stamp_ns(message), log_time_ns))
        matches = match_messages(frame_times, message_times, is_ground_truth=is_ground_truth)
        pairs = sorted(matches.message_by_frame.items())
        if not pairs:
            raise InputError(
                f"No message on {topic} has a stamp within {STAMP_TOLERANCE_NS / 1e6:g} ms of one "
                f"on {recording.topic}. Copy each image's header stamp to its message."
            )
        self.by_frame_index = {frame_indices[frame]: detections[index] for frame, index in pairs}
        self._latencies_ms = [
            (message_times[index].log_time_ns - frame_times[frame].log_time_ns) / 1e6
            for frame, index in pairs
        ]
        self.warnings = []
        if matches.uses_log_time:
            self.warnings.append(
                f"Header stamps are zero or repeated, so {topic} was matched by log time."
            )
        if unmatched_count := len(detections) - len(pairs):
            self.warnings.append(
                f"Skipped {unmatched_count} of {len(detections)} messages on {topic} that match no "
                f"frame on {recording.topic}."
            )
        all_detections = self.by_frame_index.values()
        self.class_names = sorted({str(n) for item in all_detections for n in item.class_names})

    def compute_timing_metrics(self) -> dict[str, float]:
        p50_ms, p99_ms = np.percentile(self._latencies_ms, (50, 99)).tolist()
        drop_rate = 1 - len(self.by_frame_index) / self._frame_count
        return {"drop rate": drop_rate, "latency p50 ms": p50_ms, "latency p99 ms": p99_ms}

    def convert_to_labels(self, size_wh: Size) -> FrameLabels:
        width, height = size_wh
        boxes = {
            format_frame_name(index): [
                Box(name, (x1 / width, y1 / height, x2 / width, y2 / height))
                for name, _, (x1, y1, x2, y2), _ in detections.rows()
            ]
            for index, detections in self.by_frame_index.items()
        }
        return FrameLabels(self.class_names, boxes, first_frame=0)


def evaluate_recording(
    pipeline: Pipeline,
    recording: Recording,
    *,
    labels_path: Path | None,
    first_frame: int | None,
    truth_topic: str | None,
    recorded_topic: str | None,
    rename: Mapping[str, str],
    merge_dynamic_classes: bool,
) -> DetectionMetrics:
    """Score the labelled frames. A frame that the recorded node dropped has no detections."""
    if labels_path and truth_topic:
        raise InputError("Give --labels or --truth-topic, not both.")
    recorded = (
        TopicDetections(recording, recorded_topic, is_ground_truth=False)
        if recorded_topic
        else None
    )
    labels, warnings = None, []
    if labels_path:
        labels = _load_labels(labels_path, recording, first_frame)
        if labels.skipped:
            warnings.append(f"Skipped {len(labels.skipped)}, such as {labels.skipped[0]}.")
    elif truth_topic:
        truth = TopicDetections(recording, truth_topic, is_ground_truth=True)
        labels = truth.convert_to_labels(get_size_wh(_read_first_frame(recording).image))
        warnings += truth.warnings
    if labels:
        metrics = _score_frames(
            pipeline, recording, labels, recorded, rename, merge_dynamic_classes
        )
    else:
        metrics = compute_detection_metrics([], [], pipeline.settings.confidence)
    if recorded:
        metrics.extra |= recorded.compute_timing_metrics()
        warnings += recorded.warnings
    metrics.warnings = warnings
    return metrics


def _load_labels(path: Path, recording: Recording, first_frame: int | None) -> FrameLabels:
    """Read the labels, and decide which number they give to the recording's first frame."""
    frame = _read_first_frame(recording)
    labels = read_frame_labels(path, get_size_wh(frame.image))
    if first_frame is not None:
        labels.first_frame = first_frame
    elif labels.first_frame is None and frame.file_name is None:
        labels.first_frame = labels.infer_first_frame(
            lambda: sum(1 for _ in recording.read_frames())
        )
    return labels


def _score_frames(
    pipeline: Pipeline,
    recording: Recording,
    labels: FrameLabels,
    recorded: TopicDetections | None,
    rename: Mapping[str, str],
    merge_dynamic_classes: bool,
) -> DetectionMetrics:
    classes, moving = pipeline.card.classes, pipeline.card.moving
    if recorded:  # the node may have run another model
        classes = list(dict.fromkeys([*recorded.class_names, *classes]))
        moving = [name for name in classes if name in moving or is_known_dynamic_class(name)]
    new_names = {label: rename_label(label, rename) for label in labels.names}
    label_names = list(filter(None, new_names.values()))
    class_map = ClassMap(label_names, classes, moving, merge=merge_dynamic_classes)
    box_pipeline = create_low_threshold_pipeline(pipeline)
    pairs = []
    for frame in _iterate_readable_frames(recording):
        boxes = labels.pop_boxes(frame)
        if recorded:
            detections = recorded.by_frame_index.get(frame.index, Detections())
        elif pipeline.settings.interval > 1:  # only then do boxes depend on earlier frames
            detections = box_pipeline.process(frame.image, frame.stamp_ns, copy=False).detections
        elif boxes is not None:
            detections = box_pipeline.process(frame.image, copy=False).detections
        if boxes is not None:
            renamed_boxes = (box._replace(label=new_names[box.label]) for box in boxes)
            truth = class_map.convert_labels(renamed_boxes, get_size_wh(frame.image))
            pairs.append((truth, class_map.convert_detections(detections)))
    if labels.boxes:
        raise InputError(
            f"{len(labels.boxes)} labelled frames, such as '{next(iter(labels.boxes))}', are not "
            f"readable frames of {recording.path}. Name each label after its image file, or end "
            "its name with the frame number, counted from 0 or from --first-frame."
        )
    confidence = 0 if recorded else pipeline.settings.confidence
    metrics = compute_detection_metrics(pairs, class_map.classes, confidence)
    metrics.unscored = class_map.unmatched
    return metrics


def _iterate_readable_frames(recording: Recording) -> Iterator[Frame]:
    return (frame for frame in recording.read_frames() if isinstance(frame, Frame))


def _read_first_frame(recording: Recording) -> Frame:
    for frame in _iterate_readable_frames(recording):
        return frame
    raise InputError(f"{recording.path} has no readable frame.")
