"""Detection and mask metrics. Average precision is COCO's, computed by faster-coco-eval."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from underwater_detect.core.types import Image, compute_box_areas, compute_box_iou

MATCH_IOU = 0.5
BACKGROUND_ID = -1  # the last row and column of the confusion matrix
OVERALL_METRIC_COLUMNS = {
    "precision": "precision",
    "recall": "recall",
    "mAP50": "AP50",
    "mAP50-95": "AP50-95",
}


class GroundTruth(NamedTuple):
    """The labels of one image."""

    xyxy: NDArray[np.floating[Any]]  # N×4, in the same pixels as the predictions
    class_ids: NDArray[np.int64]
    crowd: NDArray[np.int64]  # COCO's iscrowd: 0 or 1


class PredictedBoxes(NamedTuple):
    """The predictions for one image."""

    xyxy: NDArray[np.floating[Any]]  # M×4, in pixels
    class_ids: NDArray[np.int64]
    scores: NDArray[np.floating[Any]]


@dataclass
class MaskAccumulator:
    """Pixel counts, summed over all images."""

    true_positives: int = 0
    false_negatives: int = 0
    false_positives: int = 0
    true_negatives: int = 0

    def update(self, truth: Image, mask: Image) -> None:
        """Add one image. Both arrays are H×W, and nonzero on dynamic pixels."""
        true_count, predicted_count = int(np.count_nonzero(truth)), int(np.count_nonzero(mask))
        intersection = int(np.count_nonzero((truth > 0) & (mask > 0)))
        self.true_positives += intersection
        self.false_negatives += true_count - intersection
        self.false_positives += predicted_count - intersection
        self.true_negatives += truth.size - true_count - predicted_count + intersection

    def compute_iou(self) -> float:
        union = self.true_positives + self.false_negatives + self.false_positives
        return self.true_positives / max(union, 1)

    def compute_recall(self) -> float:
        return self.true_positives / max(self.true_positives + self.false_negatives, 1)

    def compute_false_positive_rate(self) -> float:
        return self.false_positives / max(self.false_positives + self.true_negatives, 1)


@dataclass
class DetectionMetrics:
    classes: list[str]
    pairs: Sequence[tuple[GroundTruth, PredictedBoxes]]  # one per image
    confidence: float  # the threshold for precision, recall and the confusion matrix
    confusion: NDArray[np.int64]  # true class × predicted class; the last index is background
    best_confidence: float  # the threshold that maximizes the mean F1 of the classes
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)  # classes with labels
    curves: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # 101 precisions, IoU 0.5
    extra: dict[str, float] = field(default_factory=dict)  # mask metrics, drop rate, latency
    unscored: list[str] = field(default_factory=list)  # labels that the model has no class for
    warnings: list[str] = field(default_factory=list)  # about skipped or ambiguous input

    def bootstrap_map50_interval(self, resample_count: int) -> tuple[float, float]:
        """Return the 95% percentile interval of mAP50, resampling images with replacement."""
        generator, map50_values = np.random.default_rng(0), []
        for _ in range(resample_count):
            indices = generator.integers(len(self.pairs), size=len(self.pairs))
            resampled = [self.pairs[index] for index in indices]
            precision = _compute_coco_curves(resampled, len(self.classes), only_iou_50=True)[0][0]
            is_defined = precision >= 0  # a class with no ground truth has −1
            if is_defined.any():
                map50_values.append(precision[is_defined].mean())
        low, high = np.percentile(map50_values or [0], (2.5, 97.5)).tolist()
        return low, high

    def compute_overall_metrics(self) -> dict[str, float]:
        rows = list(self.per_class.values())
        means = {
            name: float(np.mean([row[column] for row in rows]))
            for name, column in OVERALL_METRIC_COLUMNS.items()
            if rows
        }
        return means | self.extra

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `scores.json`."""
        return {
            "format_version": 1,
            "pictures": len(self.pairs),
            "confidence": self.confidence,
            "best_confidence": self.best_confidence,
            **self.compute_overall_metrics(),
            "classes": self.per_class,
            "confusion": {"labels": [*self.classes, "background"], "rows": self.confusion.tolist()},
        }


def compute_detection_metrics(
    pairs: Sequence[tuple[GroundTruth, PredictedBoxes]], classes: list[str], confidence: float
) -> DetectionMetrics:
    confusion = np.zeros((len(classes) + 1,) * 2, np.int64)
    for truth, predicted in pairs:
        is_confident = predicted.scores >= confidence
        confident = PredictedBoxes._make(column[is_confident] for column in predicted)
        for true_id, predicted_id in _match_boxes(truth, confident):
            confusion[true_id, predicted_id] += 1
    metrics = DetectionMetrics(
        classes, pairs, confidence=confidence, confusion=confusion, best_confidence=confidence
    )
    if not pairs:
        return metrics
    precision, scores = _compute_coco_curves(pairs, len(classes))
    true_counts, predicted_counts = confusion.sum(1), confusion.sum(0)
    labeled_ids = np.flatnonzero(true_counts[:-1])
    for class_id in labeled_ids:
        true_positives = confusion[class_id, class_id]
        metrics.per_class[classes[class_id]] = {
            "boxes": int(true_counts[class_id]),
            "precision": float(true_positives / max(predicted_counts[class_id], 1)),
            "recall": float(true_positives / true_counts[class_id]),
            "AP50": float(precision[0, :, class_id].mean()),
            "AP50-95": float(precision[:, :, class_id].mean()),
        }
        metrics.curves[classes[class_id]] = precision[0, :, class_id]
    metrics.best_confidence = _find_best_confidence(
        precision[0][:, labeled_ids], scores[0][:, labeled_ids]
    )
    return metrics


