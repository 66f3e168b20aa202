"""Conversion of calibrations to COLMAP cameras, whose pixel centers are at 0.5."""

from typing import Any

import numpy as np
import pycolmap
from numpy.typing import NDArray

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.errors import InputError
from underwater_detect.core.types import Size
from underwater_detect.tracking.optical_flow import get_pixel_grid

INITIAL_FOCAL_LENGTH = 0.85  # of the long side: a 61° field of view, typical behind a flat port
MAX_UNDISTORTED_SCALE = 1.3  # limits the image that a fisheye lens is undistorted to


def create_camera(size_wh: Size, calibration: CameraCalibration | None) -> Any:
    """Return a `pycolmap.Camera`: `calibration`, or else the initial value of self-calibration."""
    width, height = size_wh
    if calibration is None:
        parameters = [INITIAL_FOCAL_LENGTH * max(size_wh), width / 2, height / 2, 0, 0]
        return pycolmap.Camera(model="RADIAL", width=width, height=height, params=parameters)
    calibration = calibration.scale_to(size_wh)
    matrix, distortion = calibration.matrix, np.pad(calibration.distortion, (0, 8))
    if distortion[8:].any():
        raise InputError(
            "The calibration has thin prism or tilt coefficients, which COLMAP does not model. "
            "Calibrate with at most 8 distortion coefficients, or use rectified images."
        )
    if calibration.distortion_model == "equidistant":
        model, coefficient_count = "OPENCV_FISHEYE", 4
    else:
        model, coefficient_count = ("FULL_OPENCV", 8) if distortion[4:].any() else ("OPENCV", 4)
    return pycolmap.Camera(
        model=model,
        width=width,
        height=height,
        params=[matrix[0, 0], matrix[1, 1], *matrix[:2, 2] + 0.5, *distortion[:coefficient_count]],
        has_prior_focal_length=True,
    )


class Undistortion:
    """From a `pycolmap.Camera` to the largest pinhole camera that has no blank pixels."""

    def __init__(self, camera: Any) -> None:
        self._source = camera
        options = pycolmap.UndistortCameraOptions(max_scale=MAX_UNDISTORTED_SCALE)
        self.pinhole_camera = pinhole = pycolmap.undistort_camera(options, camera)
        self.size_wh: Size = pinhole.width, pinhole.height
        self.matrix: NDArray[np.float64] = pinhole.calibration_matrix()  # pixel centers at 0
        self.matrix[:2, 2] -= 0.5
        grid = get_pixel_grid(self.size_wh)
        rays_xy = pinhole.cam_from_img(grid.reshape(-1, 2).astype(np.float64) + 0.5)
        source_xy = camera.img_from_cam(np.column_stack([rays_xy, np.ones(len(rays_xy))])) - 0.5
        self.source_positions_xy = source_xy.astype(np.float32).reshape(grid.shape)

    def undistort_points(self, positions_xy: NDArray[np.float64]) -> NDArray[np.float64]:
        """Map N×2 positions, with pixel centers at 0.5, to the pinhole image."""
        rays_xy: NDArray[np.float64] = self._source.cam_from_img(positions_xy)
        return rays_xy * self.matrix.diagonal()[:2] + self.matrix[:2, 2] + 0.5
