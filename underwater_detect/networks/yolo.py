"""YOLOv8n with the switches that make AGW-YOLOv8, PConv-YOLOv8 and their ablation rows.

The layers are ultralytics' own and keep their names, so `yolov8n.pt` loads wherever a layer is
unchanged. Attention modules are stored separately, in `gates`, for the same reason.
"""

from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Bottleneck
from ultralytics.nn.tasks import DetectionModel, yaml_model_load
from ultralytics.utils.torch_utils import initialize_weights

from underwater_detect.networks.architecture import Architecture
from underwater_detect.networks.attention import build_attention
from underwater_detect.networks.base import (
    Network,
    Predictions,
    decode_boxes,
    flatten_feature_maps,
    make_anchor_grid,
)
from underwater_detect.networks.convolutions import GSConv, PConv

# Layer indices in ultralytics' yolov8.yaml.
BACKBONE_STAGE_INDICES = (2, 4, 6, 8)
BACKBONE_END_INDEX = 9
NECK_C2F_INDICES = (12, 15, 18, 21)
NECK_STRIDED_INDICES = (16, 19)


class Yolo(Network):
    def __init__(self, class_count: int, architecture: Architecture) -> None:
        super().__init__()
        self.model: Any = DetectionModel(
            yaml_model_load("yolov8n.yaml") | {"nc": class_count}, verbose=False
        ).model
        del self.model[-1].dfl  # constant, so it is replaced by the `bins` buffer
        self.bins: Tensor
        self.register_buffer("bins", torch.arange(16.0), persistent=False)
        self.input_indices = [layer.f for layer in self.model]
        if architecture.gsconv:
            for index in NECK_STRIDED_INDICES:
                original = self.model[index].conv
                self.model[index] = GSConv(original.in_channels, original.out_channels, 3, 2)
        if architecture.pconv:
            for block in [m for m in self.model.modules() if isinstance(m, Bottleneck)]:
                channels = block.cv1.conv.in_channels
                block.cv1, block.cv2 = PConv(channels), PConv(channels)  # type: ignore[assignment]
        attention_by_index = {
            **dict.fromkeys(BACKBONE_STAGE_INDICES, architecture.stage_attention),
            BACKBONE_END_INDEX: architecture.backbone_attention,
            **dict.fromkeys(NECK_C2F_INDICES, architecture.neck_attention),
        }
        self.gates = nn.ModuleList(
            build_attention(attention_by_index[index], layer.cv2.conv.out_channels)
            if index in attention_by_index
            else nn.Identity()
            for index, layer in enumerate(self.model[:-1])
        )
        initialize_weights(self)  # ultralytics' batch-norm constants, for the new layers too

    def forward(self, images: Tensor) -> Predictions:
        outputs: list[Tensor] = []
        x = images
        for layer, source, gate in zip(self.model, self.input_indices, self.gates, strict=False):
            x = gate(layer(x if source == -1 else [outputs[index] for index in source]))
            outputs.append(x)
        head, levels = self.model[-1], [outputs[index] for index in self.input_indices[-1]]
        bins, logits = (
            flatten_feature_maps(
                [branch(level) for branch, level in zip(branches, levels, strict=True)]
            )
            for branches in (head.cv2, head.cv3)
        )
        bins = bins.reshape(bins.shape[0], -1, 4, len(self.bins))
        anchors_xy, strides = make_anchor_grid(levels)
        xyxy = decode_boxes(anchors_xy, strides, (bins.softmax(-1) * self.bins).sum(-1))
        return Predictions(xyxy, logits, anchors_xy, strides, side_bins=bins)

    def get_backbone_parameters(self) -> list[nn.Parameter]:
        return list(self.model[: BACKBONE_END_INDEX + 1].parameters())

    def get_stem(self) -> nn.Module:
        return nn.ModuleList(self.model[:2])

    def get_pyramid_layers(self) -> list[nn.Module]:
        return [self.gates[index] for index in self.input_indices[-1]]

    def get_class_layers(self) -> list[nn.Module]:
        return [branch[-1] for branch in self.model[-1].cv3]
