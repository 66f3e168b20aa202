"""YOLOv8's training loss, extended to partly labelled images and to a dynamic-object mask."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.utils.loss import DFLoss
from ultralytics.utils.tal import TaskAlignedAssigner, bbox2dist

from underwater_detect.core.types import MASK_UNKNOWN
from underwater_detect.networks.architecture import BoxLossName
from underwater_detect.networks.base import MASK_STRIDE, Predictions
from underwater_detect.training.losses.box_losses import BoxLoss

GAINS = {"box": 7.5, "class": 1.0, "sides": 1.5, "mask": 3.0}


class Targets(NamedTuple):
    """The labels of B images, each padded to N boxes with zero-area boxes."""

    xyxy: Tensor  # B×N×4
    class_ids: Tensor  # B×N
    crowd: Tensor  # B×N: the box is an ignore region for its class
    known: Tensor  # B×C: whether the image's source labels the class
    mask: Tensor  # B×H×W uint8: 0 static, 1 dynamic, or MASK_UNKNOWN


class DetectionLoss(nn.Module):
    def __init__(self, box_loss: BoxLossName, moving: Sequence[bool]) -> None:
        super().__init__()
        self.box = BoxLoss(box_loss)
        self.sides = DFLoss()
        self.assign = TaskAlignedAssigner(topk=10, num_classes=len(moving), alpha=0.5, beta=6.0)
        self.is_static_class: Tensor
        self.register_buffer("is_static_class", ~torch.tensor(moving), persistent=False)

    def forward(self, predicted: Predictions, targets: Targets) -> dict[str, Tensor]:
        """Return the weighted scalar loss terms by name. The total loss is their sum."""
        is_valid_box = (targets.xyxy[..., 2:] > targets.xyxy[..., :2]).all(-1, keepdim=True)
        _, boxes, scores, positive, _ = self.assign(
            predicted.logits.detach().sigmoid(),
            predicted.xyxy.detach(),
            predicted.anchors_xy,
            targets.class_ids[..., None],
            targets.xyxy,
            (is_valid_box & ~targets.crowd[..., None]).float(),
        )
        normalizer = scores.sum().clamp(min=1)
        image_indices, anchor_indices = positive.nonzero(as_tuple=True)
        weights, boxes = (
            scores[image_indices, anchor_indices].sum(1) / normalizer,
            boxes[image_indices, anchor_indices],
        )
        height, width = targets.mask.shape[1:]

        # An unlabelled class has no loss, except where it must be absent: on an object of another
        # class and, for a static class, on dynamic pixels.
        x, y = predicted.anchors_xy.long().T
        is_dynamic_pixel = targets.mask[:, y, x, None] == 1
        labelled = targets.known[:, None] & ~_is_inside_crowd(predicted.anchors_xy, targets)
        known = labelled | positive[..., None] | (is_dynamic_pixel & self.is_static_class)
        errors = functional.binary_cross_entropy_with_logits(
            predicted.logits, scores, reduction="none"
        )
        losses = {
            "box": self.box(predicted.xyxy[image_indices, anchor_indices], boxes, (width, height))
            @ weights,
            "class": torch.where(known, errors, 0).sum() / normalizer,
        }
        if predicted.side_bins is not None:
            sides = (
                bbox2dist(predicted.anchors_xy[anchor_indices], boxes)
                / predicted.strides[anchor_indices]
            )
            bins = predicted.side_bins[image_indices, anchor_indices].flatten(0, 1)
            losses["sides"] = self.sides(bins, sides)[:, 0] @ weights
        if predicted.mask_logits is not None:
            losses["mask"] = compute_mask_loss(predicted.mask_logits, targets.mask)
        return {name: GAINS[name] * loss for name, loss in losses.items()}


def _is_inside_crowd(anchors_xy: Tensor, targets: Targets) -> Tensor:
    """Return B×A×C booleans: whether each anchor is inside a crowd box of each class."""
    image_indices, box_indices = targets.crowd.nonzero(as_tuple=True)
    xyxy = targets.xyxy[image_indices, box_indices, None]
    inside = ((anchors_xy >= xyxy[..., :2]) & (anchors_xy <= xyxy[..., 2:])).all(-1)
    counts = anchors_xy.new_zeros((*targets.known.shape, len(anchors_xy)))
    counts.index_put_(
        (image_indices, targets.class_ids[image_indices, box_indices]),
        inside.float(),
        accumulate=True,
    )
    return counts.transpose(1, 2) > 0


def compute_mask_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """Return cross-entropy plus Dice loss, over the cells that have no MASK_UNKNOWN pixel."""
    cells = functional.avg_pool2d(mask.float(), MASK_STRIDE)
    known = cells < MASK_UNKNOWN / MASK_STRIDE**2  # the mean with one unknown pixel
    target_fractions = torch.where(known, cells, 0)
    errors = functional.binary_cross_entropy_with_logits(logits, target_fractions, reduction="none")
    probabilities = torch.where(known, logits.sigmoid(), 0)
    dice = 1 - (2 * (probabilities * target_fractions).sum() + 1) / (
        probabilities.sum() + target_fractions.sum() + 1
    )
    loss: Tensor = torch.where(known, errors, 0).mean() + dice / 2
    return loss
