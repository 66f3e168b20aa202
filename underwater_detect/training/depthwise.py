"""A faster backward pass for depth-wise convolutions on the CPU.

For strided or 5×5 depth-wise layers, oneDNN's gradients fall back on reference code that takes
most of a training step. Both gradients are themselves forward convolutions, which are fast.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _DepthwiseConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        batch_size, channels, height, width = x.shape
        stride, kernel_size = ctx.stride, weight.shape[-1]
        dilated_gradient = gradient
        if stride > 1:
            dilated_gradient = torch.zeros_like(x)
            dilated_gradient[..., ::stride, ::stride] = gradient
        input_gradient = functional.conv2d(
            dilated_gradient, weight.flip(2, 3), None, 1, kernel_size // 2, 1, channels
        )
        # Every channel of every image becomes a group, whose kernel is its output gradient.
        groups = x.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
        kernels = gradient.reshape(-1, 1, *gradient.shape[2:])
        per_image_gradients = functional.conv2d(
            groups, kernels, None, 1, kernel_size // 2, stride, batch_size * channels
        )
        weight_gradient = (
            per_image_gradients[..., :kernel_size, :kernel_size]
            .reshape(batch_size, *weight.shape)
            .sum(0)
        )
        return (
            input_gradient,
            torch.empty_like(weight).copy_(weight_gradient),
            None,
        )  # in the weight's layout


class FastDepthwise(nn.Module):
    """Replaces a depth-wise `nn.Conv2d`, and shares its weight."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.stride = conv.weight, conv.stride[0]

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = _DepthwiseConvolution.apply(x, self.weight.to(x.dtype), self.stride)  # type: ignore[no-untyped-call]
        return result


def use_fast_depthwise(network: nn.Module) -> None:
    for name, layer in list(network.named_modules()):
        is_depthwise = isinstance(layer, nn.Conv2d) and layer.groups > 1
        if is_depthwise and (layer.stride[0] > 1 or layer.kernel_size[0] > 3):
            network.set_submodule(name, FastDepthwise(layer))
