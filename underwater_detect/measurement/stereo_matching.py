"""The depth of left-image boxes, by semi-global matching of their central regions only.

Pixels are matched, not the two cameras' boxes: a box's edges vary by several pixels between
images, which is as large as the disparity of a distant object.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.images import compute_resized_size, convert_to_grayscale
from underwater_detect.core.rectification import create_stereo_rectification
from underwater_detect.core.sensor_rig import SensorRig
from underwater_detect.core.types import Image, Size, get_size_wh
from underwater_detect.measurement.box_geometry import (
    Boxes,
    MetricBoxes,
    compute_central_regions,
    compute_edge_rays,
    deproject_rays,
)

MAX_LONG_SIDE = 960  # larger images are matched at this size; the pixels below refer to it
MIN_DISPARITY_PX = 3  # a matching error of 0.3 px is then 10% of the depth
MAX_DISPARITY_RATIO = 0.25  # of the image's width
MIN_REGION_SIDE_PX = 12
MAX_REGION_HEIGHT_PX = 48  # bounds the time for a large box
BLOCK_SIZE_PX = 5
MARGIN_PX = 4  # context around a region, for the blocks at its edges
MIN_INLIER_FRACTION = 0.5  # of a region's pixels
INLIER_TOLERANCE_RATIO, MIN_INLIER_TOLERANCE_PX = 0.1, 1.0  # around the median disparity


class StereoBoxMatcher:
    def __init__(self, rig: SensorRig, size_wh: Size) -> None:
        """`size_wh` is that of the left images. Raise `InputError` if `rig` does not fit it."""
        self.rig, self.size_wh = rig, size_wh
        self._camera = rig.camera.scale_to(size_wh)
        matching_size_wh = compute_resized_size(size_wh, min(max(size_wh), MAX_LONG_SIDE))
        self._rectification = create_stereo_rectification(rig, matching_size_wh)
        self._disparity_count = 16 * int(np.ceil(MAX_DISPARITY_RATIO * matching_size_wh[0] / 16))
        self._matcher = cv2.StereoSGBM.create(
            numDisparities=self._disparity_count,
            blockSize=BLOCK_SIZE_PX,
            P1=8 * BLOCK_SIZE_PX**2,
            P2=32 * BLOCK_SIZE_PX**2,
            disp12MaxDiff=1,
            preFilterCap=31,
            uniquenessRatio=15,
        )

    def measure_boxes(self, xyxy: Boxes, left_image: Image, right_image: Image) -> MetricBoxes:
        """`xyxy` is in `left_image`'s pixels. The images are BGR or grayscale, as captured."""
        rays = compute_edge_rays(self._camera, xyxy)
        depths_m = np.zeros(len(xyxy))
        if len(xyxy):
            left, _, baseline_m = self._rectification
            rectified_rays = rays @ left.rotation.T
            images = self._rectify_and_pad(left_image, right_image)
            for index, region in enumerate(self._project_regions(rectified_rays)):
                if disparity_px := self._match_region(*images, region):
                    rectified_depth_m = left.target.matrix[0, 0] * baseline_m / disparity_px
                    depths_m[index] = rectified_depth_m / rectified_rays[index, 0, 2]
        return deproject_rays(self._camera, rays, depths_m)

    def _rectify_and_pad(self, left_image: Image, right_image: Image) -> tuple[Image, Image]:
        """OpenCV gives no disparity for the first `_disparity_count` columns, so they are added."""
        assert self.rig.right_camera is not None
        self.rig.right_camera.scale_to(get_size_wh(right_image))  # validates the aspect ratio
        padding = MARGIN_PX, MARGIN_PX, self._disparity_count + MARGIN_PX, MARGIN_PX
        left, right = (
            cv2.copyMakeBorder(
                rectifier.warp_image(convert_to_grayscale(image)), *padding, cv2.BORDER_REPLICATE
            )
            for rectifier, image in (
                (self._rectification.left, left_image),
                (self._rectification.right, right_image),
            )
        )
        return left, right

    def _project_regions(self, rectified_rays: NDArray[np.float64]) -> list[list[int]]:
        target = self._rectification.left.target
        pixels = rectified_rays @ target.matrix.T
        x, y = (pixels[..., :2] / pixels[..., 2:] + 0.5).T
        xyxy = np.column_stack([x[1], y[2], x[3], y[4]])
        return compute_central_regions(xyxy, target.size_wh, MIN_REGION_SIDE_PX)

    def _match_region(self, left: Image, right: Image, region: list[int]) -> float | None:
        """Return the disparity that most of `region`'s pixels agree on, if there is one."""
        x1, y1, x2, y2 = region
        if x1 >= x2 or y1 >= y2:
            return None
        excess_rows = max(y2 - y1 - MAX_REGION_HEIGHT_PX, 0) // 2
        y1, y2 = y1 + excess_rows, y2 - excess_rows
        window = np.s_[y1 : y2 + 2 * MARGIN_PX, x1 : x2 + self._disparity_count + 2 * MARGIN_PX]
        fixed_point = self._matcher.compute(left[window], right[window])
        interior = np.s_[MARGIN_PX:-MARGIN_PX, self._disparity_count + MARGIN_PX : -MARGIN_PX]
        disparities_px = fixed_point[interior] / cv2.StereoMatcher_DISP_SCALE
        is_in_right_image = disparities_px <= np.arange(x1, x2)
        valid_px = disparities_px[(disparities_px >= 0) & is_in_right_image]
        if not valid_px.size:
            return None
        median_px = float(np.median(valid_px))
        tolerance_px = max(INLIER_TOLERANCE_RATIO * median_px, MIN_INLIER_TOLERANCE_PX)
        inliers_px = valid_px[abs(valid_px - median_px) < tolerance_px]
        has_majority = inliers_px.size > MIN_INLIER_FRACTION * disparities_px.size
        is_in_range = MIN_DISPARITY_PX <= median_px < self._disparity_count - 2
        return float(np.median(inliers_px)) if has_majority and is_in_range else None
