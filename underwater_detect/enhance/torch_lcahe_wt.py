"""LCAHE-WT with the Haar wavelet on batches of tensors, without host synchronization.

The gains and the Haar weights come from the host implementation's own functions. CLAHE follows
OpenCV's definition: its tile padding, its redistribution of clipped counts and its interpolation.
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from underwater_detect.core.types import Size
from underwater_detect.enhance.lcahe_wt import CLAHE_TILES, Enhancement, compute_color_gains
from underwater_detect.enhance.wavelet import BandGains, compute_haar_weights

LEVEL_COUNT = 256
LUMINANCE_WEIGHTS_BGR = (0.114, 0.587, 0.299)  # ITU-R BT.601, as in cv2.COLOR_BGR2GRAY


class TorchEnhancer:
    """Enhances images of one size. `config.runs_on_device` must be true."""

    def __init__(self, config: Enhancement, size_wh: Size, device: torch.device) -> None:
        self._config = config
        self._clahe = TorchClahe(config.clip_limit, size_wh, device) if config.clip_limit else None
        self._luminance_weights = torch.tensor(LUMINANCE_WEIGHTS_BGR, device=device)[:, None, None]
        _, self._is_green, self._is_red = torch.eye(3, device=device)[:, None]

    def __call__(self, images: Tensor) -> Tensor:
        """Map B×3×H×W float32 BGR images to the same, in whole gray levels from 0 to 255."""
        if self._config.mode == "none":
            return images
        images = self._correct_haar(images)
        if self._clahe is None:
            return images
        luminance = (images * self._luminance_weights).sum(1).round_()
        change = self._clahe(luminance) - luminance
        return (images + change[:, None]).clamp_(0, 255)

    def _correct_haar(self, images: Tensor) -> Tensor:
        config, (height, width) = self._config, images.shape[2:]
        channel_sums = _sum_pixels(images)
        green_hl, red_overall = compute_color_gains(channel_sums.split(1, 1), config)
        gains = BandGains(
            config.wavelet,
            config.contrast,
            hl=1 + (green_hl - 1) * self._is_green,
            overall=1 + (red_overall - 1) * self._is_red,
        )
        if height % 2 or width % 2:
            images = functional.pad(images, (0, width % 2, 0, height % 2), mode="replicate")
            channel_sums = _sum_pixels(images)
        # B×3×H/2×2×W/2×2, and everything else broadcasts to that.
        blocks = images.unflatten(3, (-1, 2)).unflatten(2, (-1, 2))
        pixel_weight, own_weight, other_weight, mean_weight, sums = (
            values[:, :, None, None, None, None]
            for values in (*compute_haar_weights(gains), channel_sums)
        )
        column_means = blocks.mean(3, keepdim=True)
        offsets = mean_weight * sums / (images.shape[2] * images.shape[3])
        offsets = torch.addcmul(offsets, own_weight, column_means)
        offsets = torch.addcmul(offsets, other_weight, column_means.flip(5))
        corrected = torch.addcmul(offsets, pixel_weight, blocks).round_().clamp_(0, 255)
        return corrected.reshape(images.shape)[:, :, :height, :width]


def _sum_pixels(images: Tensor) -> Tensor:
    """Reduce B×3×H×W to B×3. Summing the rows first spreads the work over the whole GPU."""
    return images.sum(3).sum(2)


class TorchClahe:
    """Equals `cv2.CLAHE` on images of one size, to within one gray level."""

    def __init__(self, clip_limit: float, size_wh: Size, device: torch.device) -> None:
        # If either side needs padding, OpenCV pads both, by a whole tile count if one divides.
        needs_padding = any(side % count for side, count in zip(size_wh, CLAHE_TILES, strict=True))
        tile_indices, coordinates = [], []
        for side, tile_count in zip(size_wh, CLAHE_TILES, strict=True):
            padded_side = side + tile_count - side % tile_count if needs_padding else side
            reflected = [
                cv2.borderInterpolate(index, side, cv2.BORDER_REFLECT_101)
                for index in range(side, padded_side)
            ]
            indices = torch.tensor([*range(side), *reflected], device=device)
            tile_indices.append(indices.view(tile_count, -1))
            coordinates.append(torch.arange(side, device=device) * (2 / padded_side) - 1)
        columns, rows = tile_indices
        # Tiles × pixels of a tile: indices into the flattened image.
        pixel_indices = rows[:, None, :, None] * size_wh[0] + columns[None, :, None, :]
        self._pixel_indices = pixel_indices.flatten(2).flatten(0, 1)
        self._tile_area = self._pixel_indices.shape[1]
        self._max_count = max(int(clip_limit * self._tile_area / LEVEL_COUNT), 1)
        self._ones = torch.ones(1, dtype=torch.int32, device=device)
        self._residual_counts = torch.tensor(RESIDUAL_COUNTS, device=device)
        # The lookup tables form a levels × tile rows × tile columns volume for `grid_sample`.
        x, y = torch.meshgrid(coordinates, indexing="xy")
        self._grid_at_zero = torch.stack([x, y, torch.full_like(x, 1 / LEVEL_COUNT - 1)], -1)
        self._grid_per_level = torch.tensor([0, 0, 2 / LEVEL_COUNT], device=device)

    def __call__(self, luminance: Tensor) -> Tensor:
        """Map B×H×W float32 whole gray levels to the same."""
        levels = luminance.flatten(1)[:, self._pixel_indices].long()
        histograms = self._ones.new_zeros((*levels.shape[:2], LEVEL_COUNT))
        histograms.scatter_add_(2, levels, self._ones.expand(levels.shape))
        histograms.clamp_(max=self._max_count)
        excess = self._tile_area - histograms.sum(2)
        redistributed = (
            self._residual_counts[excess % LEVEL_COUNT] + (excess // LEVEL_COUNT)[..., None]
        )
        cumulative_counts = (histograms + redistributed).cumsum(2, dtype=torch.float32)
        lookup_tables = cumulative_counts.mul_(255 / self._tile_area).round_()
        volume = lookup_tables.transpose(1, 2).unflatten(2, CLAHE_TILES[::-1])
        grid = torch.addcmul(self._grid_at_zero, luminance[..., None], self._grid_per_level)
        equalized = functional.grid_sample(
            volume[:, None], grid[:, None], padding_mode="border", align_corners=False
        )
        return equalized[:, 0, 0].round_()


def _build_residual_counts() -> NDArray[np.int32]:
    """Return how OpenCV spreads each count below LEVEL_COUNT over the levels, one row each."""
    counts = np.zeros((LEVEL_COUNT, LEVEL_COUNT), np.int32)
    for residual in range(1, LEVEL_COUNT):
        counts[residual, :: LEVEL_COUNT // residual][:residual] = 1
    return counts


RESIDUAL_COUNTS = _build_residual_counts()
