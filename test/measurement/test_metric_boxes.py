from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.errors import InputError
from underwater_detect.core.rectification import undistort_points
from underwater_detect.core.sensor_rig import SensorRig
from underwater_detect.core.transforms import build_transform
from underwater_detect.measurement.box_geometry import measure_boxes_from_depth
from underwater_detect.measurement.stereo_matching import StereoBoxMatcher
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.dynamic_objects import OBJECT_DEPTH_M
from underwater_detect.simulation.scenes import school
from underwater_detect.simulation.textures import fish, seabed

DIVE = Dive(seabed(600, 1), school([fish(0)], 0.2), baseline_m=0.12)
SEABED_BOXES = np.array([[80.0, 40, 130, 90], [500, 380, 560, 450], [300, 60, 320, 80]])


@pytest.fixture(scope="module")
def view():
    return next(DIVE.views(1))


@pytest.fixture(scope="module")
def matcher():
    return StereoBoxMatcher(DIVE.build_rig(), DIVE.size_wh)


def find_fish_box(mask):
    x, y, width, height = cv2.boundingRect(mask)
    return np.array([[x, y, x + width, y + height]], float)


def render_raw_image(image, camera, rotation):
    """Return `DIVE`'s `image` as seen by `camera`, whose rays `rotation` takes to `DIVE`'s."""
    pixels = np.mgrid[:640, :480].T.reshape(-1, 2)
    projected = undistort_points(camera, pixels) @ (DIVE.camera.matrix @ rotation).T
    source_xy = (projected[:, :2] / projected[:, 2:]).reshape(480, 640, 2).astype(np.float32)
    return cv2.remap(image, source_xy, None, cv2.INTER_LINEAR)


@pytest.mark.parametrize("scale", [1, 3])
def test_stereo_box_matcher_rendered_dive_matches_true_position_and_size(view, scale):
    xyxy = np.vstack([find_fish_box(view.mask), SEABED_BOXES])
    images = [cv2.resize(i, None, fx=scale, fy=scale) for i in (view.image, view.right_image)]
    matcher = StereoBoxMatcher(DIVE.build_rig(), (640 * scale, 480 * scale))
    actual = matcher.measure_boxes(xyxy * scale, *images)
    expected = measure_boxes_from_depth(DIVE.camera, xyxy, view.depth)
    np.testing.assert_allclose(actual.centers_m, expected.centers_m, rtol=0.02)
    np.testing.assert_allclose(actual.sizes_m, expected.sizes_m, rtol=0.02)
    fish_length_m = 0.2 * 0.85 * 640 / DIVE.camera.matrix[0, 0] * OBJECT_DEPTH_M
    assert actual.sizes_m[0, 0] == pytest.approx(fish_length_m, rel=0.05)


@pytest.mark.parametrize(
    ("model", "distortion"),
    [("plumb_bob", [-0.2, 0.05, 0, 0, 0]), ("equidistant", [0.1, 0, 0, 0])],
)
def test_stereo_box_matcher_distorted_converging_cameras_match_truth(view, model, distortion):
    camera = replace(DIVE.camera, distortion=np.array(distortion, float), distortion_model=model)
    left_rotation, right_rotation = (
        cv2.Rodrigues(np.array(vector))[0] for vector in [(0, 0.08, 0.02), (0.02, -0.06, 0)]
    )
    right_pose = build_transform(left_rotation.T) @ build_transform(right_rotation, (0.12, 0, 0))
    matcher = StereoBoxMatcher(SensorRig(camera, camera, right_pose), DIVE.size_wh)
    actual = matcher.measure_boxes(
        find_fish_box(render_raw_image(view.mask, camera, left_rotation)),
        render_raw_image(view.image, camera, left_rotation),
        render_raw_image(view.right_image, camera, right_rotation),
    )
    expected = measure_boxes_from_depth(DIVE.camera, find_fish_box(view.mask), view.depth)
    np.testing.assert_allclose(actual.centers_m @ left_rotation.T, expected.centers_m, atol=0.015)
    np.testing.assert_allclose(actual.sizes_m, expected.sizes_m, rtol=0.08)


@pytest.mark.parametrize("case", ["no texture", "same image", "unrelated image", "outside right"])
def test_stereo_box_matcher_no_correspondence_gives_no_measurement(view, matcher, case):
    blank = np.full_like(view.image, 90)
    arguments = {
        "no texture": (SEABED_BOXES, blank, blank),
        "same image": (SEABED_BOXES, view.image, view.image),
        "unrelated image": (SEABED_BOXES, view.image, view.right_image[::-1].copy()),
        "outside right": (np.array([[0.0, 400, 24, 440]]), view.image, view.right_image),
    }[case]
    boxes = matcher.measure_boxes(*arguments)
    assert not boxes.is_measured.any() and not boxes.sizes_m.any()


@given(st.lists(st.tuples(*[st.floats(0, 1)] * 4), max_size=2))
def test_metric_boxes_any_box_gives_finite_row(view, matcher, corners):
    xyxy = np.sort(np.reshape(corners, (-1, 2, 2)), axis=1).reshape(-1, 4) * (DIVE.size_wh * 2)
    for boxes in (
        matcher.measure_boxes(xyxy, view.image, view.right_image),
        measure_boxes_from_depth(DIVE.camera, xyxy, view.seabed_depth[::4, ::4]),
    ):
        assert boxes.centers_m.shape == (len(xyxy), 3) and np.isfinite(boxes.centers_m).all()
        assert (boxes.sizes_m >= 0).all()


def test_stereo_box_matcher_other_right_aspect_ratio_raises(view, matcher):
    with pytest.raises(InputError, match="640×360"):
        matcher.measure_boxes(SEABED_BOXES, view.image, view.right_image[:360])


def test_measure_boxes_from_depth_invalid_pixels_are_ignored():
    matrix = np.array([[100, 0, 49.5], [0, 100, 49.5], [0, 0, 1]])
    camera = CameraCalibration((100, 100), matrix, np.zeros(5))
    depth_m = np.full((50, 50), np.nan)
    depth_m[34:36, 32:38], depth_m[36] = 2, 0
    boxes = measure_boxes_from_depth(camera, np.array([[50, 60, 90, 80], [0, 0, 9, 9]]), depth_m)
    np.testing.assert_allclose(boxes.centers_m, [(0.4, 0.4, 2), (0, 0, 0)])
    np.testing.assert_allclose(boxes.sizes_m, [(0.8, 0.4), (0, 0)])
