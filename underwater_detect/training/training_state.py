"""The network with all state that training changes, and one optimization step."""

from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from ultralytics.utils.torch_utils import ModelEMA

from underwater_detect.core.errors import StoppedError
from underwater_detect.networks.base import (
    Network,
    Predictions,
    convert_to_network_input,
    freeze_batch_norms,
)
from underwater_detect.training.checkpoint import Weights, interpolate_weights
from underwater_detect.training.depthwise import use_fast_depthwise
from underwater_detect.training.losses.detection_loss import DetectionLoss, Targets
from underwater_detect.training.losses.distillation import Teacher
from underwater_detect.training.optimizers import CombinedOptimizer
from underwater_detect.training.recipe import Recipe

FINAL_LR_FRACTION = 0.01
MAX_GRADIENT_NORM = 10.0
MAX_CONSECUTIVE_SKIPPED_STEPS = 50


class TrainingBatch(NamedTuple):
    images: Tensor  # B×H×W×3 uint8 BGR, on the training device
    targets: Targets
    teacher_predictions: Predictions | None


class TrainingState:
    def __init__(
        self, network: Network, recipe: Recipe, device: torch.device, teacher: Teacher | None = None
    ) -> None:
        self.device = device
        self.network = network.to(device).to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average = ModelEMA(self.network, decay=0.999, tau=2000)
        self._initial_weights: Weights = deepcopy(self.network.state_dict()) if recipe.blend else {}
        if recipe.optimiser.freeze_stem:
            network.get_stem().requires_grad_(False).eval()
        if teacher:
            teacher.prepare_student(network)
        if device.type == "cpu":
            use_fast_depthwise(self.network)
        moving = [name in (recipe.moving or []) for name in recipe.classes]
        self.loss = DetectionLoss(recipe.box_loss, moving).to(device)
        self._recipe, self._teacher, self._use_bf16 = recipe, teacher, has_bf16(device)
        matrix_dtype = torch.bfloat16 if self._use_bf16 else torch.float32
        self.optimizer = CombinedOptimizer(self.network, recipe.optimiser, matrix_dtype)
        self._forward: Any = self.network
        if distributed.is_initialized():
            self._forward = nn.parallel.DistributedDataParallel(self.network)
        if recipe.compile:
            self._forward = torch.compile(self._forward, dynamic=False)
        buffers = [*self.network.buffers(), *self.loss.buffers()]
        self._statistics = [buffer for buffer in buffers if buffer.is_floating_point()]
        self._previous_statistics = [buffer.clone() for buffer in self._statistics]
        self._skipped_step_count = 0

    def prepare_batch(self, images: Tensor, targets: Targets) -> TrainingBatch:
        """Add the teacher's predictions, which an echoed batch then reuses."""
        predictions = self._teacher.predict(images) if self._teacher else None
        return TrainingBatch(images, targets, predictions)

    def train_step(
        self, batch: TrainingBatch, progress: float, total_steps: float
    ) -> dict[str, float]:
        """Train on one batch and return its losses. `progress` runs from 0 to 1."""
        if progress >= 1 - self._recipe.optimiser.freeze_batch_norms:
            freeze_batch_norms(self.network)
        self.loss.box.momentum = 1 - 0.05 ** (1 / total_steps)
        torch._foreach_copy_(self._previous_statistics, self._statistics)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._use_bf16):
            predictions = self._forward(convert_to_network_input(batch.images))
        losses = self.loss(predictions, batch.targets)
        if self._teacher and batch.teacher_predictions:
            losses |= self._teacher.compute_losses(
                predictions, batch.teacher_predictions, batch.targets
            )
        loss_values = torch.stack(list(losses.values()))
        self.network.zero_grad()
        # YOLO's learning rates assume a loss that is summed over the batch.
        (len(batch.images) * loss_values.sum()).backward()
        gradient_norm = nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)

        has_finite_gradients = bool(gradient_norm.isfinite())
        if not (has_finite_gradients and nn.utils.get_total_norm(self._statistics).isfinite()):
            torch._foreach_copy_(self._statistics, self._previous_statistics)
        self._count_skipped_steps(has_finite_gradients)
        values = loss_values.tolist()  # before the optimizer, whose kernels need no waiting for
        if has_finite_gradients:
            lr_fraction = self._get_lr_fraction(progress, total_steps)
            self.optimizer.step(lr_fraction)
            if self._teacher:
                self._teacher.regularize_student(self.network, lr_fraction)
        self.average.update(self.network)
        return dict(zip(losses, values, strict=True))

    def _get_lr_fraction(self, progress: float, total_steps: float) -> float:
        warm_up = self._recipe.optimiser.warm_up
        warm_up_fraction = min((progress + 1 / total_steps) / warm_up, 1) if warm_up else 1
        return warm_up_fraction * (1 - (1 - FINAL_LR_FRACTION) * progress)

    def _count_skipped_steps(self, has_finite_gradients: bool) -> None:
        self._skipped_step_count = 0 if has_finite_gradients else self._skipped_step_count + 1
        if self._skipped_step_count >= MAX_CONSECUTIVE_SKIPPED_STEPS:
            raise StoppedError(
                f"Training diverged: {self._skipped_step_count} consecutive steps had non-finite "
                f"gradients. Start a new run with optimiser.lr below {self._recipe.optimiser.lr}."
            )

    def get_export_network(self) -> Network:
        """Return a copy of the EMA network, blended with the initial weights by `recipe.blend`."""
        network: Network = deepcopy(self.average.ema)
        network.load_state_dict(
            interpolate_weights(network.state_dict(), self._initial_weights, self._recipe.blend)
        )
        return network

    def state_dict(self) -> dict[str, Any]:
        return {
            name: component.state_dict() for name, component in self._get_components().items()
        } | {
            "average_updates": self.average.updates,
            "first": self._initial_weights,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, component in self._get_components().items():
            component.load_state_dict(state[name])
        self.average.updates = state["average_updates"]
        self._initial_weights = state.get("first", {})

    def _get_components(self) -> dict[str, Any]:
        return {
            "network": self.network,
            "average": self.average.ema,
            "loss": self.loss,
            "optimiser": self.optimizer,
        }


def has_bf16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16; emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
