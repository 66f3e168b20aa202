"""Scoring a model on each source's held-out images, through the inference pipeline."""

from collections.abc import Sequence

import numpy as np

from underwater_detect.datasets.sample import Sample
from underwater_detect.datasets.source import Source
from underwater_detect.evaluation.image_evaluation import evaluate_images
from underwater_detect.inference.detector import Detector
from underwater_detect.pipeline.pipeline import Pipeline

VALIDATION_METRICS = ("mAP50", "mAP50-95", "mask IoU")


def get_validation_samples(source: Source, classes: Sequence[str]) -> list[Sample]:
    """Return the held-out samples of `source`, or none if it labels none of `classes`."""
    return source.get_split(source.get_evaluation_split()) if source.get_class_ids(classes) else []


def validate_detector(detector: Detector, sources: Sequence[Source]) -> dict[str, float]:
    """Return scores by source and class, and `score`, their mean weighted by image count."""
    pipeline = Pipeline(detector=detector)
    named_scores: dict[str, float] = {}
    source_means, image_counts = [], []
    for source in sources:
        samples = get_validation_samples(source, detector.metadata.classes)
        if not samples:
            continue
        scores = evaluate_images(pipeline, source, samples)
        overall = {
            name: value
            for name, value in scores.compute_overall_metrics().items()
            if name in VALIDATION_METRICS
        }
        by_class = {f"{name} AP50": row["AP50"] for name, row in scores.per_class.items()}
        named_scores |= {
            f"{source.name} {name}": value for name, value in (overall | by_class).items()
        }
        if overall:
            source_means.append(np.mean(list(overall.values())))
            image_counts.append(len(samples))
    return (
        named_scores | {"score": float(np.average(source_means, weights=image_counts))}
        if source_means
        else {}
    )
