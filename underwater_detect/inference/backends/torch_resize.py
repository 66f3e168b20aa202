"""Bilinear resizing on a device, from only the source rows that have a non-zero weight.

From 1080p or 4K to a height of 360, that is a third of the rows.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from underwater_detect.core.types import Size


class RowSelection(NamedTuple):
    source_rows: NDArray[np.int64]  # ascending indices of the rows to upload
    positions: NDArray[np.float64]  # of each output row, as a fractional index into those


def compute_sample_positions(source_length: int, length: int) -> NDArray[np.float64]:
    """Return the source coordinate of each of `length` output pixels, as `cv2.resize` does."""
    positions = (np.arange(length) + 0.5) * (source_length / length) - 0.5
    return positions.clip(0, source_length - 1)


@lru_cache(256)
def select_rows(source_height: int, height: int) -> RowSelection:
    positions = compute_sample_positions(source_height, height)
    upper_rows, lower_rows = np.floor(positions), np.ceil(positions)
    source_rows = np.union1d(upper_rows, lower_rows).astype(np.int64)
    fractions = positions - upper_rows
    return RowSelection(source_rows, np.searchsorted(source_rows, upper_rows) + fractions)


class RowResizer:
    """Equals `cv2.resize` with `INTER_LINEAR` to within one gray level."""

    def __init__(self, source_size_wh: Size, size_wh: Size, device: torch.device) -> None:
        source_width, source_height = source_size_wh
        source_rows, y = select_rows(source_height, size_wh[1])
        x = compute_sample_positions(source_width, size_wh[0])
        normalized_x, normalized_y = (
            torch.tensor((2 * positions + 1) / length - 1, dtype=torch.float32, device=device)
            for positions, length in ((x, source_width), (y, len(source_rows)))
        )
        self._grid = torch.stack(torch.meshgrid(normalized_x, normalized_y, indexing="xy"), -1)

    def __call__(self, rows: Tensor) -> Tensor:
        """Resize B×R×W×C uint8 selected rows to B×C×h×w float32 whole gray levels."""
        resized = functional.grid_sample(
            rows.float().permute(0, 3, 1, 2),
            self._grid.expand(len(rows), -1, -1, -1),
            padding_mode="border",
            align_corners=False,
        )
        return resized.round_()
