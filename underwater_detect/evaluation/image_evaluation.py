"""Evaluation of a pipeline on labelled images."""

from collections.abc import Iterable, Sequence

import numpy as np

from underwater_detect.core.errors import InputError
from underwater_detect.core.types import Detections, Size, get_size_wh
from underwater_detect.datasets.class_names import (
    MERGED_DYNAMIC_CLASS,
    find_class_index,
    is_known_dynamic_class,
)
from underwater_detect.datasets.sample import Box, Sample
from underwater_detect.datasets.source import Source
from underwater_detect.evaluation.metrics import (
    DetectionMetrics,
    GroundTruth,
    MaskAccumulator,
    PredictedBoxes,
    compute_detection_metrics,
)
from underwater_detect.pipeline.pipeline import Pipeline

MIN_EVALUATION_SCORE = 0.001  # average precision needs the whole precision-recall curve


class ClassMap:
    """Maps label names and model classes to the class ids in which they are compared.

    A class that the labels do not name is not scored, since its objects may be unlabelled.
    """

    def __init__(
        self, labels: Sequence[str], classes: Sequence[str], moving: Sequence[str], merge: bool
    ) -> None:
        merge = merge or (MERGED_DYNAMIC_CLASS in labels and MERGED_DYNAMIC_CLASS not in classes)
        target_by_class = {
            name: MERGED_DYNAMIC_CLASS if merge and name in moving else name for name in classes
        }
        target_by_label = {
            label: target_by_class[classes[index]]
            for label in labels
            if (index := find_class_index(label, classes)) is not None
        }
        if merge and moving:
            for label in filter(is_known_dynamic_class, labels):
                target_by_label.setdefault(label, MERGED_DYNAMIC_CLASS)
        targets = dict.fromkeys(target_by_class.values())
        self.classes = [name for name in targets if name in target_by_label.values()]
        self.unmatched = [label for label in labels if label not in target_by_label]
        if not self.classes:
            raise InputError(
                f"None of the labels {list(labels)} is among the model's classes {list(classes)}. "
                "Match them with --rename LABEL=CLASS."
            )
        ids = {name: class_id for class_id, name in enumerate(self.classes)}
        self._id_by_label = {label: ids[target] for label, target in target_by_label.items()}
        self._id_by_class = {
            name: ids[target] for name, target in target_by_class.items() if target in ids
        }

    def convert_labels(self, boxes: Iterable[Box], size_wh: Size) -> GroundTruth:
        """Keep the scored boxes, and scale them to the pixels of an image of `size_wh`."""
        scored = [box for box in boxes if box.label in self._id_by_label]
        return GroundTruth(
            xyxy=np.reshape([box.xyxy for box in scored], (-1, 4)) * np.tile(size_wh, 2),
            class_ids=np.array([self._id_by_label[box.label] for box in scored], np.int64),
            crowd=np.array([box.crowd for box in scored], np.int64),
        )

    def convert_detections(self, detections: Detections) -> PredictedBoxes:
        names = detections.class_names
        class_ids = np.array([self._id_by_class.get(name, -1) for name in names], np.int64)
        keep = class_ids >= 0
        return PredictedBoxes(detections.xyxy[keep], class_ids[keep], detections.scores[keep])


def create_low_threshold_pipeline(pipeline: Pipeline) -> Pipeline:
    """Return a pipeline on the same detector that reports boxes down to `MIN_EVALUATION_SCORE`."""
    overrides = {"confidence": MIN_EVALUATION_SCORE}
    return pipeline.with_settings(pipeline.settings.with_overrides(overrides, "evaluate"))


def evaluate_images(
    pipeline: Pipeline,
    source: Source,
    samples: Iterable[Sample],
    merge_dynamic_classes: bool = False,
) -> DetectionMetrics:
    """Score boxes over all confidences, and masks at the pipeline's `confidence`."""
    classes, moving = pipeline.card.classes, pipeline.card.moving
    class_map = ClassMap(source.labels, classes, moving, merge=merge_dynamic_classes)
    box_pipeline = create_low_threshold_pipeline(pipeline)
    pairs, without_margin, with_margin = [], MaskAccumulator(), MaskAccumulator()
    for sample in samples:
        image = sample.read_image()
        size_wh = get_size_wh(image)
        detections = box_pipeline.process(image, copy=False).detections
        truth = class_map.convert_labels(sample.boxes, size_wh)
        pairs.append((truth, class_map.convert_detections(detections)))
        if sample.color_mask_path and moving:
            true_mask = source.load_dynamic_mask(sample, size_wh, classes, moving)
            result = pipeline.process(image, copy=False)
            without_margin.update(true_mask, result.render_mask(margin=0))
            with_margin.update(true_mask, result.render_mask())
    metrics = compute_detection_metrics(pairs, class_map.classes, pipeline.settings.confidence)
    metrics.unscored = class_map.unmatched
    if without_margin != MaskAccumulator():
        metrics.extra = {
            "mask IoU": without_margin.compute_iou(),
            "movers covered": with_margin.compute_recall(),
            "rest covered": with_margin.compute_false_positive_rate(),
        }
    return metrics
