import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.rectification import undistort_points
from underwater_detect.reconstruction.cameras import Undistortion, create_camera
from underwater_detect.reconstruction.features import extract_features, match_descriptors
from underwater_detect.reconstruction.interpolation import fill_unknown_pixels
from underwater_detect.reconstruction.keyframe_selection import KeyframeSelector
from underwater_detect.simulation.textures import seabed


@pytest.mark.parametrize(
    ("model", "distortion"),
    [
        ("plumb_bob", [0.2, -0.05, 0.002, -0.001, 0]),
        ("plumb_bob", [-0.2, 0.05, 0, 0, 0.01]),
        ("rational_polynomial", [0.3, 0.02, 0.001, 0, 0, 0.2, 0.01, 0]),
        ("equidistant", [0.05, -0.01, 0.002, 0]),
    ],
)
def test_undistortion_each_lens_model_agrees_with_opencv(model, distortion):
    matrix = np.array([[150, 0, 83.0], [0, 155, 57.0], [0, 0, 1]])
    calibration = CameraCalibration((160, 120), matrix, np.array(distortion), model)
    undistortion = Undistortion(create_camera((160, 120), calibration))
    pixels = np.array([[3, 4], [70, 50], [120, 90]])
    source_xy = undistortion.source_positions_xy[pixels[:, 1], pixels[:, 0]]
    expected_xy = (undistort_points(calibration, source_xy) @ undistortion.matrix.T)[:, :2]
    assert np.allclose(pixels, expected_xy, atol=0.05)
    assert np.allclose(undistortion.undistort_points(source_xy + 0.5), pixels + 0.5, atol=0.01)


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1), st.integers(0, 99))
def test_fill_unknown_pixels_any_pattern_keeps_known_values_and_range(
    width, height, fraction, seed
):
    rng = np.random.default_rng(seed)
    values = rng.uniform(2, 3, (height, width)).astype(np.float32)
    is_known = rng.random(values.shape) < fraction
    is_known[rng.integers(height), rng.integers(width)] = True
    filled = fill_unknown_pixels(np.where(is_known, values, np.nan), is_known)
    assert np.array_equal(filled[is_known], values[is_known])
    assert filled.min() > 1.999 and filled.max() < 3.001


def test_features_rotated_by_half_turn_match_about_the_center_and_avoid_the_mask():
    image, mask = seabed(200, seed=0), np.zeros((200, 200), np.uint8)
    mask[:, :80] = 255
    first_xy, first = extract_features(image, mask, 300)
    second_xy, second = extract_features(cv2.flip(image, -1), np.zeros_like(mask), 600)
    matches = match_descriptors(first, second)
    assert len(matches) > 100 and first_xy[:, 0].min() >= 80
    sums_xy = first_xy[matches[:, 0]] + second_xy[matches[:, 1]]
    assert np.allclose(np.median(sums_xy, axis=0), 200, atol=0.05)


@pytest.mark.parametrize("repeat_count", [1, 3])
def test_keyframe_selector_count_depends_on_distance_not_duration(repeat_count):
    texture, selector, count = seabed(400, seed=0), KeyframeSelector(), 0
    for offset in np.repeat(np.arange(0, 100, 5), repeat_count):
        assert selector.track_frame(texture[:120, offset : offset + 200]) or not count
        count += selector.select_frame(None)
    assert count == 7  # every 15 pixels: the first step beyond 6% of 200
