"""Dense metric depth from a stereo pair, by OpenCV's semi-global matching."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.rectification import create_stereo_rectification, undistort_points
from underwater_detect.core.sensor_rig import SensorRig
from underwater_detect.core.types import Image, Size
from underwater_detect.reconstruction.contrast import normalize_contrast
from underwater_detect.tracking.optical_flow import get_pixel_grid

MIN_DISPARITY_PX = 4
MAX_DISPARITY_RATIO = 0.2  # of the image's width
BLOCK_SIZE_PX = 7
CONTRAST_SIGMA_PX = 8


class StereoDepthEstimator:
    def __init__(self, rig: SensorRig, size_wh: Size) -> None:
        self._left, self._right, baseline_m = create_stereo_rectification(rig, size_wh)
        self._disparity_count = 16 * int(np.ceil(MAX_DISPARITY_RATIO * size_wh[0] / 16))
        self._matcher = cv2.StereoSGBM.create(
            numDisparities=self._disparity_count,
            blockSize=BLOCK_SIZE_PX,
            P1=8 * BLOCK_SIZE_PX**2,
            P2=64 * BLOCK_SIZE_PX**2,
            disp12MaxDiff=1,
            preFilterCap=31,
            uniquenessRatio=15,
            speckleWindowSize=200,
            speckleRange=1,
            mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
        )
        grid, matrix = get_pixel_grid(size_wh), self._left.target.matrix
        rays = undistort_points(self._left.source, grid.reshape(-1, 2))
        projected = (rays @ (matrix @ self._left.rotation).T).astype(np.float32)
        self._rectified_xy = (projected[:, :2] / projected[:, 2:]).reshape(grid.shape)
        self._depth_factors = (matrix[0, 0] * baseline_m / projected[:, 2]).reshape(grid.shape[:2])

    def estimate_depth(self, left_image: Image, right_image: Image) -> NDArray[np.float32]:
        """Return the depth in meters at the pixels of the unrectified left image; 0 if unknown."""
        # OpenCV gives no disparity for the first `_disparity_count` columns, so they are added.
        left, right = (
            np.pad(
                normalize_contrast(rectifier.warp_image(image), CONTRAST_SIGMA_PX),
                ((0, 0), (self._disparity_count, 0)),
            )
            for rectifier, image in ((self._left, left_image), (self._right, right_image))
        )
        fixed_point = self._matcher.compute(left, right)[:, self._disparity_count :]
        disparities: NDArray[Any] = fixed_point.astype(np.float32) / cv2.StereoMatcher_DISP_SCALE
        disparities[disparities > np.arange(disparities.shape[1]) - BLOCK_SIZE_PX] = 0
        disparities = cv2.remap(disparities, self._rectified_xy, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
        depth = self._depth_factors / np.maximum(disparities, MIN_DISPARITY_PX)
        return np.where(disparities > MIN_DISPARITY_PX, depth, 0).astype(np.float32)
