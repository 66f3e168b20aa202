"""Detection of a wrong stereo calibration, from which ORB-SLAM3 would build invalid maps."""

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import InputError
from underwater_detect.core.types import Image

MIN_MATCH_COUNT = 40
MAX_DISTANCE_RATIO = 0.7  # of the best descriptor match to the second best
MAX_OFFSET_PX = 3.0  # ORB-SLAM3 searches two rows on each side
MAX_FAILURE_COUNT = 5


class StereoCalibrationCheck:
    """Examines rectified pairs until one agrees with the calibration."""

    def __init__(self) -> None:
        self._is_confirmed = False
        self._failure_count = 0

    def add_pair(self, left: Image, right: Image) -> None:
        """Raise `InputError` at the `MAX_FAILURE_COUNT`th pair that contradicts the calibration."""
        if self._is_confirmed:
            return
        offsets_xy = _match_features(left, right)
        if len(offsets_xy) < MIN_MATCH_COUNT:
            return
        disparity, row_offset = np.median(offsets_xy[:, 0]), np.median(abs(offsets_xy[:, 1]))
        if row_offset <= MAX_OFFSET_PX and disparity >= -MAX_OFFSET_PX:
            self._is_confirmed = True
            return
        self._failure_count += 1
        if self._failure_count >= MAX_FAILURE_COUNT:
            raise InputError(
                "The stereo calibration does not fit the images: after rectification, matched "
                f"features are {row_offset:.1f} rows apart, at a disparity of {disparity:.1f} px; "
                f"expected at most {MAX_OFFSET_PX:g} rows and a positive disparity. Check which "
                "topic is the right camera's, and calibrate the pair under water."
            )


def _match_features(left: Image, right: Image) -> NDArray[np.float64]:
    """Return N×2 positions in `left` minus those of their matches in `right`."""
    orb = cv2.ORB.create()
    (left_points, left_descriptors), (right_points, right_descriptors) = (
        orb.detectAndCompute(image, None)  # type: ignore[call-overload]
        for image in (left, right)
    )
    if min(len(left_points), len(right_points)) < MIN_MATCH_COUNT:
        return np.empty((0, 2))
    matches = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(left_descriptors, right_descriptors, k=2)
    offsets_xy = [
        np.subtract(left_points[best.queryIdx].pt, right_points[best.trainIdx].pt)
        for best, second in matches
        if best.distance < MAX_DISTANCE_RATIO * second.distance
    ]
    return np.reshape(offsets_xy, (-1, 2))
