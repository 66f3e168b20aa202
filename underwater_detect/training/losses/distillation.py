"""Dense distillation (Hinton et al., arXiv 1503.02531) from a teacher with the same anchors."""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from underwater_detect.inference.backends.torch_backend import fold_batch_norms
from underwater_detect.networks.base import Network, Predictions, convert_to_network_input
from underwater_detect.training.data.replay import Replay
from underwater_detect.training.losses.detection_loss import Targets

GAINS = {"class": 1.0, "box": 4.0, "mask": 3.0}
MIN_TEACHER_SCORE = 0.05  # an anchor with a lower score has no meaningful box


class Teacher:
    """A frozen network whose classes are matched to the student's."""

    def __init__(
        self, network: Network, class_ids: dict[int, int], device: torch.device, compiled: bool
    ) -> None:
        """`class_ids` maps each student class that the teacher has to the teacher's index."""
        self._dtype = torch.float16 if device.type == "cuda" else torch.float32
        network = copy.deepcopy(network).eval()
        fold_batch_norms(network)
        network.requires_grad_(False).to(device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._network = torch.compile(network, dynamic=False) if compiled else network
        self.student_ids = torch.tensor(list(class_ids), device=device)
        self._teacher_ids = torch.tensor(list(class_ids.values()), device=device)

    def load_replay(self, class_count: int) -> Replay | None:
        """Return images to add to each batch, for a student with `class_count` classes."""
        return None

    def prepare_student(self, student: Network) -> None:
        """Called once, before the first step."""

    def regularize_student(self, student: Network, lr_fraction: float) -> None:
        """Called after each optimizer step."""

    @torch.no_grad()
    def predict(self, images_bgr: Tensor) -> Predictions:
        """Predict on B×H×W×3 uint8 images. `logits` has only the classes of the student."""
        predictions: Predictions = self._network(convert_to_network_input(images_bgr, self._dtype))
        return predictions._replace(logits=predictions.logits[..., self._teacher_ids])

    def compute_losses(
        self, student: Predictions, teacher: Predictions, targets: Targets
    ) -> dict[str, Tensor]:
        """Compare every anchor and pixel, which also covers what `targets` leave unlabelled."""
        return self._compare_outputs(student, teacher, class_weights=1.0, mask_weights=1.0)

    def _compare_outputs(
        self,
        student: Predictions,
        teacher: Predictions,
        class_weights: Tensor | float,
        mask_weights: Tensor | float,
    ) -> dict[str, Tensor]:
        """The weights broadcast to the teacher's `logits` and `mask_logits`."""
        scores = teacher.logits.sigmoid()
        box_weights = functional.threshold((scores * class_weights).amax(-1), MIN_TEACHER_SCORE, 0)
        normalizer = box_weights.sum().clamp(min=1)
        class_errors = functional.binary_cross_entropy_with_logits(
            student.logits[..., self.student_ids], scores, reduction="none"
        )
        box_errors = compute_giou_loss(student.xyxy, teacher.xyxy)
        losses = {
            "class": (class_errors * class_weights).sum() / normalizer,
            "box": (box_errors * box_weights).sum() / normalizer,
        }
        if student.mask_logits is not None and teacher.mask_logits is not None:
            mask_errors = functional.binary_cross_entropy_with_logits(
                student.mask_logits, teacher.mask_logits.sigmoid(), reduction="none"
            )
            losses["mask"] = (mask_errors * mask_weights).mean()
        return {f"teacher {name}": GAINS[name] * loss for name, loss in losses.items()}


def compute_giou_loss(predicted_xyxy: Tensor, target_xyxy: Tensor) -> Tensor:
    """Return 1 − GIoU (arXiv 1902.09630) for each pair of boxes; the last axis has size 4."""
    (low, high), (target_low, target_high) = predicted_xyxy.chunk(2, -1), target_xyxy.chunk(2, -1)

    def compute_area(size_wh: Tensor) -> Tensor:
        return size_wh[..., 0] * size_wh[..., 1]

    intersection = compute_area((high.minimum(target_high) - low.maximum(target_low)).clamp(min=0))
    union = compute_area(high - low) + compute_area(target_high - target_low) - intersection + 1e-6
    enclosing = compute_area(high.maximum(target_high) - low.minimum(target_low)) + 1e-6
    loss: Tensor = 2 - intersection / union - union / enclosing
    return loss
