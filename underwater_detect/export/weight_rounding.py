"""Weight rounding that minimizes each layer's output error (GPTQ, arXiv 2210.17323).

A layer's inputs are strongly correlated, so the weights that are not yet rounded can compensate
for the rounding error of the others.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from underwater_detect.networks.forward_hooks import run_with_input_hooks

DAMPING = 0.01  # fraction of the Hessian's mean diagonal that is added to it
MAX_PATCH_COUNT = 512  # per image and layer
MAX_FAN_IN = 1200  # the cost is quadratic in the fan-in, and large kernels lose the least accuracy


@torch.no_grad()
def round_kernels(module: nn.Module, inputs: Iterable[Tensor], max_level: int) -> None:
    """Round kernels in place to multiples of max(|weight|) / `max_level`, per output channel."""
    hessians: dict[nn.Conv2d, Tensor] = {}

    def accumulate_hessian(layer: nn.Conv2d, arguments: tuple[Tensor]) -> None:
        patches = _extract_patches(layer, arguments[0])
        hessians[layer] = patches @ patches.mT + hessians.get(layer, 0)

    layers = [
        layer
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Conv2d)
        and "dfl" not in name  # YOLO's distance bins have a fixed kernel
        and layer.weight[0].numel() <= MAX_FAN_IN
    ]
    run_with_input_hooks(module, layers, inputs, accumulate_hessian)
    for layer, hessian in hessians.items():
        kernels = layer.weight.reshape(layer.groups, -1, hessian.shape[1]).double()
        layer.weight.copy_(
            _round_with_error_feedback(kernels, hessian.double(), max_level).reshape_as(
                layer.weight
            )
        )


def _extract_patches(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """Return a subsample of the layer's input patches, as groups × fan-in × patches."""
    assert not isinstance(layer.padding, str)
    stride = max(round((features[0, 0].numel() / MAX_PATCH_COUNT) ** 0.5), 1)
    patches = functional.unfold(features, layer.kernel_size, layer.dilation, layer.padding, stride)
    return patches.reshape(layer.groups, -1, patches.shape[2])


def _round_with_error_feedback(kernels: Tensor, hessian: Tensor, max_level: int) -> Tensor:
    """`kernels` is groups × outputs × fan-in, and `hessian` is groups × fan-in × fan-in."""
    diagonal = hessian.diagonal(dim1=1, dim2=2)
    diagonal += DAMPING * diagonal.mean(1, keepdim=True) + 1e-9
    error_weights = torch.linalg.cholesky(
        torch.cholesky_inverse(torch.linalg.cholesky(hessian)), upper=True
    )
    error_weights = error_weights / error_weights.diagonal(dim1=1, dim2=2)[..., None]
    scale = kernels.abs().amax(2, keepdim=True).clamp(min=1e-12) / max_level
    levels = kernels / scale
    # Pin the largest weight, so that the scale can be recovered from the rounded kernel.
    pinned = torch.where(levels.abs() > max_level - 1e-6, levels.round(), torch.nan)
    for column in range(levels.shape[2]):
        exact, pinned_level = levels[..., column], pinned[..., column]
        nearest = torch.where(
            pinned_level.isnan(), exact.round().clamp(-max_level, max_level), pinned_level
        )
        levels[..., column:] -= (exact - nearest)[..., None] * error_weights[
            :, None, column, column:
        ]
    rounded: Tensor = levels.round() * scale
    return rounded
