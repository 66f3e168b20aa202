"""Write models/replay.webp, which stands in for reefnet's training data during fine-tuning.

Noise is optimized until the model detects objects at random target boxes and its batch norm
inputs have their training statistics (Chawla et al., "Data-free Knowledge Distillation for Object
Detection", WACV 2021).
"""

import argparse
import copy
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from underwater_detect.core.types import MASK_UNKNOWN, Image
from underwater_detect.networks.base import Network
from underwater_detect.training.initial_weights import load_trained_network
from underwater_detect.training.losses.detection_loss import DetectionLoss, Targets

IMAGE_SIZE = 192
GRID_SIZE = 10  # images per row and column
BATCH_SIZE = 20
SMOOTHNESS_GAIN = 30
STEP_COUNT = 80
LEARNING_RATE = 0.05
STATISTICS_GAIN = 40
BOX_SIZE_RANGE = (16, 80)  # pixels
PYRAMID_STRIDES = (1, 4, 16)  # an image is a sum of levels, so that coarse structure forms early


def synthesize_images(
    network: Network, class_count: int, image_count: int, device: torch.device
) -> list[Image]:
    """Return `image_count` square uint8 BGR images, in the network's input space."""
    network = copy.deepcopy(network).eval().requires_grad_(False)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    generator = torch.Generator().manual_seed(0)
    images: list[Image] = []
    while len(images) < image_count:
        targets = _draw_targets(min(BATCH_SIZE, image_count - len(images)), class_count, generator)
        images.extend(
            _invert_network(network, Targets(*(t.to(device) for t in targets)), generator)
        )
    return images


def _draw_targets(image_count: int, class_count: int, generator: torch.Generator) -> Targets:
    """Draw one box of a random class and size in each quadrant of each image."""
    quadrants = torch.tensor([[1, 1], [1, 3], [3, 1], [3, 3]]) * IMAGE_SIZE / 4
    centers = quadrants + 8 * torch.randn(image_count, 4, 2, generator=generator)
    log_sizes = torch.empty(image_count, 4, 1).uniform_(
        *np.log(BOX_SIZE_RANGE), generator=generator
    )
    sizes = (log_sizes + 0.2 * torch.randn(image_count, 4, 2, generator=generator)).exp()
    xyxy = torch.cat([centers - sizes / 2, centers + sizes / 2], 2).clamp(0, IMAGE_SIZE)
    return Targets(
        xyxy=xyxy,
        class_ids=torch.randint(class_count, (image_count, 4), generator=generator),
        crowd=torch.zeros(image_count, 4, dtype=torch.bool),
        known=torch.ones(image_count, class_count, dtype=torch.bool),
        mask=torch.full((image_count, IMAGE_SIZE, IMAGE_SIZE), MASK_UNKNOWN, dtype=torch.uint8),
    )


def _invert_network(network: Network, targets: Targets, generator: torch.Generator) -> Image:
    """Optimize one batch of images for `targets`, and return it as B×H×W×3 uint8 BGR."""
    device, (image_count, class_count) = targets.known.device, targets.known.shape
    levels = [
        (0.03 * torch.randn(image_count, 3, *[IMAGE_SIZE // stride] * 2, generator=generator))
        .to(device)
        .requires_grad_()
        for stride in PYRAMID_STRIDES
    ]
    optimizer = torch.optim.Adam(levels, LEARNING_RATE, betas=(0.5, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEP_COUNT)
    detection_loss = DetectionLoss("ciou", [False] * class_count).to(device)
    distances: list[Tensor] = []

    def record_distance(layer: Any, inputs: tuple[Tensor]) -> None:
        mean = inputs[0].mean((0, 2, 3))
        deviation = (inputs[0].square().mean((0, 2, 3)) - mean.square()).clamp(min=1e-6).sqrt()
        expected = (layer.running_var + layer.eps).sqrt()
        errors = torch.stack([mean - layer.running_mean, deviation - expected]) / expected
        distances.append(functional.smooth_l1_loss(errors, torch.zeros_like(errors)))

    def compose_images() -> Tensor:
        upsampled = [functional.interpolate(level, IMAGE_SIZE, mode="bilinear") for level in levels]
        return (2 * torch.stack(upsampled).sum(0)).sigmoid()

    batch_norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(record_distance) for layer in batch_norms]
    for _ in range(STEP_COUNT):
        distances.clear()
        # A random shift keeps the images from being adversarial noise that only fits one alignment.
        x, y = torch.randint(-4, 5, (2,), generator=generator).tolist()
        shifted = (
            compose_images().roll((y, x), (2, 3)).contiguous(memory_format=torch.channels_last)
        )
        shifted_targets = targets._replace(xyxy=targets.xyxy + targets.xyxy.new_tensor([x, y] * 2))
        losses = detection_loss(network(shifted), shifted_targets)
        variation = sum(shifted.diff(dim=axis).abs().mean() for axis in (2, 3))
        optimizer.zero_grad()
        statistics_loss = STATISTICS_GAIN * torch.stack(distances).mean()
        (losses["class"] + losses["box"] + statistics_loss + SMOOTHNESS_GAIN * variation).backward()
        optimizer.step()
        schedule.step()
    for hook in hooks:
        hook.remove()
    images_bgr = compose_images().detach().flip(1).permute(0, 2, 3, 1)
    return (255 * images_bgr).round().byte().contiguous().cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="reefnet")
    parser.add_argument("--output", default="models/replay.webp")
    arguments = parser.parse_args()
    network, metadata = load_trained_network(arguments.model)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    images = synthesize_images(network, len(metadata.classes), GRID_SIZE**2, device)
    rows = [cv2.hconcat(images[index::GRID_SIZE]) for index in range(GRID_SIZE)]
    cv2.imwrite(arguments.output, cv2.vconcat(rows), [cv2.IMWRITE_WEBP_QUALITY, 80])


if __name__ == "__main__":
    main()
