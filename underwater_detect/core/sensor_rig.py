"""A camera with an optional right camera, depth image and IMU, and their extrinsics.

The reference frame is the optical frame of the (left) camera's images.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.calibration_file import (
    KalibrRig,
    parse_kalibr_rig,
    read_calibration_file,
)
from underwater_detect.core.errors import InputError
from underwater_detect.core.transforms import Transform, TransformTree, build_transform
from underwater_detect.core.types import Frame, Image

# N×7: the time in seconds relative to a frame's timestamp, angular velocity xyz in rad/s, and
# specific force xyz in m/s², as in sensor_msgs/Imu.
ImuSamples = NDArray[np.float64]
IMU = "sensor_msgs/msg/Imu"
MIN_BASELINE_M, MAX_BASELINE_M = 0.005, 5.0


@dataclass(frozen=True, eq=False)
class ImuCalibration:
    pose: Transform  # from the IMU's frame to the reference frame
    time_offset_ns: int = 0  # the IMU's clock minus the camera's


@dataclass(frozen=True, eq=False)
class SensorRig:
    camera: CameraCalibration
    right_camera: CameraCalibration | None = None
    # From the right camera's frame to the reference frame.
    right_pose: Transform = field(default_factory=build_transform)
    has_depth: bool = False  # depth images that are registered to `camera`'s
    imu: ImuCalibration | None = None

    def __post_init__(self) -> None:
        if self.right_camera is None:
            return
        if self.has_depth:
            raise InputError("Give a right camera or a depth image, not both.")
        x, y, z = position = self.right_pose[:3, 3]
        if not MIN_BASELINE_M <= np.linalg.norm(position) <= MAX_BASELINE_M:
            raise InputError(
                f"The stereo baseline is {np.linalg.norm(position):.4g} m; expected "
                f"{MIN_BASELINE_M} to {MAX_BASELINE_M}. Calibrate the stereo pair in metres."
            )
        if x < np.hypot(y, z):
            raise InputError(
                f"The right camera is at x={x:.3f}, y={y:.3f}, z={z:.3f} m in the left camera's "
                "optical frame, which is not to its right. Check that the topics are not swapped."
            )

    @property
    def measures_depth(self) -> bool:
        return self.has_depth or self.right_camera is not None

    @property
    def mode(self) -> str:
        """`monocular`, `stereo` or `rgbd`, followed by `-inertial` if there is an IMU."""
        visual_mode = "stereo" if self.right_camera else "rgbd" if self.has_depth else "monocular"
        return f"{visual_mode}-inertial" if self.imu else visual_mode


@dataclass(frozen=True, eq=False)
class SensorFrame:
    """A rig's measurements at one time. A mask is H×W uint8, and nonzero on dynamic objects."""

    image: Image
    stamp_ns: int
    right_image: Image | None = None
    depth: NDArray[np.float32] | None = None  # metres, at any resolution; 0 or NaN if unknown
    imu_samples: ImuSamples = field(default_factory=lambda: np.empty((0, 7)))  # since last frame
    mask: Image | None = None
    right_mask: Image | None = None
    source: Frame | None = None  # the recording's frame, with its index, name and original image


@dataclass(frozen=True)
class SensorSource:
    """What is known about one sensor's topic."""

    topic: str | None = None
    frame_id: str = ""
    calibration: CameraCalibration | None = None  # from a camera's CameraInfo


def build_sensor_rig(
    camera: SensorSource,
    *,
    right: SensorSource | None = None,
    has_depth: bool = False,
    imu: SensorSource | None = None,
    transforms: TransformTree | None = None,
    calibration_path: Path | None = None,
) -> SensorRig:
    """Combine a calibration file, CameraInfo and `/tf_static`, in that order of precedence.

    Raise `InputError` with the missing item's name if they do not determine the rig.
    """
    transforms = transforms or TransformTree()
    kalibr = KalibrRig()
    if calibration_path is None:
        calibration = _require_camera_info(camera)
        right_calibration = _require_camera_info(right) if right else None
    else:
        calibration = CameraCalibration.from_yaml(calibration_path, camera.topic)
        right_calibration = None
        if right or imu:
            kalibr = _read_kalibr_rig(calibration_path, camera, right)
        if right:
            right_calibration = CameraCalibration.from_yaml(
                calibration_path, kalibr_camera=kalibr.right_name
            )

    def find_static_pose(source: SensorSource) -> Transform | None:
        """Return the transform from `source`'s frame to the reference frame."""
        pose = transforms.find_transform(camera.frame_id, source.frame_id)
        if pose is None or camera.frame_id.lstrip("/") == source.frame_id.lstrip("/"):
            return None  # distinct sensors that share a frame id have no known extrinsics
        return build_transform(calibration.rectification) @ pose

    right_pose = kalibr.right_pose
    if right and right_calibration and right_pose is None:
        right_pose = np.linalg.inv(calibration.stereo_pose) @ right_calibration.stereo_pose
        if not right_pose[:3, 3].any():
            static_pose = find_static_pose(right)
            if static_pose is None:
                raise InputError(
                    f"The stereo baseline is unknown: P[0, 3] is 0 in the CameraInfo of "
                    f"{right.topic}, and {_describe_missing_transform(camera, right)}"
                )
            right_pose = static_pose @ build_transform(right_calibration.rectification.T)
    imu_calibration = None
    if imu:
        imu_pose = find_static_pose(imu) if kalibr.imu_pose is None else kalibr.imu_pose
        if imu_pose is None:
            raise InputError(
                f"The IMU's pose is unknown: {_describe_missing_transform(camera, imu)}"
            )
        imu_calibration = ImuCalibration(imu_pose, kalibr.imu_time_offset_ns)
    return SensorRig(
        camera=calibration,
        right_camera=right_calibration,
        right_pose=build_transform() if right_pose is None else right_pose,
        has_depth=has_depth,
        imu=imu_calibration,
    )


def _require_camera_info(source: SensorSource) -> CameraCalibration:
    if source.calibration is None:
        raise InputError(
            f"{source.topic or 'The recording'} has no CameraInfo. Pass a calibration file with "
            "--camera."
        )
    return source.calibration


def _read_kalibr_rig(path: Path, camera: SensorSource, right: SensorSource | None) -> KalibrRig:
    content = read_calibration_file(path)
    try:
        return parse_kalibr_rig(content, camera.topic, (right.topic or "") if right else None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _describe_missing_transform(camera: SensorSource, other: SensorSource) -> str:
    return (
        f"/tf_static has no transform between the frames '{camera.frame_id}' and "
        f"'{other.frame_id}'. Publish one, or give a Kalibr camchain file as the calibration."
    )
