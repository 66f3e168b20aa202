"""The view along the z axis: a height map of the mesh, with its small holes interpolated."""

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Image
from underwater_detect.reconstruction.fusion import Mesh
from underwater_detect.reconstruction.interpolation import fill_unknown_pixels

MAX_PIXEL_COUNT, MAX_SIDE_PX = 24_000_000, 16_000
MAX_HOLE_WIDTH_PX = 41


class HeightMap:
    """Pixel (column, row) is centered at x = `origin_xy[0] + (column + 0.5) * pixel_size` and
    y = `origin_xy[1] - (row + 0.5) * pixel_size`."""

    def __init__(self, mesh: Mesh) -> None:
        minimum_xy, maximum_xy = mesh.vertices[:, :2].min(axis=0), mesh.vertices[:, :2].max(axis=0)
        extent_xy = (maximum_xy - minimum_xy).astype(float)
        self.pixel_size: float = max(
            mesh.voxel_size,
            (extent_xy.prod() / MAX_PIXEL_COUNT) ** 0.5,
            extent_xy.max() / MAX_SIDE_PX,
        )
        # Vertices lie on the voxel grid's lines, which must pass through pixel centers.
        corner_xy = np.floor(np.array([minimum_xy[0], maximum_xy[1]]) / self.pixel_size)
        self.origin_xy = (corner_xy + np.array([-0.5, 1.5])) * self.pixel_size
        columns, rows = self.convert_to_pixels(mesh.vertices).astype(np.int32).T
        heights = np.full((rows.max() + 1, columns.max() + 1), -np.inf, np.float32)
        np.maximum.at(heights, (rows, columns), mesh.vertices[:, 2])
        is_known = np.isfinite(heights)
        # The area that the mesh covers, which is where objects can have been placed.
        self.area = float(np.count_nonzero(is_known) * self.pixel_size**2)
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (MAX_HOLE_WIDTH_PX,) * 2)
        padded = np.pad(is_known.astype(np.uint8), MAX_HOLE_WIDTH_PX)
        interior = slice(MAX_HOLE_WIDTH_PX, -MAX_HOLE_WIDTH_PX)
        self._is_covered = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, kernel)[interior, interior] > 0
        self._heights = fill_unknown_pixels(heights, is_known)

    def convert_to_pixels(self, points: NDArray[np.floating]) -> NDArray[np.float64]:
        """Return the N×2 image positions of N×3 points, with pixel centers at 0.5."""
        positions_xy: NDArray[np.float64] = (points[:, :2] - self.origin_xy) * (1, -1)
        return positions_xy / self.pixel_size

    def get_points(self) -> NDArray[np.float32]:
        """Return the N×3 surface points of the covered pixels."""
        rows, columns = np.nonzero(self._is_covered)
        x = self.origin_xy[0] + (columns + 0.5) * self.pixel_size
        y = self.origin_xy[1] - (rows + 0.5) * self.pixel_size
        return np.stack([x, y, self._heights[self._is_covered]], axis=1, dtype=np.float32)

    def render_image(self, colors: NDArray[np.uint8], is_colored: NDArray[np.bool_]) -> Image:
        """Return a BGRA image from the colors of `get_points`."""
        image = np.zeros((*self._is_covered.shape, 4), np.uint8)
        alpha = np.where(is_colored, np.uint8(255), np.uint8(0))
        image[self._is_covered] = np.column_stack([colors, alpha])
        return image
