"""The optimizers that a recipe can select, behind one interface."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from underwater_detect.networks.base import Network
from underwater_detect.training.muon import BatchedMuon
from underwater_detect.training.recipe import OptimizerConfig

MIN_MUON_DIMENSION = 27  # excludes depth-wise kernels and output layers, which Muon does not suit


class CombinedOptimizer:
    def __init__(
        self, network: Network, config: OptimizerConfig, matrix_dtype: torch.dtype
    ) -> None:
        """`network` must be channels-last, which makes a kernel a matrix without a copy."""
        backbone = set(network.get_backbone_parameters())
        trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._matrices = {
            parameter: _view_as_matrix(parameter.detach())
            for parameter in trainable
            if config.kind == "muon"
            and parameter.ndim == 4
            and min(_view_as_matrix(parameter).shape) >= MIN_MUON_DIMENSION
        }

        def build_groups(parameters: Sequence[Tensor]) -> list[dict[str, Any]]:
            return [
                {
                    "params": [
                        self._matrices.get(parameter, parameter)  # type: ignore[call-overload]
                        for parameter in parameters
                        if (parameter in backbone, parameter.ndim > 1) == (is_backbone, is_kernel)
                    ],
                    "peak_lr": config.lr * (config.backbone_lr_share if is_backbone else 1),
                    "weight_decay": config.weight_decay if is_kernel else 0.0,
                }
                for is_backbone in (True, False)
                for is_kernel in (True, False)
            ]

        non_muon_groups = build_groups(
            [parameter for parameter in trainable if parameter not in self._matrices]
        )
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.SGD(non_muon_groups, config.lr, config.momentum, nesterov=True)
            if config.kind == "sgd"
            else torch.optim.AdamW(
                non_muon_groups, config.lr, (config.momentum, 0.99), foreach=True
            )
        ]
        if self._matrices:
            matrix_groups = build_groups(list(self._matrices))
            self._optimizers.append(BatchedMuon(matrix_groups, matrix_dtype))

    def step(self, lr_fraction: float) -> None:
        """Update the parameters, at `lr_fraction` of each group's peak learning rate."""
        for parameter, matrix in self._matrices.items():
            matrix.grad = None if parameter.grad is None else _view_as_matrix(parameter.grad)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * lr_fraction
            optimizer.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)


def _view_as_matrix(kernel: Tensor) -> Tensor:
    """Return a channels-last O×I×H×W kernel as an O×HWI view."""
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)
