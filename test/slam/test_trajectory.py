import cv2
import numpy as np
import pytest

from underwater_detect.core.transforms import convert_to_position_quaternion
from underwater_detect.slam.trajectory import compute_relative_error, format_tum_line


def test_format_tum_line_epoch_timestamp_keeps_nanoseconds():
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(np.array([0, 0, np.pi / 2]))[0], (1, 2, 3)
    actual = format_tum_line(1_700_000_000_000_000_001, convert_to_position_quaternion(pose))
    assert actual == (
        "1700000000.000000001 1.0000000 2.0000000 3.0000000 "
        "0.0000000 0.0000000 0.7071068 0.7071068\n"
    )


def test_compute_relative_error_similar_trajectories_is_zero():
    pytest.importorskip("evo", reason="needs the slam extra")
    positions = np.random.default_rng(0).normal(size=(9, 3))
    rotation, _ = cv2.Rodrigues(np.array([0.3, -0.2, 1.0]))
    reference = dict(enumerate(positions.tolist()))
    trajectory = dict(enumerate((3 * positions @ rotation + 5).tolist()))
    assert compute_relative_error(trajectory, reference) == pytest.approx(0, abs=1e-9)
    assert compute_relative_error({0: trajectory[0]}, reference) is None
