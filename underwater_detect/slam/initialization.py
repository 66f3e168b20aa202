"""Selection of the frames from which a monocular map is initialized.

ORB-SLAM3 accepts two frames with one degree of parallax. Over a nearly flat seabed, a second motion
fits such a pair equally well, with its translation off by 90°, and the map never recovers from it.
"""

from enum import Enum, auto
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Image

MIN_DISPLACEMENT_RATIO, MIN_RELIEF_PARALLAX_RATIO = 0.06, 0.001  # of the image's long side
MAX_CORNER_COUNT, MIN_CORNER_COUNT = 200, 30
MIN_TRACKED_RATIO = 0.4


class Action(Enum):
    TRACK = auto()
    SKIP = auto()
    RESTART = auto()  # track the frame as a new reference


class InitializationGate:
    """Skips frames until the image has moved enough from the reference frame."""

    def __init__(self) -> None:
        self._previous_image: Image | None = None
        self._reference_xy: NDArray[Any] = np.empty((0, 2), np.float32)
        self._current_xy = self._reference_xy
        self._reference_count = 0
        self._reference_age = 0  # in frames

    def select_action(self, grayscale: Image) -> Action:
        """Call for each frame while there is no map."""
        previous_image, self._previous_image = self._previous_image, grayscale
        self._reference_age += 1
        if previous_image is not None and self._reference_count >= MIN_CORNER_COUNT:
            self._track_corners(previous_image, grayscale)
            if len(self._current_xy) >= MIN_TRACKED_RATIO * self._reference_count:
                is_sufficient = self._has_sufficient_motion(max(grayscale.shape))
                return Action.TRACK if is_sufficient else Action.SKIP
        # If corners do not last for two frames, restarts would prevent any initialization.
        action = Action.RESTART if self._reference_age > 2 else Action.TRACK
        corners = cv2.goodFeaturesToTrack(grayscale, MAX_CORNER_COUNT, 0.01, 10)
        self._current_xy = np.reshape(() if corners is None else corners, (-1, 2))
        self._reference_xy = self._current_xy
        self._reference_count, self._reference_age = len(self._current_xy), 0
        return action

    def _has_sufficient_motion(self, long_side: int) -> bool:
        """Return whether the corners have moved far, or in a way that no plane explains."""
        distances = np.linalg.norm(self._current_xy - self._reference_xy, axis=1)
        if np.median(distances) >= MIN_DISPLACEMENT_RATIO * long_side:
            return True
        homography, _ = cv2.findHomography(self._reference_xy, self._current_xy, cv2.LMEDS)
        if homography is None:
            return True
        predicted_xy = cv2.perspectiveTransform(self._reference_xy[None], homography)[0]
        residuals = np.linalg.norm(predicted_xy - self._current_xy, axis=1)
        return bool(np.median(residuals) >= MIN_RELIEF_PARALLAX_RATIO * long_side)

    def _track_corners(self, previous_image: Image, image: Image) -> None:
        """Keep the corners whose forward and backward flows agree to one pixel."""
        previous_xy = self._current_xy
        current_xy, status, _ = cv2.calcOpticalFlowPyrLK(
            previous_image, image, previous_xy, previous_xy.copy()
        )
        returned_xy, _, _ = cv2.calcOpticalFlowPyrLK(
            image, previous_image, current_xy, current_xy.copy()
        )
        is_tracked = (status.ravel() > 0) & (np.linalg.norm(returned_xy - previous_xy, axis=1) < 1)
        self._reference_xy = self._reference_xy[is_tracked]
        self._current_xy = current_xy[is_tracked]
