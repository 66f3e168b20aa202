"""Pixel boxes with a depth, as boxes in metres."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.rectification import undistort_points
from underwater_detect.core.types import Size, get_size_wh

Boxes = NDArray[np.floating[Any]]  # N×4 xyxy, in pixels whose corners have integer coordinates


class MetricBoxes(NamedTuple):
    """One row per detection. The rows of a detection without a measurement are zero."""

    centers_m: NDArray[np.float64]  # N×3, in the camera's optical tf frame
    sizes_m: NDArray[np.float64]  # N×2: the width and the height at the centre's depth

    @property
    def is_measured(self) -> NDArray[np.bool_]:
        return np.asarray(self.centers_m.any(axis=1))


def compute_edge_rays(camera: CameraCalibration, xyxy: Boxes) -> NDArray[np.float64]:
    """Return N×5×3 rays with z = 1: the centre, then the left, top, right and bottom edges."""
    x1, y1, x2, y2 = xyxy.T
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    pixels = np.array([(x, y), (x1, y), (x, y1), (x2, y), (x, y2)]).transpose(2, 0, 1) - 0.5
    return undistort_points(camera, pixels.reshape(-1, 2)).reshape(-1, 5, 3)


def deproject_rays(
    camera: CameraCalibration, rays: NDArray[np.float64], depths_m: NDArray[np.float64]
) -> MetricBoxes:
    """Scale `compute_edge_rays`' rays by N depths, which are 0 without a measurement."""
    center, left, top, right, bottom = (rays * depths_m[:, None, None]).transpose(1, 0, 2)
    sizes_m = np.column_stack([(right - left)[:, 0], (bottom - top)[:, 1]])
    return MetricBoxes(center @ camera.rectification, sizes_m)


def compute_central_regions(xyxy: Boxes, size_wh: Size, min_side: int) -> list[list[int]]:
    """Return the middle half of each box's sides as integer xyxy, clipped to `size_wh`."""
    centers = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    half_sizes = np.maximum((xyxy[:, 2:] - xyxy[:, :2]) / 4, min_side / 2)
    regions = np.hstack([np.floor(centers - half_sizes), np.ceil(centers + half_sizes)])
    return list(regions.clip(0, size_wh * 2).astype(int).tolist())


def measure_boxes_from_depth(
    camera: CameraCalibration, xyxy: Boxes, depth_m: NDArray[np.floating[Any]]
) -> MetricBoxes:
    """Place each box at the median valid depth of its central region.

    `xyxy` is in `camera`'s pixels. The H×W `depth_m` is registered to its images, at any scale.
    """
    depth_size_wh = get_size_wh(depth_m)
    depth_xyxy = xyxy * np.divide(depth_size_wh * 2, camera.size_wh * 2)
    depths_m = np.zeros(len(xyxy))
    for index, (x1, y1, x2, y2) in enumerate(compute_central_regions(depth_xyxy, depth_size_wh, 1)):
        region = depth_m[y1:y2, x1:x2]
        valid_depths_m = region[np.isfinite(region) & (region > 0)]
        if valid_depths_m.size:
            depths_m[index] = np.median(valid_depths_m)
    return deproject_rays(camera, compute_edge_rays(camera, xyxy), depths_m)
