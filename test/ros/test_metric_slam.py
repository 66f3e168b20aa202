"""`slam_node`'s metric modes, `odometry` and tf, over real DDS."""

import time

import numpy as np
import pytest

pytest.importorskip("tf2_msgs", reason="needs ROS 2; `make test` installs it")

from std_msgs.msg import String

from tools.ros_harness import wait_until
from underwater_detect.core.calibration import CAMERA_INFO
from underwater_detect.core.sensor_rig import IMU
from underwater_detect.core.transforms import (
    TF_MESSAGE,
    build_transform,
    convert_to_transform,
    read_transforms,
)
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.ros.message_types import (
    LATCHED_QOS,
    STATIC_TF_QOS,
    get_message_class,
    message_builder,
)
from underwater_detect.simulation import dive_bag
from underwater_detect.simulation.dive import FPS, Dive
from underwater_detect.simulation.imu import IMU_POSE
from underwater_detect.simulation.textures import seabed

ODOMETRY = "nav_msgs/msg/Odometry"
pytestmark = pytest.mark.usefixtures("orbslam3")


def read_pose(pose):
    position, rotation = pose.position, pose.orientation
    return convert_to_transform(
        [position.x, position.y, position.z, rotation.x, rotation.y, rotation.z, rotation.w]
    )


def compute_base_pose(dive, message):
    """Return the true pose of `base_link` in the world at `message`'s stamp."""
    return dive.compute_pose((get_stamp_ns(message) - dive_bag.START_STAMP_NS) / 1e9) @ IMU_POSE


def test_slam_node_replayed_stereo_bag_publishes_metric_base_link_odometry(harness, tmp_path):
    dive = Dive(seabed(900, 5), size_wh=(480, 360), baseline_m=0.12)
    views = list(dive.views(40))
    bag = dive_bag.write_dive_bag(tmp_path / "bag", dive, views, imu=True)
    for topic, type_name in (("odometry", ODOMETRY), ("/tf", TF_MESSAGE), ("imu", IMU)):
        harness.subscribe(topic, type_name, qos=1000)
    slam = harness.start_node("slam_node", mode="stereo")
    harness.start_node()
    wait_until(lambda: harness.node.count_subscribers("right/image_static"), "both nodes", 90)
    topics = {"right_topic": dive_bag.RIGHT_TOPIC, "imu_topic": dive_bag.IMU_TOPIC}
    replay = harness.start_node("replay_node", recording=bag, rate=0.2, **topics)
    assert replay.process.wait(90) == 0, replay.log
    last_stamp_ns = dive_bag.START_STAMP_NS + views[-1].stamp_ns
    last = harness.wait_for_message("odometry", last_stamp_ns)

    first = harness.received["odometry"][0]
    assert (last.header.frame_id, last.child_frame_id) == ("map", "base_link")
    expected_pose = np.linalg.inv(compute_base_pose(dive, first)) @ compute_base_pose(dive, last)
    assert np.linalg.norm(expected_pose[:3, 3]) > 0.25
    np.testing.assert_allclose(read_pose(last.pose.pose), expected_pose, atol=0.02)
    edges = {edge[:2] for message in harness.received["/tf"] for edge in read_transforms(message)}
    assert edges == {("map", "base_link")}
    last_sample = harness.received["imu"][-1]
    offset_s, *_, force_z = views[-1].imu_samples[-1]
    assert get_stamp_ns(last_sample) == pytest.approx(last_stamp_ns + offset_s * 1e9, abs=1000)
    assert last_sample.linear_acceleration.z == force_z
    assert slam.stop() == 0 and "Traceback" not in slam.log


