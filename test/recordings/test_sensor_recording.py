from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from rosbags.convert import convert

from underwater_detect import InputError
from underwater_detect.messages.bag_writer import BagWriter
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.recordings.bags.bag import Bag
from underwater_detect.recordings.sensor_recording import open_sensor_recording
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.dive_bag import (
    DEPTH_TOPIC,
    IMAGE_TOPIC,
    IMU_TOPIC,
    RIGHT_FRAME,
    RIGHT_TOPIC,
    START_STAMP_NS,
    write_dive_bag,
)
from underwater_detect.simulation.imu import IMU_POSE
from underwater_detect.simulation.textures import seabed

DIVE = Dive(seabed(300, 0), size_wh=(64, 48), baseline_m=0.12)
VIEWS = list(DIVE.views(6))
STEREO_INERTIAL = {"topic": IMAGE_TOPIC, "right_topic": RIGHT_TOPIC, "imu_topic": IMU_TOPIC}


@pytest.fixture
def bag_path(tmp_path):
    return write_dive_bag(tmp_path / "bag", DIVE, VIEWS, depth=True, imu=True)


def rewrite_bag(path, convert_message):
    """`convert_message(topic, message)` returns the (topic, message) pairs that replace them."""
    bag = Bag(path)
    with closing(BagWriter(path.with_name("rewritten"))) as writer:
        for topic, log_time_ns, message in bag.read_messages(bag.topics):
            for new_topic, new_message in convert_message(topic, message):
                writer.write_message(new_topic, new_message, log_time_ns)
    return path.with_name("rewritten")


def shift_stamp(message, offset_ns):
    stamp = message.header.stamp
    stamp.sec, stamp.nanosec = divmod(get_stamp_ns(message) + offset_ns, 10**9)
    return message


def read_frames(path, **topics):
    warnings = []
    return list(open_sensor_recording(path, None, **topics).read_frames(warnings.append)), warnings


def assert_frames_match_views(frames, views):
    for frame, view in zip(frames, views, strict=True):
        np.testing.assert_array_equal(frame.image, view.image)
        np.testing.assert_array_equal(frame.right_image, view.right_image)


def test_sensor_recording_stereo_inertial_bag_gives_rig_and_measurements(bag_path):
    rig = open_sensor_recording(bag_path, None, **STEREO_INERTIAL).rig
    np.testing.assert_allclose(rig.right_pose, DIVE.right_camera.stereo_pose, atol=1e-9)
    np.testing.assert_allclose(rig.imu.pose, IMU_POSE, atol=1e-9)
    frames, warnings = read_frames(bag_path, **STEREO_INERTIAL)
    assert_frames_match_views(frames, VIEWS)
    assert not warnings
    for frame, view in zip(frames, VIEWS, strict=True):
        assert frame.stamp_ns == START_STAMP_NS + view.stamp_ns
        np.testing.assert_allclose(frame.imu_samples, view.imu_samples, atol=1e-8)


def test_sensor_recording_ros1_bag_gives_same_rig_and_frames(bag_path):
    ros1_path = bag_path.with_name("dive.bag")
    convert([bag_path], ros1_path, "sqlite3", 8, None, "file", None, None, [], [], [], [])
    rig = open_sensor_recording(ros1_path, None, **STEREO_INERTIAL).rig
    np.testing.assert_allclose(rig.imu.pose, IMU_POSE, atol=1e-9)
    assert_frames_match_views(read_frames(ros1_path, **STEREO_INERTIAL)[0], VIEWS)


@pytest.mark.parametrize(("name", "expected_k1"), [("image_raw", -0.3), ("image_rect", 0)])
def test_sensor_recording_topic_name_selects_raw_or_rectified_model(bag_path, name, expected_k1):
    def convert_message(topic, message):
        if topic.endswith("camera_info"):
            message = replace(message, d=np.array([-0.3, 0, 0, 0, 0]))
        yield topic.replace("image_raw", name), message

    path = rewrite_bag(bag_path, convert_message)
    rig = open_sensor_recording(
        path, None, topic=f"/camera/left/{name}", right_topic=f"/camera/right/{name}"
    ).rig
    assert rig.camera.distortion[0] == rig.right_camera.distortion[0] == expected_k1


