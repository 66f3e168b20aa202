"""Selects keyframes by image motion, so that their count follows the scene, not the duration."""

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.images import limit_long_side
from underwater_detect.core.types import Image, get_size_wh
from underwater_detect.reconstruction.contrast import normalize_contrast

LONG_SIDE = 480
CONTRAST_SIGMA_PX = 12
CORNER_COUNT, MIN_CORNER_DISTANCE_PX, MIN_TRACK_COUNT = 250, 14, 12
MAX_ROUND_TRIP_ERROR_PX = 1.0
# Motion since the last keyframe at which the next is due, as fractions of the long side.
MAX_DISPLACEMENT, MAX_PARALLAX = 0.06, 0.003
MAX_LOST_FRACTION = 0.6
MOTION_PERCENTILE = 75  # above the median, which a text overlay can hold at zero
MIN_SHARPNESS_RATIO = 0.75  # to the running mean; a more blurred frame defers the keyframe
MAX_DEFERRED_MOTION = 1.5
MIN_CONTINUOUS_FRACTION = 0.3  # of the corners, tracked from the previous frame


class KeyframeSelector:
    """Tracks corners from the last keyframe. Call `track_frame`, then `select_frame`, per frame."""

    def __init__(self) -> None:
        self._image: Image | None = None
        self._origins_xy = self._positions_xy = np.empty((0, 2), np.float32)
        self._initial_count = 0
        self._sharpness = self._mean_sharpness = 0.0

    def track_frame(self, image: Image) -> bool:
        """Return whether `image` continues the previous frame, as in a video."""
        resized_image = limit_long_side(image, LONG_SIDE)
        self._sharpness = float(cv2.norm(cv2.Laplacian(resized_image, cv2.CV_16S), cv2.NORM_L1))
        self._mean_sharpness += 0.2 * (self._sharpness - self._mean_sharpness)
        previous, current = self._image, normalize_contrast(resized_image, CONTRAST_SIGMA_PX)
        self._image = current
        if previous is None or previous.shape != current.shape or not len(self._positions_xy):
            self._origins_xy = self._positions_xy = np.empty((0, 2), np.float32)
            return False
        forward_xy, is_found = _track_corners(previous, current, self._positions_xy)
        backward_xy, _ = _track_corners(current, previous, forward_xy)
        error = np.linalg.norm(backward_xy - self._positions_xy, axis=1)
        keep = is_found & (error < MAX_ROUND_TRIP_ERROR_PX)
        self._origins_xy, self._positions_xy = self._origins_xy[keep], forward_xy[keep]
        return bool(keep.mean() >= MIN_CONTINUOUS_FRACTION)

    def select_frame(self, mask: Image | None) -> bool:
        """Return whether the tracked frame is a keyframe. `mask` is 255 on dynamic objects."""
        assert self._image is not None
        # The more is masked, the more views it takes to see each part of the seabed twice.
        masked_fraction = 0.0 if mask is None else np.count_nonzero(mask) / mask.size
        motion = self.measure_motion() * min(1 + 3 * masked_fraction, 2)
        is_blurred = self._sharpness < MIN_SHARPNESS_RATIO * self._mean_sharpness
        if motion < (MAX_DEFERRED_MOTION if is_blurred else 1):
            return False
        is_static = np.full_like(self._image, 255)
        if mask is not None:
            is_static -= cv2.resize(mask, get_size_wh(is_static), interpolation=cv2.INTER_NEAREST)
        corners = cv2.goodFeaturesToTrack(
            self._image, CORNER_COUNT, 0.05, MIN_CORNER_DISTANCE_PX, mask=is_static, blockSize=7
        )
        corners_xy = np.array([] if corners is None else corners, np.float32).reshape(-1, 2)
        self._origins_xy = self._positions_xy = corners_xy
        self._initial_count = len(corners_xy)
        return len(corners_xy) >= MIN_TRACK_COUNT

    def measure_motion(self) -> float:
        """Return the motion since the last keyframe, where 1 is the keyframe interval."""
        if self._image is None or len(self._positions_xy) < MIN_TRACK_COUNT:
            return np.inf
        displacements = np.linalg.norm(self._positions_xy - self._origins_xy, axis=1)
        homography, _ = cv2.findHomography(self._origins_xy, self._positions_xy, cv2.LMEDS)
        if homography is None:
            return np.inf
        predicted_xy = cv2.perspectiveTransform(self._origins_xy[None], homography)[0]
        parallaxes = np.linalg.norm(self._positions_xy - predicted_xy, axis=1)
        long_side = max(self._image.shape)
        # The parallax of unmasked dynamic objects must not count while the camera is at rest.
        parallax = min(np.percentile(parallaxes, MOTION_PERCENTILE), np.median(displacements))
        return max(
            float(np.percentile(displacements, MOTION_PERCENTILE)) / long_side / MAX_DISPLACEMENT,
            float(parallax) / long_side / MAX_PARALLAX,
            (1 - len(self._positions_xy) / self._initial_count) / MAX_LOST_FRACTION,
        )


def _track_corners(
    source: Image, target: Image, positions_xy: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    tracked_xy, status, _ = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
        source, target, positions_xy, None, winSize=(15, 15), maxLevel=3
    )
    return np.asarray(tracked_xy, np.float32).reshape(-1, 2), status.ravel() == 1
