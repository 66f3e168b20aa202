"""Attention gates: SE and P-SE, ECA, and CBAM. Each keeps the shape of its input."""

import math

import torch
from torch import Tensor, nn

from underwater_detect.networks.architecture import Attention

REDUCTION_RATIO = 16


def _build_bottleneck(channels: int, activation: nn.Module) -> nn.Sequential:
    """Return two 1×1 convolutions that reduce `channels` by REDUCTION_RATIO and restore them."""
    hidden_channels = max(channels // REDUCTION_RATIO, 1)
    return nn.Sequential(
        nn.Conv2d(channels, hidden_channels, 1, bias=False),
        activation,
        nn.Conv2d(hidden_channels, channels, 1, bias=False),
    )


class SqueezeExcite(nn.Module):
    """Hu et al., arXiv 1709.01507. With PReLU as its activation it is P-SE."""

    def __init__(self, channels: int, activation: nn.Module) -> None:
        super().__init__()
        self.excite = _build_bottleneck(channels, activation)

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.excite(x.mean((2, 3), keepdim=True)))


class ECA(nn.Module):
    """Wang et al., arXiv 1910.03151: a 1-D convolution along the channel axis."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel_size = int((math.log2(channels) + 1) / 2) | 1
        self.conv = nn.Conv1d(1, 1, kernel_size, padding=kernel_size // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.conv(x.mean((2, 3))[:, None]))[:, 0, :, None, None]


class CBAM(nn.Module):
    """Woo et al., arXiv 1807.06521: channel attention, then spatial attention."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = _build_bottleneck(channels, nn.ReLU())
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        average, maximum = x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
        x = x * torch.sigmoid(self.channel(average) + self.channel(maximum))
        pooled = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
        return x * torch.sigmoid(self.spatial(pooled))


def build_attention(kind: Attention, channels: int) -> nn.Module:
    match kind:
        case "none":
            return nn.Identity()
        case "cbam":
            return CBAM(channels)
        case "eca":
            return ECA(channels)
        case "se":
            return SqueezeExcite(channels, nn.ReLU())
        case "p-se":
            return SqueezeExcite(channels, nn.PReLU())