def test_sensor_recording_missing_and_offset_right_images_pairs_the_rest(bag_path):
    def convert_message(topic, message):
        if topic != RIGHT_TOPIC:
            yield topic, message
        elif get_stamp_ns(message) != START_STAMP_NS + VIEWS[2].stamp_ns:
            yield topic, shift_stamp(message, 2 * 10**6)

    frames, warnings = read_frames(rewrite_bag(bag_path, convert_message), **STEREO_INERTIAL)
    assert_frames_match_views(frames, VIEWS[:2] + VIEWS[3:])
    assert len(warnings) == 1 and "Skipped 1 frames" in warnings[0]
    assert len(frames[2].imu_samples) == len(VIEWS[2].imu_samples) + len(VIEWS[3].imu_samples)


def test_sensor_recording_clock_steps_backward_stays_synchronized(bag_path):
    def convert_message(topic, message):
        is_late = topic != "/tf_static" and get_stamp_ns(message) > START_STAMP_NS + 80 * 10**6
        yield topic, shift_stamp(message, -60 * 10**9) if is_late else message

    frames, _ = read_frames(rewrite_bag(bag_path, convert_message), **STEREO_INERTIAL)
    assert_frames_match_views(frames, VIEWS)
    assert all(len(frame.imu_samples) and frame.imu_samples[0, 0] > -0.04 for frame in frames)


@pytest.mark.parametrize("offset_s", [-3600, 3600])
@pytest.mark.parametrize("shifted_topic", [RIGHT_TOPIC, IMU_TOPIC])
def test_sensor_recording_topic_on_another_clock_raises(bag_path, shifted_topic, offset_s):
    def convert_message(topic, message):
        yield topic, shift_stamp(message, offset_s * 10**9) if topic == shifted_topic else message

    with pytest.raises(InputError, match=f"{shifted_topic}.*one clock"):
        read_frames(rewrite_bag(bag_path, convert_message), **STEREO_INERTIAL)


def test_sensor_recording_only_other_image_topic_is_the_default(tmp_path):
    views = [view._replace(right_image=None) for view in VIEWS]
    path = write_dive_bag(tmp_path / "bag", DIVE, views, depth=True)
    frames, _ = read_frames(path, depth_topic=DEPTH_TOPIC)
    np.testing.assert_allclose(frames[3].depth, VIEWS[3].depth, atol=6e-4)


@pytest.mark.parametrize("has_camera_info", [True, False])
def test_sensor_recording_depth_of_another_camera_is_registered(bag_path, has_camera_info):
    def convert_message(topic, message):
        if topic == DEPTH_TOPIC:
            depth_mm = np.full((48, 64), 1000, "<u2").view(np.uint8).ravel()
            header = replace(message.header, frame_id=RIGHT_FRAME)
            message = replace(message, header=header, data=depth_mm)
        elif topic == "/camera/right/camera_info" and has_camera_info:
            topic = "/camera/depth/camera_info"
        yield topic, message

    path, topics = (
        rewrite_bag(bag_path, convert_message),
        {"topic": IMAGE_TOPIC, "depth_topic": DEPTH_TOPIC},
    )
    if has_camera_info:
        depth = read_frames(path, **topics)[0][0].depth
        assert not depth[:, :6].any() and np.allclose(depth[:, 6:], 1)  # 48 px × 0.12 m / 1 m
    else:
        with pytest.raises(InputError, match="aligned to the image"):
            read_frames(path, **topics)


@pytest.mark.parametrize(
    ("topics", "expected_message"),
    [
        ({"right_topic": RIGHT_TOPIC, "depth_topic": DEPTH_TOPIC}, "not both"),
        ({"topic": IMAGE_TOPIC, "right_topic": IMAGE_TOPIC}, "also the image topic"),
        ({"topic": RIGHT_TOPIC, "right_topic": IMAGE_TOPIC}, "swapped"),
        ({"topic": IMAGE_TOPIC, "imu_topic": "/imu"}, "no messages on /imu.*--imu-topic"),
    ],
)
def test_sensor_recording_invalid_topics_names_cause(bag_path, topics, expected_message):
    with pytest.raises(InputError, match=expected_message):
        open_sensor_recording(bag_path, None, **topics)
