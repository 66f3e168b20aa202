from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect import InputError
from underwater_detect.core.transforms import build_transform
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.imu import IMU_POSE, IMU_RATE_HZ, simulate_imu
from underwater_detect.slam.inertial_scale import estimate_scale, integrate_specific_force
from underwater_detect.slam.preprocessing import ImuPreprocessor

TIMES_S = np.arange(150) / 10
SURGING_DIVE = Dive(None, surge_m=0.1)


def estimate_simulated_scale(compute_pose, true_scale, imu_pose=IMU_POSE):
    samples, rng = simulate_imu(compute_pose, TIMES_S[-1], 0), np.random.default_rng(0)
    poses, forces = {}, {}
    for index, (start, end) in enumerate(pairwise((TIMES_S * IMU_RATE_HZ).round().astype(int)), 1):
        poses[index] = compute_pose(TIMES_S[index])
        poses[index][:3, 3] = (poses[index][:3, 3] + rng.normal(0, 0.001, 3)) / true_scale
        forces[index] = integrate_specific_force(samples[start + 1 : end + 1], TIMES_S[index - 1])
    return estimate_scale(TIMES_S, poses, forces, imu_pose, poses)


@pytest.mark.parametrize("true_scale", [1, 14])
def test_estimate_scale_accelerating_camera_recovers_scale(true_scale):
    estimate = estimate_simulated_scale(SURGING_DIVE.compute_pose, true_scale)
    assert estimate.scale == pytest.approx(true_scale, rel=0.01) and estimate.is_precise
    assert estimate.confirms_metres == (true_scale == 1)


def test_estimate_scale_constant_velocity_is_not_precise():
    estimate = estimate_simulated_scale(lambda time_s: build_transform(None, (time_s, 0, 0)), 1)
    assert estimate is None or not estimate.is_precise


def test_estimate_scale_wrong_imu_rotation_is_not_precise():
    estimate = estimate_simulated_scale(SURGING_DIVE.compute_pose, 1, np.eye(4))
    assert estimate is None or not estimate.is_precise


def make_samples(offsets_s, force=9.81):
    return np.array([[offset_s, 0, 0, 0, 0, 0, force] for offset_s in offsets_s]).reshape(-1, 7)


@given(st.lists(st.lists(st.floats(-0.2, 0.1) | st.just(np.nan), max_size=6), max_size=12))
def test_imu_preprocessor_any_sample_times_gives_increasing_times_up_to_frame(frame_offsets_s):
    preprocessor, times_s = ImuPreprocessor(), []
    for index, offsets_s in enumerate(frame_offsets_s):
        samples = preprocessor.prepare_samples(make_samples(offsets_s), index / 10)
        if samples is not None:
            assert samples[-1, 0] == index / 10
            times_s += samples[:, 0].tolist()
    assert np.all(np.diff(times_s) > 0)


def test_imu_preprocessor_no_recent_sample_skips_frame():
    preprocessor = ImuPreprocessor()
    frames = (0, []), (0.1, [-0.01]), (0.2, []), (0.5, []), (0.6, [0])
    results = [
        preprocessor.prepare_samples(make_samples(offsets), time) for time, offsets in frames
    ]
    assert [samples is not None for samples in results] == [False, True, True, False, True]


@pytest.mark.parametrize("force", [0.02, 1.0])
def test_imu_preprocessor_acceleration_in_g_or_without_gravity_raises(force):
    with pytest.raises(InputError, match="m/s² that includes gravity"):
        ImuPreprocessor().prepare_samples(make_samples(np.linspace(-0.3, 0, 60), force), 0)