@pytest.mark.parametrize(("mode", "tolerance"), [("rgbd", 0.04), ("rgbd-inertial", 0.12)])
def test_slam_node_depth_and_robot_odometry_publishes_map_to_odom(harness, mode, tolerance):
    dive, builder = Dive(seabed(900, 5), size_wh=(480, 360), surge_m=0.1), message_builder
    outputs = {"odometry": ODOMETRY, "/tf": TF_MESSAGE, "pose": "geometry_msgs/msg/PoseStamped"}
    for topic, type_name in outputs.items():
        harness.subscribe(topic, type_name)
    image, depth = map(harness.create_publisher, ("image_static", "depth_static"))
    info = harness.create_publisher("camera_info", CAMERA_INFO)
    imu = harness.node.create_publisher(get_message_class(IMU), "imu", 100)
    tf = harness.create_publisher("/tf", TF_MESSAGE)
    static_tf = harness.node.create_publisher(
        get_message_class(TF_MESSAGE), "/tf_static", STATIC_TF_QOS
    )
    source = harness.node.create_publisher(String, "image_static/source_topic", LATCHED_QOS)
    source.publish(String(data="/camera/image_rect"))
    camera_info = builder.build_camera_info(builder.build_header(0, "optical"), dive.camera)
    camera_info.k[[0, 4]], camera_info.d[0] = 200, -0.3  # the raw camera's, which must be ignored
    mount_message = builder.build_tf_message(0, [("base_link", "optical", np.linalg.inv(IMU_POSE))])
    if mode == "rgbd":  # the inertial case starts without it
        static_tf.publish(mount_message)
    slam = harness.start_node("slam_node", mode=mode)
    harness.wait_for_subscribers(image, depth, info, static_tf)
    odom_drift = build_transform(translation=(0.02, 0, 0))  # per frame

    def compute_odom_pose(index, view):
        return np.linalg.matrix_power(odom_drift, index) @ view.pose @ IMU_POSE

    for index, view in enumerate(dive.views(200)):
        stamp_ns = dive_bag.START_STAMP_NS + view.stamp_ns
        header = builder.build_header(stamp_ns, "optical")
        transforms = [("odom", "base_link", compute_odom_pose(index, view))]
        tf.publish(builder.build_tf_message(stamp_ns, transforms))
        for offset_s, *measurement in view.imu_samples.tolist():
            imu_header = builder.build_header(stamp_ns + round(offset_s * 1e9), "base_link")
            imu.publish(builder.build_imu(imu_header, measurement))
        info.publish(camera_info)
        time.sleep(0.07)
        depth.publish(builder.build_depth_image(header, view.depth))
        image.publish(builder.build_image(header, view.image))
        if index == 0 and mode == "rgbd-inertial":
            wait_until(lambda: "Dropped a frame" in slam.log, "the missing transform")
            static_tf.publish(mount_message)
        if len(harness.received["odometry"]) >= 15:
            break

    odometry = harness.wait_for_message("odometry", stamp_ns)
    base_to_map = read_pose(odometry.pose.pose)
    first_stamp_ns = get_stamp_ns(harness.received["odometry"][0])
    first_index = round((first_stamp_ns - dive_bag.START_STAMP_NS) * FPS / 1e9)
    expected_pose = compute_odom_pose(
        first_index, view
    )  # the drift after the first pose is removed
    np.testing.assert_allclose(base_to_map, expected_pose, atol=tolerance)
    assert ("the IMU's initialization" in slam.log) == (mode == "rgbd-inertial")
    camera_to_map = read_pose(harness.wait_for_message("pose", stamp_ns).pose)
    np.testing.assert_allclose(camera_to_map @ IMU_POSE, base_to_map, atol=1e-6)

    def find_corrections():
        transforms = [
            item for message in harness.received["/tf"] for item in read_transforms(message)
        ]
        corrections = [item for item in transforms if item.parent != "odom"]
        return corrections if corrections and corrections[-1].stamp_ns == stamp_ns else None

    corrections = wait_until(find_corrections, "the last transform")
    assert {item[:2] for item in corrections} == {("map", "odom")}
    odom_to_map = convert_to_transform(corrections[-1].position_quaternion)
    np.testing.assert_allclose(odom_to_map @ compute_odom_pose(index, view), base_to_map, atol=1e-6)
    assert slam.stop() == 0 and "Traceback" not in slam.log
