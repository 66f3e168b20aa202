"""The static scene's displacement in the image, which the camera's motion causes."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Size, get_size_wh
from underwater_detect.tracking.optical_flow import (
    FLOW_MIN_SIDE,
    OpticalFlow,
    get_pixel_grid,
    warp_layer,
)

GRID_LONG_SIDE = 40  # cells; a finer flow field is subsampled
MIN_BACKGROUND_RATIO = 0.15  # of the cells; wrong flow matches about a tenth by chance
MIN_FIT_CELLS, MAX_FIT_CELLS = 20, 60
RANSAC_THRESHOLD = 0.3  # cells
NEIGHBORHOOD_SIZE = (7, 7)  # cells over which parallax is averaged
PRIOR_WEIGHT = 0.03  # of the affine fit, against a neighborhood of background cells
COARSE_WINDOW = (7, 7)  # pixels, for the high-pass filter and for matching
MAX_COARSE_ERROR, COARSE_NOISE_LEVEL = 0.42, 0.1


@dataclass(frozen=True, eq=False, slots=True)
class CameraMotion:
    """From an earlier frame to the current one. Points are complex: x + yj, in pixels."""

    backward: NDArray[np.complex64]  # h×w cells, each to its position in the earlier frame
    size_wh: Size  # of the image that the cells cover
    duration_s: float

    def get_displacement(self, point: complex) -> complex:
        """Return how far the static scene at `point` of the earlier frame has moved."""
        return -self._get_backward(point - self._get_backward(point))

    def extrapolate_velocity(self, point: complex, age_s: float) -> complex:
        """Return the scene's velocity at `point` `age_s` later, or 0 if that is too late."""
        return -self._get_backward(point) / self.duration_s if age_s < 2 * self.duration_s else 0j

    def _get_backward(self, point: complex) -> complex:
        row_count, column_count = self.backward.shape
        row = min(max(int(point.imag * row_count / self.size_wh[1]), 0), row_count - 1)
        column = min(max(int(point.real * column_count / self.size_wh[0]), 0), column_count - 1)
        return complex(self.backward.item(row, column))


def measure_coarse_flow(
    previous: NDArray[np.float32], current: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return the backward flow between two small gray images, and where it is reliable.

    Their low frequencies give it several times the range of flow on high-pass images.
    """
    if min(current.shape) < FLOW_MIN_SIDE:
        return np.zeros((*current.shape, 2), np.float32), np.zeros(current.shape, np.bool_)
    flow = OpticalFlow(previous.astype(np.uint8), current.astype(np.uint8)).backward
    detail = current - cv2.blur(current, COARSE_WINDOW)
    predicted = warp_layer(previous - cv2.blur(previous, COARSE_WINDOW), flow)
    margins = MAX_COARSE_ERROR * (abs(detail) + abs(predicted)) - abs(detail - predicted)
    return flow, cv2.blur(margins, COARSE_WINDOW) > COARSE_NOISE_LEVEL


def estimate_camera_motion(
    backward_flow: NDArray[np.float32],
    is_reliable: NDArray[np.bool_],
    dynamic_xyxy: NDArray[np.float32],
    size_wh: Size,
    duration_s: float,
) -> CameraMotion | None:
    """Interpolate h×w×2 `backward_flow`, in its own pixels, from where it is reliable and static.

    `dynamic_xyxy` and the result are in pixels of `size_wh`. The result is an affine fit plus the
    local mean of its residual, which is parallax. It is None without enough texture.
    """
    stride = max(max(is_reliable.shape) // GRID_LONG_SIDE, 1)
    cells = np.s_[stride // 2 :: stride, stride // 2 :: stride]
    cell_size = stride * np.divide(size_wh, get_size_wh(backward_flow), dtype=np.float32)
    backward_flow, is_background = backward_flow[cells] / stride, is_reliable[cells].copy()
    for x1, y1, x2, y2 in (dynamic_xyxy / np.tile(cell_size, 2)).astype(int).tolist():
        is_background[y1 : y2 + 1, x1 : x2 + 1] = False
    indices = np.flatnonzero(is_background)
    if len(indices) < max(MIN_FIT_CELLS, MIN_BACKGROUND_RATIO * is_background.size):
        return None
    indices = indices[:: len(indices) // MAX_FIT_CELLS + 1]
    grid = get_pixel_grid(get_size_wh(backward_flow))
    points = grid.reshape(-1, 2)[indices]
    origins = points + backward_flow.reshape(-1, 2)[indices]
    matrix, _ = cv2.estimateAffine2D(
        points, origins, ransacReprojThreshold=RANSAC_THRESHOLD, maxIters=30, refineIters=2
    )
    if matrix is None:
        return None
    affine_flow: NDArray[Any] = cv2.transform(grid, matrix - np.eye(2, 3))
    residuals = np.where(is_background[..., None], backward_flow - affine_flow, np.float32(0))
    weights: NDArray[Any] = cv2.blur(is_background.astype(np.float32), NEIGHBORHOOD_SIZE)
    flow = affine_flow + cv2.blur(residuals, NEIGHBORHOOD_SIZE) / (
        weights[..., None] + PRIOR_WEIGHT
    )
    flow = cv2.transform(flow, np.diag(cell_size))
    return CameraMotion(flow.view(np.complex64)[..., 0], size_wh, duration_s)
