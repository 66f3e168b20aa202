"""reefnet: boxes and a dynamic-object mask in one pass, designed for low CPU latency.

The backbone is the first four stages of MobileNetV4-Conv-Small (Qin et al., arXiv 2404.10518).
The rest is plain convolutions and ReLU, which fuse and quantize well. Boxes are regressed
directly, because YOLOv8's 64 distance bins per anchor would cost more than the rest of the head.
There is no global pooling, so that a network trained on crops generalizes to whole frames.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from underwater_detect.networks.base import (
    Network,
    Predictions,
    cast_to_float32,
    decode_boxes,
    flatten_feature_maps,
    make_anchor_grid,
)
from underwater_detect.networks.hidden_layers import HiddenLayer, build_hidden_layer

BACKBONE_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
BACKBONE_CHANNELS = (64, 96, 128)
FINE_CHANNELS = 48  # at stride 8
COARSE_CHANNELS = 64  # at strides 16 and 32
MASK_CHANNELS = 32
CLASS_PRIOR_BIAS = -5.5  # nearly every anchor is background
MAX_LOG_DISTANCE = 4.0


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 1, relu: bool = True
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True) if relu else nn.Identity(),
    )


def build_head_tower(channels: int) -> nn.Sequential:
    return nn.Sequential(
        build_conv_block(channels, channels, 3), build_conv_block(channels, channels, 3)
    )


def upsample_2x(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


def normalize_images(images: Tensor) -> Tensor:
    """Standardize values of 0 to 1 with ImageNet's mean and standard deviation."""
    return (images - 0.45) * (1 / 0.226)


def initialize_output_layers(sides: nn.ModuleList, classes: nn.ModuleList, mask: nn.Conv2d) -> None:
    """Start with small boxes, low class scores and an empty mask."""
    for layers, bias in ((sides, 0.7), (classes, CLASS_PRIOR_BIAS), ([mask], -2.0)):
        for layer in layers:
            nn.init.normal_(layer.get_parameter("weight"), std=0.01)
            nn.init.constant_(layer.get_parameter("bias"), bias)


def decode_predictions(
    levels: Sequence[Tensor], sides: nn.ModuleList, classes: nn.ModuleList, mask_logits: Tensor
) -> Predictions:
    """Apply the output layers to one feature map per stride. `mask_logits` is B×1×H/4×W/4."""
    anchors_xy, strides = make_anchor_grid(levels)
    log_distances = flatten_feature_maps(
        [head(level) for head, level in zip(sides, levels, strict=True)]
    )
    logits = flatten_feature_maps(
        [head(level) for head, level in zip(classes, levels, strict=True)]
    )
    xyxy = decode_boxes(anchors_xy, strides, log_distances.clamp(max=MAX_LOG_DISTANCE).exp())
    mask_logits = cast_to_float32(mask_logits[:, 0])
    return Predictions(xyxy, logits, anchors_xy, strides, mask_logits=mask_logits, features=levels)


class ReefNet(Network):
    def __init__(
        self, class_count: int, pretrained: bool = False, hidden_channels: Sequence[int] = ()
    ) -> None:
        """With `pretrained`, timm downloads the backbone's weights."""
        super().__init__()
        mobilenet = timm.create_model(BACKBONE_NAME, pretrained=pretrained)
        blocks = mobilenet.get_submodule("blocks")
        first, second, third, fourth = list(blocks.children())[:4]
        stem = (mobilenet.get_submodule(name) for name in ("conv_stem", "bn1"))
        self.backbone = nn.ModuleList([nn.Sequential(*stem, first, second), third, fourth])
        widths = (FINE_CHANNELS, COARSE_CHANNELS, COARSE_CHANNELS)
        self.lateral = nn.ModuleList(map(build_conv_block, BACKBONE_CHANNELS, widths))
        self.narrow = build_conv_block(COARSE_CHANNELS, FINE_CHANNELS)
        self.towers = nn.ModuleList(map(build_head_tower, widths))
        self.sides = nn.ModuleList(nn.Conv2d(width, 4, 1) for width in widths)
        self.classes = nn.ModuleList(nn.Conv2d(width, class_count, 1) for width in widths)
        self.mask_context = build_conv_block(COARSE_CHANNELS, MASK_CHANNELS, 3, relu=False)
        self.mask_detail = build_conv_block(FINE_CHANNELS, MASK_CHANNELS, relu=False)
        self.mask = nn.Conv2d(MASK_CHANNELS, 4, 1)
        initialize_output_layers(self.sides, self.classes, self.mask)
        for layer, count in zip(self.get_hidden_layers(), hidden_channels, strict=False):
            layer.select_channels(torch.arange(count))

    def forward(self, images: Tensor) -> Predictions:
        features, lateral = normalize_images(images), []
        for stage, project in zip(self.backbone, self.lateral, strict=True):
            features = stage(features)
            lateral.append(project(features))
        p32 = self.towers[2](lateral[2])
        p16 = self.towers[1](lateral[1] + upsample_2x(p32))
        p8 = self.towers[0](lateral[0] + upsample_2x(self.narrow(p16)))
        mask = self.mask(
            functional.relu(self.mask_detail(p8) + upsample_2x(self.mask_context(p16)))
        )
        return decode_predictions(
            (p8, p16, p32), self.sides, self.classes, functional.pixel_shuffle(mask, 2)
        )

    def get_backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.backbone.parameters())

    def get_stem(self) -> nn.Module:
        return nn.ModuleList(list(self.backbone[0].children())[:-1])

    def get_first_stage_convs(self) -> list[nn.Conv2d]:
        """Return the convolutions down to stride 8: a sequential chain with a ReLU after each."""
        return [layer for layer in self.backbone[0].modules() if isinstance(layer, nn.Conv2d)]

    def get_hidden_layers(self) -> list[HiddenLayer]:
        stages: Any = self.backbone
        stem, stem_norm, first, second = stages[0]
        chain = [nn.Sequential(stem, stem_norm), *first, *second]
        towers: Any = self.towers
        return [
            *(build_hidden_layer([block], consumer) for block, consumer in pairwise(chain)),
            *(
                build_hidden_layer([block.pw_exp, block.dw_mid], block.pw_proj)
                for block in (*stages[1], *stages[2])
            ),
            *(build_hidden_layer([tower[0]], tower[1]) for tower in towers),
        ]

    def get_pyramid_layers(self) -> list[nn.Module]:
        return list(self.lateral)

    def get_class_layers(self) -> list[nn.Module]:
        return list(self.classes)
