"""Conversion of a rig's images and IMU samples to the form that ORB-SLAM3 needs."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import InputError
from underwater_detect.core.images import limit_long_side
from underwater_detect.core.rectification import (
    Rectifier,
    create_stereo_rectification,
    create_undistorter,
)
from underwater_detect.core.sensor_rig import ImuSamples, SensorFrame, SensorRig
from underwater_detect.core.transforms import build_transform
from underwater_detect.core.types import Image, Size, get_size_wh, has_same_aspect_ratio
from underwater_detect.slam.orbslam_settings import format_settings, requires_undistortion
from underwater_detect.slam.stereo_check import StereoCalibrationCheck

MAX_DEPTH_M = 65.0  # drivers saturate 16-bit millimetres at 65.535
MAX_IMU_AGE_S = 0.25
IMU_TIME_TOLERANCE_S = 0.0011  # ORB-SLAM3 takes a sample within 1 ms of a frame as its last
GRAVITY_M_S2 = 9.81
GRAVITY_TOLERANCE = 0.3  # relative
GRAVITY_SAMPLE_COUNT = 50


class ImagePreprocessor:
    """Downscales, converts to grayscale, and rectifies where ORB-SLAM3 needs it."""

    def __init__(self, rig: SensorRig, size_wh: Size) -> None:
        self._rig, self._size_wh = rig, size_wh
        self._stereo_check = StereoCalibrationCheck()
        camera, baseline_m = rig.camera.scale_to(size_wh), None
        self._left: Rectifier | None = None
        self._right: Rectifier | None = None
        if rig.right_camera:
            self._left, self._right, baseline_m = create_stereo_rectification(rig, size_wh)
        elif requires_undistortion(camera, rig.has_depth):
            self._left = create_undistorter(camera)
        # From the rig's reference frame to the frame of the camera that ORB-SLAM3 tracks.
        self.rectification = build_transform(self._left.rotation if self._left else None)
        self.settings_yaml = format_settings(
            self._left.target if self._left else camera,
            baseline_m=baseline_m,
            has_depth=rig.has_depth,
            imu_pose=self.rectification @ rig.imu.pose if rig.imu else None,
        )

    def is_configured_for(self, rig: SensorRig, size_wh: Size) -> bool:
        """Return whether `rig` at `size_wh` has the same mode and cameras, to 0.01 pixels."""
        if size_wh != self._size_wh or rig.mode != self._rig.mode:
            return False
        pairs = (rig.camera, self._rig.camera), (rig.right_camera, self._rig.right_camera)
        return rig is self._rig or all(
            np.allclose(new.scale_to(size_wh).matrix, old.scale_to(size_wh).matrix, atol=0.01)
            and np.array_equal(new.distortion, old.distortion)
            for new, old in pairs
            if new and old
        )

    def prepare_images(self, frame: SensorFrame) -> list[NDArray[Any]]:
        """Return the grayscale image, followed by the right or the depth image if there is one."""
        images = [self._prepare_grayscale(frame.image, self._left)]
        if self._rig.right_camera:
            right_image = self._require_image(frame.right_image, "right", frame)
            images.append(self._prepare_grayscale(right_image, self._right))
            self._stereo_check.add_pair(*images)
        elif self._rig.has_depth:
            depth = self._resample_image(
                self._require_image(frame.depth, "depth", frame), self._left
            )
            is_valid = (depth > 0) & (depth < MAX_DEPTH_M)
            if frame.mask is not None:
                is_valid &= self._resample_image(frame.mask, self._left) == 0
            images.append(np.where(is_valid, depth, 0).astype(np.float32))
        return images

    def prepare_masks(self, frame: SensorFrame) -> list[Image]:
        """Return the left and the right mask. A missing one is 0×0."""
        return [
            np.empty((0, 0), np.uint8) if mask is None else self._resample_image(mask, rectifier)
            for mask, rectifier in ((frame.mask, self._left), (frame.right_mask, self._right))
        ]

    def _require_image(self, image: NDArray[Any] | None, name: str, frame: SensorFrame) -> Image:
        if image is None:
            raise InputError(f"A frame has no {name} image, which {self._rig.mode} SLAM needs.")
        if not has_same_aspect_ratio(get_size_wh(image), self._size_wh):
            sizes = ["×".join(map(str, get_size_wh(array))) for array in (image, frame.image)]
            raise InputError(
                f"The {name} image is {sizes[0]}, and the camera's is {sizes[1]}. They must have "
                "the same aspect ratio, and depth must be aligned to the camera's image."
            )
        return image

    def _prepare_grayscale(self, image: Image, rectifier: Rectifier | None) -> Image:
        image = limit_long_side(image, max(self._size_wh))
        grayscale = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if image.ndim == 3 else image
        return rectifier.warp_image(grayscale) if rectifier else grayscale

    def _resample_image(self, image: NDArray[Any], rectifier: Rectifier | None) -> NDArray[Any]:
        if rectifier:
            return rectifier.warp_image(image, nearest=True)
        return cv2.resize(image, self._size_wh, interpolation=cv2.INTER_NEAREST_EXACT)


class ImuPreprocessor:
    """ORB-SLAM3 crashes or hangs unless each frame has samples with distinct, ordered times."""

    def __init__(self) -> None:
        self._latest_sample: NDArray[np.float64] | None = None
        self._previous_time_s = -MAX_IMU_AGE_S
        self._initial_forces: list[float] = []

    def prepare_samples(self, samples: ImuSamples, time_s: float) -> ImuSamples | None:
        """Return the samples since the previous frame, in absolute time, with one at `time_s`.

        Return None if the frame cannot be tracked, because there is no recent sample.
        """
        samples = samples[np.isfinite(samples).all(axis=1) & (samples[:, 0] <= 1e-6)]
        samples = samples[np.unique(samples[:, 0].round(5), return_index=True)[1]]
        samples[:, 0] += time_s
        self._validate_gravity(samples)
        if len(samples):
            self._latest_sample = samples[-1]
        if (
            self._latest_sample is None
            or time_s - self._latest_sample[0] > MAX_IMU_AGE_S
            or time_s - self._previous_time_s < 2 * IMU_TIME_TOLERANCE_S
        ):
            return None
        start_s, end_s = self._previous_time_s + 1e-5, time_s - IMU_TIME_TOLERANCE_S
        self._previous_time_s = time_s
        is_inside = (samples[:, 0] > start_s) & (samples[:, 0] < end_s)
        return np.vstack([samples[is_inside], [time_s, *self._latest_sample[1:]]])

    def _validate_gravity(self, samples: ImuSamples) -> None:
        if len(self._initial_forces) >= GRAVITY_SAMPLE_COUNT:
            return
        self._initial_forces += np.linalg.norm(samples[:, 4:], axis=1).tolist()
        if len(self._initial_forces) < GRAVITY_SAMPLE_COUNT:
            return
        force = np.median(self._initial_forces)
        if abs(force / GRAVITY_M_S2 - 1) > GRAVITY_TOLERANCE:
            raise InputError(
                f"The IMU's linear_acceleration has a magnitude of {force:.2f}; expected about "
                f"{GRAVITY_M_S2}. Use a topic in m/s² that includes gravity."
            )