def _build_coco_dataset(
    images: Sequence[GroundTruth | PredictedBoxes], class_count: int, last_column_key: str
) -> COCO:
    """`last_column_key` is the COCO key of each tuple's third array: `iscrowd` or `score`."""
    annotations = [
        {
            "image_id": image_id,
            "category_id": class_id,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            "iscrowd": 0,
            last_column_key: last_value,
        }
        for image_id, columns in enumerate(images)
        for (x1, y1, x2, y2), class_id, last_value in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]
    content = {
        "images": [{"id": image_id} for image_id in range(len(images))],
        "categories": [{"id": class_id} for class_id in range(class_count)],
        "annotations": [box | {"id": box_id} for box_id, box in enumerate(annotations, 1)],
    }
    return COCO(content, print_function=lambda *_: None)


def _compute_coco_curves(
    pairs: Sequence[tuple[GroundTruth, PredictedBoxes]], class_count: int, only_iou_50: bool = False
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return precision and score, each of shape IoU thresholds × 101 recalls × classes."""
    evaluator = COCOeval_faster(
        _build_coco_dataset([truth for truth, _ in pairs], class_count, "iscrowd"),
        _build_coco_dataset([predicted for _, predicted in pairs], class_count, "score"),
        "bbox",
        print_function=lambda *_: None,
    )
    params = evaluator.params
    params.areaRng, params.areaRngLbl = params.areaRng[:1], params.areaRngLbl[:1]
    if only_iou_50:
        params.iouThrs = params.iouThrs[:1]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][..., 0, -1], evaluator.eval["scores"][..., 0, -1]


def _match_boxes(truth: GroundTruth, predicted: PredictedBoxes) -> list[tuple[int, int]]:
    """Return (true class, predicted class) for every box. Boxes of the same class match first."""
    iou = compute_box_iou(predicted.xyxy, truth.xyxy)
    is_in_crowd = _find_crowd_matches(truth, predicted)
    is_unmatched = truth.crowd == 0
    pending_rows = list(np.argsort(-predicted.scores))
    matches = []
    for same_class in (True, False):
        if not same_class:  # as in COCO, a crowd absorbs only predictions that matched no object
            pending_rows = [row for row in pending_rows if not is_in_crowd[row]]
        for row in list(pending_rows):
            has_same_class = truth.class_ids == predicted.class_ids[row]
            candidate_iou = np.where(is_unmatched & (has_same_class == same_class), iou[row], 0)
            if candidate_iou.max(initial=0) >= MATCH_IOU:
                column = candidate_iou.argmax()
                matches.append((truth.class_ids[column], predicted.class_ids[row]))
                is_unmatched[column] = False
                pending_rows.remove(row)
    false_positives = [(BACKGROUND_ID, predicted.class_ids[row]) for row in pending_rows]
    false_negatives = [(class_id, BACKGROUND_ID) for class_id in truth.class_ids[is_unmatched]]
    return matches + false_positives + false_negatives


def _find_crowd_matches(truth: GroundTruth, predicted: PredictedBoxes) -> NDArray[np.bool_]:
    """Return, per prediction, whether `MATCH_IOU` of its area lies in a crowd box of its class."""
    top_left = np.maximum(predicted.xyxy[:, None, :2], truth.xyxy[None, :, :2])
    bottom_right = np.minimum(predicted.xyxy[:, None, 2:], truth.xyxy[None, :, 2:])
    intersection = (bottom_right - top_left).clip(0).prod(2)
    min_intersection = MATCH_IOU * compute_box_areas(predicted.xyxy)[:, None]
    is_inside = (intersection > 0) & (intersection >= min_intersection)
    is_same_class_crowd = (truth.crowd > 0) & (predicted.class_ids[:, None] == truth.class_ids)
    return np.asarray((is_inside & is_same_class_crowd).any(1))


def _find_best_confidence(precision: NDArray[np.float64], scores: NDArray[np.float64]) -> float:
    """Return the threshold with the highest mean F1. Both arrays are 101 recalls × classes."""
    recall = np.linspace(0, 1, len(precision))[:, None]
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-9)
    thresholds = np.arange(5, 95) / 100
    recall_indices = [np.count_nonzero(scores >= value, axis=0).clip(1) - 1 for value in thresholds]
    f1_sums = [f1[rows, np.arange(f1.shape[1])].sum() for rows in recall_indices]
    return float(thresholds[np.argmax(f1_sums)])
