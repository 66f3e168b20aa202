"""Fine-tuning without forgetting (Li and Hoiem, arXiv 1606.09282).

The starting model is the teacher wherever the new labels are silent. The user's images rarely show
its classes, so part of each batch is cut from replay images that were synthesized from `reefnet`.
"""

import torch
from torch import Tensor
from torch.nn import functional

from underwater_detect.core.types import MASK_UNKNOWN
from underwater_detect.networks.base import MASK_STRIDE, Network, Predictions, freeze_batch_norms
from underwater_detect.training.data.replay import Replay, load_replay
from underwater_detect.training.losses.detection_loss import Targets
from underwater_detect.training.losses.distillation import Teacher

LOGIT_GAIN = 8.0
DECAY_RATE = 0.004  # per step at the peak learning rate


class RetentionTeacher(Teacher):
    """The starting model, whose outputs are targets only where the labels specify none."""

    def __init__(
        self, network: Network, class_ids: dict[int, int], device: torch.device, compiled: bool
    ) -> None:
        super().__init__(network, class_ids, device, compiled)
        class_parameters = {p for layer in network.get_class_layers() for p in layer.parameters()}
        self._initial_weights = {
            name: parameter.detach().to(device, copy=True)
            for name, parameter in network.named_parameters()
            if parameter not in class_parameters
        }

    def load_replay(self, class_count: int) -> Replay:
        return load_replay(class_count, self.student_ids.tolist())

    def prepare_student(self, student: Network) -> None:
        freeze_batch_norms(student)  # the kept classes depend on their statistics
        self._initial_weights = {  # a pruned layer has no counterpart
            name: weights
            for name, weights in self._initial_weights.items()
            if weights.shape == student.get_parameter(name).shape
        }

    @torch.no_grad()
    def regularize_student(self, student: Network, lr_fraction: float) -> None:
        """Decay the shared weights towards their initial values (L2-SP, arXiv 1802.01483).

        This bounds their drift, whatever the budget.
        """
        parameters = dict(student.named_parameters())
        torch._foreach_lerp_(
            [parameters[name] for name in self._initial_weights],
            list(self._initial_weights.values()),
            DECAY_RATE * lr_fraction,
        )

    def compute_losses(
        self, student: Predictions, teacher: Predictions, targets: Targets
    ) -> dict[str, Tensor]:
        is_outside_boxes = ~_is_inside_any_box(student.anchors_xy, targets.xyxy)
        is_unlabelled = ~targets.known[:, None, self.student_ids] & is_outside_boxes[..., None]
        class_weights = is_unlabelled.float()
        is_mask_unknown = targets.mask[:, ::MASK_STRIDE, ::MASK_STRIDE] == MASK_UNKNOWN
        losses = self._compare_outputs(student, teacher, class_weights, is_mask_unknown.float())
        # Background logits hardly change the cross-entropy, but they are most of the evidence
        # on what the teacher computes.
        errors = functional.mse_loss(
            student.logits[..., self.student_ids], teacher.logits, reduction="none"
        )
        return losses | {"teacher logit": LOGIT_GAIN * (errors * class_weights).mean()}


def _is_inside_any_box(points_xy: Tensor, xyxy: Tensor) -> Tensor:
    """Return B×A booleans for A×2 `points_xy` and B×N×4 `xyxy`."""
    boxes = xyxy[:, :, None]
    is_inside = (points_xy > boxes[..., :2]) & (points_xy < boxes[..., 2:])
    return torch.any(is_inside.all(-1), 1)
