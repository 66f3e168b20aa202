"""Undistortion of one camera's images, and rectification of a stereo pair's."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.calibration import COEFFICIENT_COUNTS, CameraCalibration
from underwater_detect.core.errors import InputError
from underwater_detect.core.sensor_rig import SensorRig
from underwater_detect.core.types import Size, get_size_wh


class Rectifier:
    """Warps the images of `source` into the pinhole camera `target`."""

    def __init__(
        self,
        source: CameraCalibration,
        target: CameraCalibration,
        rotation: NDArray[np.float64] | None = None,
    ) -> None:
        """`rotation` is 3×3, from `source`'s frame to `target`'s."""
        self.source, self.target = source, target
        self.rotation = np.eye(3) if rotation is None else rotation
        self._maps = _get_lens_module(source).initUndistortRectifyMap(
            source.matrix,
            source.distortion,
            self.rotation,
            target.matrix,
            target.size_wh,
            cv2.CV_32FC1,
        )

    def warp_image(self, image: NDArray[Any], *, nearest: bool = False) -> NDArray[Any]:
        """Warp `image`, resized to `source`'s size. Use `nearest` for masks and depth."""
        if get_size_wh(image) != self.source.size_wh:
            resize_mode = cv2.INTER_NEAREST_EXACT if nearest else cv2.INTER_AREA
            image = cv2.resize(image, self.source.size_wh, interpolation=resize_mode)
        if nearest:
            return cv2.remap(image, self._maps[0], self._maps[1], cv2.INTER_NEAREST)
        # A black border would add corners that move with the camera.
        return cv2.remap(
            image, self._maps[0], self._maps[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )


class StereoRectification(NamedTuple):
    """Both rectifiers have the same `target`, so depth = fx × `baseline_m` / disparity."""

    left: Rectifier
    right: Rectifier
    baseline_m: float


def undistort_points(camera: CameraCalibration, pixels: NDArray[Any]) -> NDArray[np.float64]:
    """Return the N×3 rays, with z = 1, of N×2 pixel coordinates."""
    if not (len(pixels) and (camera.distortion.any() or camera.distortion_model == "equidistant")):
        homogeneous = np.column_stack([pixels, np.ones(len(pixels))])
        return np.asarray(homogeneous @ np.linalg.inv(camera.matrix).T)
    points = np.ascontiguousarray(pixels[:, None], np.float64)
    xy = _get_lens_module(camera).undistortPoints(points, camera.matrix, camera.distortion)
    return np.column_stack([xy.reshape(-1, 2), np.ones(len(pixels))])


def _get_lens_module(camera: CameraCalibration) -> Any:
    """Return the OpenCV module that implements `camera`'s distortion model."""
    if camera.distortion_model not in COEFFICIENT_COUNTS:
        raise InputError(
            f"distortion_model '{camera.distortion_model}' is not supported. "
            f"Use one of: {', '.join(COEFFICIENT_COUNTS)}."
        )
    return cv2.fisheye if camera.distortion_model == "equidistant" else cv2


def create_undistorter(camera: CameraCalibration) -> Rectifier:
    """Return a rectifier to the same camera without distortion."""
    return Rectifier(camera, CameraCalibration(camera.size_wh, camera.matrix, np.zeros(5)))


def create_stereo_rectification(rig: SensorRig, size_wh: Size) -> StereoRectification:
    """Rectify to the left camera's matrix at `size_wh`. A rectified pair is left unchanged."""
    assert rig.right_camera is not None
    left, right = rig.camera.scale_to(size_wh), rig.right_camera.scale_to(size_wh)
    baseline = rig.right_pose[:3, 3]
    x_axis = baseline / np.linalg.norm(baseline)
    mean_optical_axis = rig.right_pose[:3, 2] + (0, 0, 1)
    y_axis = np.cross(mean_optical_axis, x_axis)
    y_axis /= np.linalg.norm(y_axis)
    rotation = np.array([x_axis, y_axis, np.cross(x_axis, y_axis)])
    target = CameraCalibration(size_wh, left.matrix, np.zeros(5))
    return StereoRectification(
        left=Rectifier(left, target, rotation),
        right=Rectifier(right, target, rotation @ rig.right_pose[:3, :3]),
        baseline_m=float(np.linalg.norm(baseline)),
    )
