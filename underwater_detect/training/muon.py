"""Muon (Jordan et al., 2024), with the update scaled as in Liu et al., arXiv 2502.16982.

It has the update rule and the state of `torch.optim.Muon`. That class orthogonalizes one matrix
at a time, always in bfloat16, which is slow on a GPU and on a CPU without bfloat16 instructions.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
MOMENTUM = 0.95
ADAMW_UPDATE_RMS = 0.2


class BatchedMuon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        """`groups` hold 2-D parameters. Matrix products are computed in `dtype`."""
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if parameters:
                self._update_parameters(parameters, group["lr"], group["weight_decay"])

    def _update_parameters(self, parameters: list[Any], lr: float, weight_decay: float) -> None:
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in parameters]
        momenta = [self.state[parameter]["momentum_buffer"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        updates = torch._foreach_lerp(gradients, momenta, MOMENTUM)  # Nesterov momentum
        torch._foreach_mul_(parameters, 1 - lr * weight_decay)

        indices_by_shape = defaultdict(list)
        for index, parameter in enumerate(parameters):
            indices_by_shape[parameter.shape].append(index)
        for shape, indices in indices_by_shape.items():
            stacked = torch.stack([updates[index] for index in indices])
            orthogonal = orthogonalize_matrices(stacked.to(self._dtype)).float().contiguous()
            step_size = lr * ADAMW_UPDATE_RMS * math.sqrt(max(shape))
            torch._foreach_add_(
                [parameters[index] for index in indices], orthogonal.unbind(), alpha=-step_size
            )


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of B×M×N `matrices` close to 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = torch.bmm(matrices, matrices.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=a)
    return matrices
