"""Reprojection of a depth image into another camera."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.images import compute_resized_size
from underwater_detect.core.rectification import create_undistorter
from underwater_detect.core.transforms import Transform


class DepthRegistration:
    def __init__(
        self, depth_camera: CameraCalibration, camera: CameraCalibration, depth_pose: Transform
    ) -> None:
        """`depth_pose` is the transform from `depth_camera`'s frame to `camera`'s."""
        self._undistorter = create_undistorter(depth_camera)
        # A target with smaller pixels than the depth camera's would have holes.
        scale = min(1, depth_camera.matrix[0, 0] / camera.matrix[0, 0])
        long_side = round(scale * max(camera.size_wh))
        self._camera = camera.scale_to(compute_resized_size(camera.size_wh, long_side))
        self._translation = depth_pose[:3, 3].astype(np.float32)
        pixel_to_ray = depth_pose[:3, :3] @ np.linalg.inv(depth_camera.matrix)
        self._rays = (_build_pixel_grid(depth_camera) @ pixel_to_ray.T).astype(np.float32)

    def register_depth(self, depth: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return depth along the target camera's axis, at most at its size; 0 where unknown."""
        depth = self._undistorter.warp_image(depth, nearest=True)
        is_valid = np.isfinite(depth) & (depth > 0)
        points = self._rays[is_valid] * depth[is_valid][:, None] + self._translation
        points = points[points[:, 2] > 0]
        width, height = self._camera.size_wh
        registered = np.full((height, width), np.inf, np.float32)
        if len(points):
            x, y = self._project_points(points).round().astype(int).T
            is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
            np.minimum.at(registered, (y[is_inside], x[is_inside]), points[is_inside, 2])
        return np.nan_to_num(registered, posinf=0)

    def _project_points(self, points: NDArray[np.float32]) -> NDArray[Any]:
        camera = self._camera
        if not camera.distortion.any() and camera.distortion_model != "equidistant":
            return np.asarray(points / points[:, 2:] @ camera.matrix[:2].T)
        module: Any = cv2.fisheye if camera.distortion_model == "equidistant" else cv2
        origin = np.zeros(3)
        pixels, _ = module.projectPoints(
            points[None].astype(np.float64), origin, origin, camera.matrix, camera.distortion
        )
        return np.asarray(pixels).reshape(-1, 2)


def _build_pixel_grid(camera: CameraCalibration) -> NDArray[Any]:
    """Return H×W×3 homogeneous pixel coordinates."""
    y, x = np.indices(camera.size_wh[::-1])
    return np.dstack([x, y, np.ones_like(x)])
