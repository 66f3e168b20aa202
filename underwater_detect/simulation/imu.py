"""IMU samples along a camera trajectory."""

from collections.abc import Callable

import numpy as np

from underwater_detect.core.sensor_rig import ImuSamples
from underwater_detect.core.transforms import Transform, build_transform

IMU_RATE_HZ = 200
# From the IMU's frame (x forward, y left, z up) to the camera's optical frame.
IMU_POSE = build_transform([[0, -1, 0], [0, 0, -1], [1, 0, 0]], (0.04, 0.03, -0.1))
GRAVITY = np.array([0, 0, -9.81])  # m/s²
# A consumer MEMS sensor: gyroscope xyz in rad/s, then accelerometer xyz in m/s².
NOISE_DENSITY = np.repeat([2e-4, 2e-3], 3)  # per √Hz
BIAS = np.array([0.002, -0.003, 0.001, 0.03, -0.02, 0.04])
DIFFERENTIATION_STEP_S = 1e-3


def simulate_imu(
    compute_pose: Callable[[float], Transform], duration_s: float, seed: int
) -> ImuSamples:
    """Return noisy, biased samples from time 0 to at least `duration_s`.

    `compute_pose` gives the camera-to-world transform at a time in seconds; the world's z is up.
    """
    step_s = DIFFERENTIATION_STEP_S
    times_s = np.arange(int(duration_s * IMU_RATE_HZ) + 2) / IMU_RATE_HZ
    measurements = np.empty((len(times_s), 6))
    for index, time_s in enumerate(times_s):
        before, pose, after = (compute_pose(time_s + k * step_s) @ IMU_POSE for k in (-1, 0, 1))
        rotation = before[:3, :3].T @ after[:3, :3]
        # cv2.Rodrigues rounds angles this small to zero.
        rotation_vector = (rotation - rotation.T)[(2, 0, 1), (1, 2, 0)] / 2
        acceleration = (before - 2 * pose + after)[:3, 3] / step_s**2
        measurements[index, :3] = rotation_vector / (2 * step_s)
        measurements[index, 3:] = pose[:3, :3].T @ (acceleration - GRAVITY)
    noise_std = NOISE_DENSITY * np.sqrt(IMU_RATE_HZ)
    noise = np.random.default_rng(seed).normal(0, noise_std, measurements.shape)
    return np.column_stack([times_s, measurements + BIAS + noise])
