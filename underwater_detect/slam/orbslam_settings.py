"""ORB-SLAM3's YAML settings.

They use the format without `File.version`. In version 1.0, a rectified stereo pair crashes
ORB-SLAM3, and `IMU.fastInit` does not exist.
"""

import numpy as np

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.errors import InputError
from underwater_detect.core.transforms import Transform

NOMINAL_FPS = 30  # ORB-SLAM3 uses `Camera.fps` as its keyframe interval, in frames
# ORB-SLAM3 can crash if its IMU initializes, at 10 keyframes, within `Camera.fps` frames.
INERTIAL_FPS = 5
FISHEYE_MODELS = ("equidistant", "fisheye")
PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")
FISHEYE_COEFFICIENTS = ("k1", "k2", "k3", "k4")
PINHOLE_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3")
EXTRACTOR_SETTINGS = {
    "nFeatures": 1500,
    "scaleFactor": 1.2,
    "nLevels": 8,
    "iniThFAST": 20,
    "minThFAST": 7,
}
DEPTH_CAMERA_BASELINE_M = 0.08  # ORB-SLAM3 converts depth to the disparity of such a pair
CLOSE_POINT_BASELINES = 40  # a nearer point is mapped from a single frame
IMU_SETTINGS = {
    # A consumer MEMS sensor's densities, inflated for vibration.
    "NoiseGyro": 1e-3,  # rad/s/√Hz
    "NoiseAcc": 1e-2,  # m/s²/√Hz
    "GyroWalk": 2e-4,
    "AccWalk": 1e-3,
    "Frequency": 200,  # only scales the densities
    "fastInit": 1,  # otherwise stereo waits for a jerk that a vehicle in water does not reach
}
VIEWER_KEYS = (  # required even without a viewer
    "KeyFrameSize",
    "KeyFrameLineWidth",
    "GraphLineWidth",
    "PointSize",
    "CameraSize",
    "CameraLineWidth",
    "ViewpointX",
    "ViewpointY",
    "ViewpointZ",
    "ViewpointF",
)


def requires_undistortion(calibration: CameraCalibration, has_depth: bool) -> bool:
    """Return whether ORB-SLAM3 lacks `calibration`'s distortion model."""
    if calibration.distortion_model in FISHEYE_MODELS:
        return has_depth
    return bool(calibration.distortion[len(PINHOLE_COEFFICIENTS) :].any())


def format_settings(
    calibration: CameraCalibration,
    *,
    baseline_m: float | None = None,
    has_depth: bool = False,
    imu_pose: Transform | None = None,
) -> str:
    """Return the settings file's text. `baseline_m` is that of a rectified stereo pair."""
    if calibration.distortion_model not in FISHEYE_MODELS + PINHOLE_MODELS:
        raise InputError(
            f"ORB-SLAM3 does not support distortion_model='{calibration.distortion_model}'. "
            "Calibrate with plumb_bob or equidistant."
        )
    is_fisheye = calibration.distortion_model in FISHEYE_MODELS
    coefficient_names = FISHEYE_COEFFICIENTS if is_fisheye else PINHOLE_COEFFICIENTS
    (fx, _, cx), (_, fy, cy), _ = calibration.matrix.tolist()
    intrinsics = {"fx": fx, "fy": fy, "cx": cx, "cy": cy} | dict.fromkeys(coefficient_names, 0.0)
    intrinsics.update(zip(coefficient_names, calibration.distortion.tolist(), strict=False))
    settings = {
        "Camera.type": '"KannalaBrandt8"' if is_fisheye else '"PinHole"',
        **{f"Camera.{name}": f"{value:.9f}" for name, value in intrinsics.items()},
        "Camera.width": calibration.size_wh[0],
        "Camera.height": calibration.size_wh[1],
        "Camera.fps": NOMINAL_FPS,
        "Camera.RGB": 0,
        **{f"ORBextractor.{name}": value for name, value in EXTRACTOR_SETTINGS.items()},
        **{f"Viewer.{name}": 1.0 for name in VIEWER_KEYS},
    }
    if baseline_m or has_depth:
        settings["Camera.bf"] = f"{fx * (baseline_m or DEPTH_CAMERA_BASELINE_M):.9f}"
        settings |= {"ThDepth": float(CLOSE_POINT_BASELINES), "DepthMapFactor": 1.0}
    if imu_pose is not None:
        values = ", ".join(f"{value:.9f}" for value in np.linalg.inv(imu_pose).ravel())
        settings["Camera.fps"] = INERTIAL_FPS
        settings["Tbc"] = f"!!opencv-matrix\n  rows: 4\n  cols: 4\n  dt: f\n  data: [{values}]"
        settings |= {f"IMU.{name}": value for name, value in IMU_SETTINGS.items()}
    return "%YAML:1.0\n" + "".join(f"{name}: {value}\n" for name, value in settings.items())
