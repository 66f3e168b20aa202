"""GSConv and PConv, the lightweight convolutions of AGW-YOLOv8 and PConv-YOLOv8."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv


class GSConv(nn.Module):
    """Li et al., arXiv 2206.02424: half the outputs dense, half depth-wise, then interleaved."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int) -> None:
        super().__init__()
        half_channels = out_channels // 2
        self.dense = Conv(in_channels, half_channels, kernel_size, stride)
        self.depthwise = Conv(half_channels, half_channels, 5, g=half_channels)

    def forward(self, x: Tensor) -> Tensor:
        dense = self.dense(x)
        return torch.stack([dense, self.depthwise(dense)], 2).flatten(1, 2)


class PConv(nn.Module):
    """Chen et al., arXiv 2303.03667: a 3×3 convolution on a quarter of the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.split_sizes = [channels // 4, channels - channels // 4]
        self.partial = nn.Conv2d(self.split_sizes[0], self.split_sizes[0], 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        convolved, identity = torch.split(x, self.split_sizes, 1)
        return torch.cat([self.partial(convolved), identity], 1)
