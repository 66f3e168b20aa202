"""The interface of every network, and the anchor and box decoding that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from underwater_detect.networks.hidden_layers import HiddenLayer

STRIDES = (8, 16, 32)
MASK_STRIDE = 4


class Predictions(NamedTuple):
    """B images, A anchors, C classes. Lengths are in input pixels."""

    xyxy: Tensor  # B×A×4
    logits: Tensor  # B×A×C
    anchors_xy: Tensor  # A×2
    strides: Tensor  # A×1
    side_bins: Tensor | None = None  # B×A×4×bins: YOLOv8's logits for each side's distance
    mask_logits: Tensor | None = None  # B×H/4×W/4
    features: Sequence[Tensor] = ()  # what the output layers read: one B×C×h×w map per stride


class Network(nn.Module):
    """Maps B×3×H×W images (RGB, 0 to 1; H and W multiples of 32) to `Predictions`."""

    def get_backbone_parameters(self) -> list[nn.Parameter]:
        raise NotImplementedError

    def get_stem(self) -> nn.Module:
        """Return the layers down to stride 4: few weights, but the largest feature maps."""
        raise NotImplementedError

    def get_hidden_layers(self) -> list[HiddenLayer]:
        """Return the layers that `Architecture.hidden_channels` sizes, in its order."""
        return []

    def get_pyramid_layers(self) -> list[nn.Module]:
        """Return the layers whose outputs feed the detection head, one per stride."""
        raise NotImplementedError

    def get_class_layers(self) -> list[nn.Module]:
        """Return the class output convolutions: one channel per class, one layer per stride."""
        raise NotImplementedError


def freeze_batch_norms(network: nn.Module) -> None:
    """Make batch norms use their running statistics. Their weights and biases still train."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()


def convert_to_network_input(images_bgr: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Convert B×H×W×3 uint8 BGR to B×3×H×W RGB from 0 to 1, in channels-last layout."""
    return images_bgr.to(dtype).permute(0, 3, 1, 2).flip(1) * (1 / 255)


def cast_to_float32(x: Tensor) -> Tensor:
    """Cast only if needed: a no-op cast would be exported, and NNCF fails on it."""
    return x if x.dtype == torch.float32 else x.float()


def flatten_feature_maps(feature_maps: Sequence[Tensor]) -> Tensor:
    """Concatenate one B×C×h×w feature map per stride into a B×A×C float32 tensor."""
    return cast_to_float32(
        torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in feature_maps], 1)
    )


def make_anchor_grid(feature_maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return anchor centers (A×2) and strides (A×1) in pixels, in `flatten_feature_maps` order."""
    centers, strides = [], []
    for level, stride in zip(feature_maps, STRIDES, strict=True):
        rows, columns = (
            torch.arange(length, device=level.device, dtype=torch.float32)
            for length in level.shape[2:]
        )
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        centers.append((torch.stack([x, y], -1).flatten(0, 1) + 0.5) * stride)
        strides.append(torch.full_like(centers[-1][:, :1], stride))
    return torch.cat(centers), torch.cat(strides)


def decode_boxes(anchors_xy: Tensor, strides: Tensor, sides_ltrb: Tensor) -> Tensor:
    """Convert B×A×4 anchor-to-side distances, in strides, to xyxy boxes in pixels."""
    signed_strides = torch.cat([-strides, -strides, strides, strides], 1)
    return torch.cat([anchors_xy, anchors_xy], 1) + sides_ltrb * signed_strides
