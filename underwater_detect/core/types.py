"""The data types that the stages exchange, and box geometry."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

# OpenCV's stubs return `MatLike` for any input, so NDArray[np.uint8] would need a cast per call.
Image = NDArray[Any]  # uint8; H×W×3 in BGR order, or H×W
Size = tuple[int, int]  # width, height
FloatT = TypeVar("FloatT", bound="np.floating[Any]")

NO_TRACK_ID = -1
MASK_UNKNOWN = 255  # in a label mask, where 0 is static and 1 is dynamic
ASPECT_RATIO_TOLERANCE = 0.02  # relative; allows for rounding in a resize


def get_size_wh(image: NDArray[Any]) -> Size:
    return image.shape[1], image.shape[0]


def has_same_aspect_ratio(first: Size, second: Size) -> bool:
    """Return whether the aspect ratios agree to within ASPECT_RATIO_TOLERANCE."""
    return abs(first[0] / first[1] * second[1] / second[0] - 1) <= ASPECT_RATIO_TOLERANCE


@dataclass(frozen=True)
class Frame:
    """One image of a recording, with its timestamp and identifiers."""

    image: Image
    stamp_ns: int
    index: int
    name: str  # the file's stem, or the six-digit frame number
    frame_id: str = "camera"
    file_name: str | None = None  # None unless the frame was read from an image file
    original_stamp_ns: int | None = None  # a bag message's header stamp, even if it is unusable

    @property
    def header_stamp_ns(self) -> int:
        """The stamp for output message headers, which must equal the input's."""
        return self.stamp_ns if self.original_stamp_ns is None else self.original_stamp_ns


@dataclass(frozen=True)
class Detections:
    """N boxes as parallel arrays, by descending score. `xyxy` is N×4, in pixels."""

    xyxy: NDArray[np.float32] = field(default_factory=lambda: np.empty((0, 4), np.float32))
    scores: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    class_names: NDArray[np.str_] = field(default_factory=lambda: np.empty(0, np.str_))
    moving: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, np.bool_))
    track_ids: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, indices: NDArray[Any] | slice) -> Detections:
        return Detections(**{name: column[indices] for name, column in vars(self).items()})

    def rows(self) -> Iterator[tuple[str, float, list[float], int]]:
        """Yield each box's class name, score, xyxy and track id, as built-in types."""
        columns = self.class_names, self.scores, self.xyxy, self.track_ids
        return zip(*(column.tolist() for column in columns), strict=True)


def compute_box_areas(xyxy: NDArray[FloatT]) -> NDArray[FloatT]:
    """Return the N areas of N×4 boxes."""
    areas: NDArray[FloatT] = (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
    return areas


def compute_box_intersections(
    first_xyxy: NDArray[np.floating[Any]], second_xyxy: NDArray[np.floating[Any]]
) -> NDArray[np.floating[Any]]:
    """Return the N×M areas of intersection of N×4 and M×4 boxes."""
    first, second = first_xyxy.T[:, :, None], second_xyxy.T[:, None, :]
    width = np.minimum(first[2], second[2]) - np.maximum(first[0], second[0])
    height = np.minimum(first[3], second[3]) - np.maximum(first[1], second[1])
    areas: NDArray[np.floating[Any]] = np.maximum(width, 0) * np.maximum(height, 0)
    return areas


def compute_box_iou(
    first_xyxy: NDArray[np.floating[Any]], second_xyxy: NDArray[np.floating[Any]]
) -> NDArray[np.floating[Any]]:
    """Return the N×M intersection over union of N×4 and M×4 boxes."""
    intersection = compute_box_intersections(first_xyxy, second_xyxy)
    union = compute_box_areas(first_xyxy)[:, None] + compute_box_areas(second_xyxy) - intersection
    iou: NDArray[np.floating[Any]] = intersection / (union + 1e-9)
    return iou
