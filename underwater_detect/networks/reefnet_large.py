"""reefnet-large: a DINOv2 ViT-S backbone with a convolutional detail branch and reefnet's head.

The ViT (Oquab et al., arXiv 2304.07193) supplies semantics at stride 16. The first two stages of
ResNet-18 supply detail at strides 4 and 8, for small objects and mask edges. The anchors equal
reefnet's, so distillation needs no matching step. Deviations: the patch kernel is resampled from
14 to 16 pixels, and position embeddings are interpolated bilinearly, which ONNX can express.
"""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from underwater_detect.networks.base import Network, Predictions
from underwater_detect.networks.reefnet import (
    build_conv_block,
    build_head_tower,
    decode_predictions,
    initialize_output_layers,
    normalize_images,
    upsample_2x,
)

VIT_NAME = "vit_small_patch14_reg4_dinov2.lvd142m"
RESNET_NAME = "resnet18.a1_in1k"
FEATURE_BLOCK_INDICES = (5, 8, 11)
VIT_CHANNELS = 384
PATCH_SIZE = 16
POSITION_GRID_SIZE = 37
HEAD_CHANNELS = 128
MASK_CHANNELS = 32


class ReefNetLarge(Network):
    def __init__(self, class_count: int, pretrained: bool = False) -> None:
        """With `pretrained`, timm downloads the weights of both backbones."""
        super().__init__()
        self.vit: Any = timm.create_model(
            VIT_NAME,
            pretrained=pretrained,
            patch_size=PATCH_SIZE,
            img_size=PATCH_SIZE * POSITION_GRID_SIZE,
            drop_path_rate=0.1,
        )
        resnet: Any = timm.create_model(RESNET_NAME, pretrained=pretrained)
        self.detail4 = nn.Sequential(
            resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool, resnet.layer1
        )
        self.detail8 = resnet.layer2
        self.project = build_conv_block(
            len(FEATURE_BLOCK_INDICES) * VIT_CHANNELS, 2 * HEAD_CHANNELS
        )
        self.lateral = nn.ModuleList(
            build_conv_block(channels, HEAD_CHANNELS)
            for channels in (128, *[2 * HEAD_CHANNELS] * 2)
        )
        self.upsample = build_conv_block(2 * HEAD_CHANNELS, 4 * HEAD_CHANNELS, relu=False)
        self.towers = nn.ModuleList(build_head_tower(HEAD_CHANNELS) for _ in range(3))
        self.fine_tower = build_head_tower(HEAD_CHANNELS)
        self.sides = nn.ModuleList(nn.Conv2d(HEAD_CHANNELS, 4, 1) for _ in range(3))
        self.classes = nn.ModuleList(nn.Conv2d(HEAD_CHANNELS, class_count, 1) for _ in range(3))
        self.mask_context = build_conv_block(HEAD_CHANNELS, MASK_CHANNELS, 3)
        self.mask_detail = build_conv_block(64, MASK_CHANNELS)
        self.mask_fuse = build_conv_block(MASK_CHANNELS, MASK_CHANNELS, 3)
        self.mask = nn.Conv2d(MASK_CHANNELS, 1, 1)
        initialize_output_layers(self.sides, self.classes, self.mask)

    def extract_vit_features(self, images: Tensor) -> Tensor:
        """Return the patch tokens of FEATURE_BLOCK_INDICES as one B×C×H/16×W/16 tensor."""
        patches = self.vit.patch_embed.proj(images)
        batch_size, _, height, width = patches.shape
        positions = self.vit.pos_embed.unflatten(1, (POSITION_GRID_SIZE, -1)).permute(0, 3, 1, 2)
        patches = patches + functional.interpolate(positions, (height, width), mode="bilinear")
        prefix = torch.cat([self.vit.cls_token, self.vit.reg_token], 1).expand(batch_size, -1, -1)
        tokens = torch.cat([prefix, patches.flatten(2).transpose(1, 2)], 1)
        outputs = []
        for index, block in enumerate(self.vit.blocks):
            tokens = block(tokens)
            if index in FEATURE_BLOCK_INDICES:
                outputs.append(self.vit.norm(tokens[:, self.vit.num_prefix_tokens :]))
        return torch.cat(outputs, 2).reshape(batch_size, height, width, -1).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Predictions:
        images = normalize_images(images)
        detail4 = self.detail4(images)
        detail8 = self.detail8(detail4)
        semantic = self.project(self.extract_vit_features(images))
        p32 = self.towers[2](self.lateral[2](functional.avg_pool2d(semantic, 2)))
        p16 = self.towers[1](self.lateral[1](semantic) + upsample_2x(p32))
        upsampled = functional.pixel_shuffle(self.upsample(semantic), 2)
        fused = self.towers[0](self.lateral[0](detail8) + upsampled + upsample_2x(p16))
        p8 = fused + self.fine_tower(fused)
        mask = self.mask(
            self.mask_fuse(self.mask_detail(detail4) + upsample_2x(self.mask_context(p8)))
        )
        return decode_predictions((p8, p16, p32), self.sides, self.classes, mask)

    def get_backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.vit.parameters())

    def get_stem(self) -> nn.Module:
        return nn.ModuleList([self.detail4])

    def get_pyramid_layers(self) -> list[nn.Module]:
        return list(self.towers)

    def get_class_layers(self) -> list[nn.Module]:
        return list(self.classes)
