"""The IoU family of box losses.

CIoU: arXiv 1911.08287. EIoU: arXiv 2101.08158. SIoU: arXiv 2205.12740, with θ = 4.
WIoU v1 to v3: arXiv 2301.10051. MPDIoU: arXiv 2307.07662.
"""

import math

import torch
from torch import Tensor, nn

from underwater_detect.core.types import Size
from underwater_detect.networks.architecture import BoxLossName

EPSILON = 1e-7
WIOU_ALPHA, WIOU_DELTA = 1.9, 3.0


class BoxLoss(nn.Module):
    """One loss per pair of N×4 boxes. Boxes (xyxy) and `image_wh` are in pixels."""

    def __init__(self, name: BoxLossName) -> None:
        super().__init__()
        self.name = name
        self.momentum = 0.0  # of `mean_loss`; the trainer sets it from the run's length
        self.mean_loss: Tensor  # WIoU's running mean of 1 − IoU
        self.register_buffer("mean_loss", torch.tensor(1.0))

    def forward(self, predicted: Tensor, target: Tensor, image_wh: Size) -> Tensor:
        (low, high), (target_low, target_high) = predicted.chunk(2, 1), target.chunk(2, 1)
        size, target_size = high - low, target_high - target_low
        intersection = (high.minimum(target_high) - low.maximum(target_low)).clamp(min=0).prod(1)
        iou_loss = 1 - intersection / (size.prod(1) + target_size.prod(1) - intersection + EPSILON)
        offset = (low + high - target_low - target_high) / 2
        enclosing = high.maximum(target_high) - low.minimum(target_low)
        distance, diagonal = offset.square().sum(1), enclosing.square().sum(1) + EPSILON
        match self.name:
            case "ciou":
                return (
                    iou_loss
                    + distance / diagonal
                    + _compute_aspect_cost(size, target_size, iou_loss)
                )
            case "eiou":
                side_costs = (size - target_size).square() / (enclosing.square() + EPSILON)
                return iou_loss + distance / diagonal + side_costs.sum(1)
            case "siou":
                return iou_loss + _compute_siou_cost(size, target_size, offset, enclosing)
            case "mpdiou":
                corner_distances = (predicted - target).square().sum(1)
                return iou_loss + corner_distances / (image_wh[0] ** 2 + image_wh[1] ** 2)
            case _:
                return (
                    self._compute_focusing_gain(iou_loss.detach())
                    * (distance / diagonal.detach()).exp()
                    * iou_loss
                )

    def _compute_focusing_gain(self, iou_loss: Tensor) -> Tensor | float:
        if self.name == "wiou-v1":
            return 1.0
        if self.training and len(iou_loss):
            self.mean_loss.lerp_(iou_loss.mean(), self.momentum)
        outlier_degree = iou_loss.clamp(min=0) / self.mean_loss.clamp(min=EPSILON)
        if self.name == "wiou-v2":
            return outlier_degree.sqrt()
        return outlier_degree / (WIOU_DELTA * torch.pow(WIOU_ALPHA, outlier_degree - WIOU_DELTA))


def _compute_aspect_cost(size: Tensor, target_size: Tensor, iou_loss: Tensor) -> Tensor:
    angle, target_angle = (torch.atan(s[:, 0] / (s[:, 1] + EPSILON)) for s in (size, target_size))
    mismatch = 4 / math.pi**2 * (angle - target_angle).square()
    return mismatch * (mismatch / (mismatch + iou_loss + EPSILON)).detach()


def _compute_siou_cost(
    size: Tensor, target_size: Tensor, offset: Tensor, enclosing: Tensor
) -> Tensor:
    # The paper's angle cost is sin 2α; this form of it has a gradient at α = 0 and α = 90°.
    angle = 2 * offset.prod(1).abs() / (offset.square().sum(1) + EPSILON)
    distance = 1 - torch.exp((angle[:, None] - 2) * (offset / (enclosing + EPSILON)).square())
    shape = 1 - torch.exp(-(size - target_size).abs() / (size.maximum(target_size) + EPSILON))
    return (distance + shape.pow(4)).sum(1) / 2
