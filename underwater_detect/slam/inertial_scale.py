"""A monocular trajectory's scale and its uncertainty, from the IMU.

ORB-SLAM3 reports its IMU as initialized after two seconds of any motion. At a constant velocity
the scale is unobservable, and its estimate is arbitrary.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.sensor_rig import ImuSamples
from underwater_detect.core.transforms import Transform

MIN_KNOT_INTERVAL_S = 0.9
MIN_WINDOW_COUNT = 8
MAX_SCALE_ERROR = 0.05
CONFIDENCE_STD_COUNT = 3
BIAS_PRIOR_WEIGHT = 0.01  # without rotation, the accelerometer's bias is not separable from gravity


class ScaleEstimate(NamedTuple):
    scale: float  # metres per unit of the trajectory
    std: float

    @property
    def is_precise(self) -> bool:
        return CONFIDENCE_STD_COUNT * self.std < MAX_SCALE_ERROR * self.scale

    @property
    def confirms_metres(self) -> bool:
        return abs(self.scale - 1) + CONFIDENCE_STD_COUNT * self.std < MAX_SCALE_ERROR


def integrate_specific_force(samples: ImuSamples, start_time_s: float) -> NDArray[np.float64]:
    """Return the mean specific force from `start_time_s` to the last sample, in that one's frame.

    The samples have absolute times.
    """
    periods_s = np.diff(samples[:, 0], prepend=start_time_s)
    mean_rate = np.average(samples[:, 1:4], axis=0, weights=periods_s)
    mean_force = np.average(samples[:, 4:], axis=0, weights=periods_s)
    half_rotation = cv2.Rodrigues(-mean_rate * periods_s.sum() / 2)[0]
    return np.asarray(half_rotation @ mean_force, np.float64)


def estimate_scale(
    times_s: NDArray[np.float64],
    poses: Mapping[int, Transform],
    forces: Mapping[int, NDArray[np.float64]],
    imu_pose: Transform,
    accurate_indices: Iterable[int],
) -> ScaleEstimate | None:
    """Regress the trajectory's acceleration on the IMU's, with unknown gravity and bias.

    `times_s`, the camera's `poses` and `integrate_specific_force`'s `forces` are by frame index.
    `imu_pose` is `ImuCalibration.pose`. Only the positions of the frames in the sorted
    `accurate_indices` are used. Return None if there are too few consecutive poses.
    """
    knots: list[int] = []
    for index in accurate_indices:
        if not knots or times_s[index] - times_s[knots[-1]] >= MIN_KNOT_INTERVAL_S:
            knots.append(index)
    window_rows = []
    for start, middle, end in zip(knots, knots[1:], knots[2:], strict=False):
        indices = range(start, end + 1)
        if all(index in poses and index in forces for index in indices):
            window_poses = np.array([poses[index] for index in indices])
            window_forces = np.array([forces[index] for index in indices[1:]])
            window_rows.append(
                _compare_window(
                    times_s[start : end + 1], middle - start, window_poses, window_forces, imu_pose
                )
            )
    if len(window_rows) < MIN_WINDOW_COUNT:
        return None
    rows = np.vstack(window_rows)
    prior = np.zeros((3, rows.shape[1]))
    prior[:, 4:7] = BIAS_PRIOR_WEIGHT * np.eye(3)
    design, target = np.hsplit(np.vstack([rows, prior]), [-1])
    inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    solution = inverse @ design.T @ target
    variance = np.square(design @ solution - target).sum() / (len(rows) - design.shape[1])
    inverse_scale = float(solution[0, 0])
    if inverse_scale <= 0:
        return None
    std = float(np.sqrt(variance * inverse[0, 0]))
    return ScaleEstimate(1 / inverse_scale, std / inverse_scale**2)


def _compare_window(
    times_s: NDArray[np.float64],
    middle_index: int,
    poses: NDArray[np.float64],
    forces: NDArray[np.float64],
    imu_pose: Transform,
) -> NDArray[np.float64]:
    """Return 3×8: the coefficients of 1 / scale, gravity and bias, then the visual acceleration.

    A second difference of positions is the acceleration averaged with triangular weights.
    """
    knots = [0, middle_index, -1]

    def differentiate_twice(positions: NDArray[np.float64]) -> NDArray[np.float64]:
        velocities = np.diff(positions[knots], axis=0) / np.diff(times_s[knots])[:, None]
        return np.asarray(2 * (velocities[1] - velocities[0]) / (times_s[-1] - times_s[0]))

    rotations = poses[1:, :3, :3] @ imu_pose[:3, :3]
    midpoints_s = (times_s[1:] + times_s[:-1]) / 2
    weights = np.interp(midpoints_s, times_s[knots], (0, 1, 0)) * np.diff(times_s)
    weights /= weights.sum()
    mean_force = np.einsum("n,nij,nj->i", weights, rotations, forces)
    mean_rotation = np.einsum("n,nij->ij", weights, rotations)
    camera_force = mean_force - differentiate_twice(poses[:, :3, :3] @ imu_pose[:3, 3])
    acceleration = differentiate_twice(poses[:, :3, 3])
    return np.column_stack([camera_force, np.eye(3), mean_rotation, acceleration])
