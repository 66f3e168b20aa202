"""The tf and odometry logic, which needs no ROS installation."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect.core.errors import FrameError
from underwater_detect.core.transforms import build_transform
from underwater_detect.messages.builder import MessageBuilder
from underwater_detect.messages.typestores import get_ros2_typestore
from underwater_detect.ros.map_localizer import BODY_TO_OPTICAL, MapLocalizer
from underwater_detect.ros.transform_buffer import TransformBuffer
from underwater_detect.slam.driver import TrackingResult

SECOND_NS = 10**9
build_tf_message = MessageBuilder(get_ros2_typestore().types.__getitem__, bytes).build_tf_message


def build_pose(translation=(0, 0, 0), rotation_vector=(0, 0, 0)):
    return build_transform(cv2.Rodrigues(np.array(rotation_vector, float))[0], translation)


CAMERA_TO_BASE = build_pose((0.3, 0, -0.1), (0, 0.5, 0)) @ np.linalg.inv(BODY_TO_OPTICAL)


class Robot:
    """Localizes poses, and delivers the published transforms back as `/tf` does."""

    def __init__(self, static_transforms=(("base_link", "optical", CAMERA_TO_BASE),)):
        self.buffer, self.localizer = TransformBuffer(), MapLocalizer("map", "base_link")
        self.buffer.add_static_message(build_tf_message(0, static_transforms))

    def add_transform(self, time_s, parent, child, pose):
        self.buffer.add_message(build_tf_message(round(time_s * 1e9), [(parent, child, pose)]))

    def localize_body(self, time_s, pose, map_index=1, **flags):
        stamp_ns = round(time_s * 1e9)
        tracking = TrackingResult(0, stamp_ns, pose, np.empty((0, 3)), map_index, False, **flags)
        tree = self.buffer.get_tree(["optical", "base_link", "map"], stamp_ns)
        localization = self.localizer.localize_body(tracking, "optical", tree)
        message = build_tf_message(stamp_ns, localization.transforms)
        self.buffer.ignore_message(message)
        self.buffer.add_message(message)
        return localization


def convert_to_camera_motion(base_motion):
    return np.linalg.inv(CAMERA_TO_BASE) @ base_motion @ CAMERA_TO_BASE


def list_edges(localization):
    return [(parent, child) for parent, child, _ in localization.transforms]


def test_map_localizer_no_tf_tree_uses_rep_103_axes():
    robot = Robot(())
    assert robot.localize_body(0, np.eye(4)).twist is None
    localization = robot.localize_body(0.5, build_pose((0.1, 0.2, 1)))  # right, down, forward
    np.testing.assert_allclose(localization.body_to_map, build_pose((1, -0.1, -0.2)), atol=1e-9)
    np.testing.assert_allclose(localization.twist.linear, (2, -0.2, -0.4))
    assert localization.body_frame == "optical_body"
    assert list_edges(localization) == [("optical", "optical_body"), ("map", "optical")]
    body_to_optical, optical_to_map = (pose for _, _, pose in localization.transforms)
    np.testing.assert_allclose(optical_to_map @ body_to_optical, localization.body_to_map)


def test_map_localizer_drifting_odom_is_corrected_by_map_to_odom():
    robot, start, motion = (
        Robot(),
        build_pose((5, 2, -9), (0, 0, 1)),
        build_pose((1, 0, 0), (0, 0, 0.2)),
    )
    robot.add_transform(0, "odom", "base_link", start)
    np.testing.assert_allclose(
        robot.localize_body(0, np.eye(4)).transforms[0][2], np.eye(4), atol=1e-9
    )
    for time_s, x in ((0.9, 1.2), (1.1, 1.4)):
        robot.add_transform(time_s, "odom", "base_link", start @ build_pose((x, 0, 0)))
    localization = robot.localize_body(1, convert_to_camera_motion(motion))
    assert list_edges(localization) == [("map", "odom")] and localization.body_frame == "base_link"
    base_to_map = localization.transforms[0][2] @ start @ build_pose((1.3, 0, 0))
    np.testing.assert_allclose(
        [base_to_map, localization.body_to_map], [start @ motion] * 2, atol=1e-9
    )
    np.testing.assert_allclose(localization.twist.angular, (0, 0, 0.2), atol=1e-9)


FRAMES = ("optical", "camera_link", "base_link", "odom", "map", "earth")


@given(st.permutations(FRAMES), st.lists(st.integers(-1, 4), min_size=5, max_size=5))
def test_map_localizer_any_tree_adds_no_second_parent_or_cycle(frames, parent_indices):
    parents = {
        child: frames[min(parent_index, index)]
        for index, (child, parent_index) in enumerate(zip(frames[1:], parent_indices, strict=True))
        if parent_index >= 0
    }
    robot = Robot([(parent, child, build_pose((1, 0, 0))) for child, parent in parents.items()])
    for parent, child in list_edges(robot.localize_body(0, np.eye(4))):
        assert child not in parents
        parents[child] = parent
    for frame in FRAMES:
        for _ in FRAMES:
            frame = parents.get(frame)
        assert frame is None


def test_map_localizer_other_publishers_appear_yields_their_frames():
    robot = Robot()
    assert list_edges(robot.localize_body(0, np.eye(4))) == [("map", "base_link")]
    assert list_edges(robot.localize_body(0.1, np.eye(4))) == [("map", "base_link")]
    robot.add_transform(0.2, "odom", "base_link", np.eye(4))
    assert list_edges(robot.localize_body(0.2, np.eye(4))) == [("map", "odom")]
    robot.add_transform(0.25, "map", "odom", np.eye(4))
    localization = robot.localize_body(0.25, np.eye(4))
    assert not localization.transforms and "another node" in localization.warning


def test_map_localizer_stale_transforms_are_not_used():
    robot = Robot()
    robot.add_transform(0, "odom", "base_link", np.eye(4))
    localization = robot.localize_body(3, np.eye(4))
    assert not localization.transforms and "'odom'" in localization.warning
    np.testing.assert_allclose(localization.body_to_map, np.eye(4), atol=1e-9)
    robot = Robot(())
    robot.add_transform(0, "base_link", "optical", CAMERA_TO_BASE)
    with pytest.raises(FrameError, match="'base_link' and 'optical'"):
        robot.localize_body(3, np.eye(4))


def test_map_localizer_new_map_and_merge_keep_pose_continuous():
    robot = Robot(())
    steps = [(0, 0, 1), (1, 2, 1), (2, 0, 2), (3, 1, 2), (3.1, 3.1, 2)]  # time, forward, map index
    localizations = [robot.localize_body(t, build_pose((0, 0, z)), index) for t, z, index in steps]
    positions_x = [localization.body_to_map[0, 3] for localization in localizations]
    assert positions_x == pytest.approx([0, 2, 2, 3, 3.1])
    assert localizations[2].twist is None


def test_map_localizer_gravity_aligned_map_keeps_vertical_and_position():
    robot, pitch = Robot(), build_pose(rotation_vector=(0, 0.3, 0))
    robot.localize_body(0, np.eye(4))
    robot.localize_body(1, convert_to_camera_motion(build_pose((1, 0, 0))))
    base_to_slam = build_pose((7, 8, 9), (0, 0, 2)) @ pitch
    localization = robot.localize_body(
        1.1, base_to_slam @ CAMERA_TO_BASE, 2, is_gravity_aligned=True
    )
    np.testing.assert_allclose(localization.body_to_map, build_pose((1, 0, 0)) @ pitch, atol=1e-9)


def test_transform_buffer_clock_restart_discards_old_samples():
    robot = Robot()
    for time_s, x in ((1, 10), (5, 50), (0.5, 1), (1.5, 2)):
        robot.add_transform(time_s, "odom", "base_link", build_pose((x, 0, 0)))
    tree = robot.buffer.get_tree(["base_link"], SECOND_NS)
    assert tree.find_transform("odom", "base_link")[0, 3] == pytest.approx(1.5)
