"""Colors surface points from the nearest views that see them unmasked and unoccluded."""

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.reconstruction.color_correction import ColorCorrection
from underwater_detect.reconstruction.interpolation import fill_unknown_pixels
from underwater_detect.reconstruction.progress import ProgressFactory, iterate_with_progress
from underwater_detect.reconstruction.views import View, compute_median_depth, sample_nearest

CELL_SIZE = 0.15  # of the spatial index, as a fraction of the median depth
DISTANCE_EXPONENT = 6
DEPTH_TOLERANCE = 0.02  # relative
FEATHER_WIDTH = 0.15  # at the image's border and around masks, as a fraction of the short side


class PointIndex:
    """Groups points by grid cell, so that a view visits only those in its frustum."""

    def __init__(self, points: NDArray[np.float32], cell_size: float) -> None:
        cells = ((points - points.min(axis=0)) / cell_size).astype(np.int32)
        keys = np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1)
        self._order = np.argsort(keys, kind="stable").astype(np.int32)
        self._starts = np.flatnonzero(np.diff(keys[self._order], prepend=-1, append=-1))
        self._centers = (
            points.min(axis=0) + (cells[self._order[self._starts[:-1]]] + 0.5) * cell_size
        )
        self._radius = 0.87 * cell_size

    def select_points(self, view: View, max_depth: float) -> NDArray[np.int32]:
        x_row, y_row, z_row = view.projection
        width, height = view.size_wh
        far_plane = np.array([0, 0, 0, max_depth]) - z_row
        planes = np.array([x_row, y_row, width * z_row - x_row, height * z_row - y_row, far_plane])
        planes /= np.linalg.norm(planes[:, :3], axis=1, keepdims=True)
        distances = self._centers @ planes[:, :3].T + planes[:, 3]
        cells = np.flatnonzero((distances > -self._radius).all(axis=1))
        slices = [self._order[self._starts[cell] : self._starts[cell + 1]] for cell in cells]
        return np.concatenate([self._order[:0], *slices])


def color_points(
    points: NDArray[np.float32], views: list[View], show_progress: ProgressFactory
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Return the N×3 BGR colors of N×3 `points`, and whether any view gave each a color."""
    correction, median_depth = ColorCorrection(views), compute_median_depth(views)
    index = PointIndex(points, CELL_SIZE * median_depth)
    sums = np.zeros((len(points), 4), np.float32)  # weighted B, G and R, and the weight
    for view in iterate_with_progress(views, len(views), "Colors", show_progress):
        depth = view.read_depth()
        if not depth.any():
            continue
        depth = fill_unknown_pixels(depth, depth > 0)
        indices = index.select_points(view, 1.2 * float(depth.max()))
        positions_xy, depths = view.project_points(points.take(indices, axis=0))
        is_inside = view.contains_pixels(positions_xy) & (depths > 0.01 * median_depth)
        indices, depths = indices[is_inside], depths[is_inside]
        layers = np.dstack([correction.correct_image(view, depth), _compute_feather(view), depth])
        samples = sample_nearest(layers, positions_xy[is_inside])
        differences = (samples[:, 4] / depths - 1) / DEPTH_TOLERANCE
        visibility = 1 / np.square(1 + differences * differences)
        weights = samples[:, 3] * visibility * (median_depth / depths) ** DISTANCE_EXPONENT
        samples[:, 3] = 1
        sums[indices] += samples[:, :4] * weights[:, None]
    colors = sums[:, :3] / np.maximum(sums[:, 3:], 1e-30) + 0.5
    return colors.astype(np.uint8), sums[:, 3] > 0


def _compute_feather(view: View) -> NDArray[np.float32]:
    """Return H×W weights that are 0 on the mask, and rise to 1 away from it and the border."""
    is_static = np.pad(cv2.bitwise_not(view.read_mask()), 1)
    distances = cv2.distanceTransform(is_static, cv2.DIST_L2, 3)[1:-1, 1:-1]
    weights = np.minimum(distances / (FEATHER_WIDTH * min(view.size_wh)), 1) ** 2
    return np.asarray(weights, np.float32)
