"""Recovery after pruning: distilling the unpruned features (Romero et al., arXiv 1412.6550).

Pruning keeps the widths of the features that the output layers read, so they need no adapter.
"""

import torch
from torch import Tensor

from underwater_detect.networks.base import (
    Network,
    Predictions,
    flatten_feature_maps,
    freeze_batch_norms,
)
from underwater_detect.training.losses.detection_loss import Targets
from underwater_detect.training.losses.distillation import Teacher

FEATURE_GAIN, OUTPUT_GAIN = 200.0, 5.0
OBJECT_WEIGHT = 20  # of an anchor with score 1, against the background's


class FeatureTeacher(Teacher):
    """The starting model of a run that prunes it."""

    def prepare_student(self, student: Network) -> None:
        freeze_batch_norms(student)

    def compute_losses(
        self, student: Predictions, teacher: Predictions, targets: Targets
    ) -> dict[str, Tensor]:
        anchor_weights = 1 + OBJECT_WEIGHT * teacher.logits.amax(-1, keepdim=True).sigmoid()
        anchor_counts = [level[0, 0].numel() for level in teacher.features]
        errors = []
        for actual_map, expected_map, weights in zip(
            student.features, teacher.features, anchor_weights.split(anchor_counts, 1), strict=True
        ):
            actual, expected = (flatten_feature_maps([x]) for x in (actual_map, expected_map))
            power = (weights * expected.square()).mean().clamp(min=1e-12)
            errors.append((weights * (actual - expected).square()).mean() / power)
        output_losses = super().compute_losses(student, teacher, targets)
        losses = {name: OUTPUT_GAIN * loss for name, loss in output_losses.items()}
        return losses | {"teacher feature": FEATURE_GAIN * torch.stack(errors).mean()}
