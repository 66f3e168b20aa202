import time

import numpy as np
import pytest
from support import FRAME_PERIOD_NS, read_detection_records, write_bag

pytest.importorskip("vision_msgs", reason="needs ROS 2; `make test` installs it")

from mcap.reader import make_reader
from rclpy.serialization import deserialize_message

from tools.ros_harness import wait_until
from underwater_detect.messages.builder import read_detections
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.ros.message_types import get_message_class
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.textures import seabed


def test_replay_node_bag_publishes_frames_and_clock(harness, dive_views, tmp_path):
    bag = write_bag(tmp_path / "bag", [view.image for view in dive_views[:8]])
    harness.subscribe("detections")
    harness.subscribe("/clock", "rosgraph_msgs/msg/Clock")
    harness.start_node(use_sim_time=True, autostart=False)
    replay_node = harness.start_node("replay_node", recording=bag, rate=0.2)
    assert harness.change_state("configure")
    wait_until(
        lambda: all(map(harness.node.count_publishers, ("/clock", "detections"))), "discovery"
    )
    time.sleep(1)  # playback starts when the detector subscribes, so complete discovery first
    assert harness.change_state("activate")
    assert replay_node.process.wait(90) == 0, replay_node.log
    assert (
        harness.wait_for_message("detections", 10**9 + 7 * FRAME_PERIOD_NS).header.frame_id
        == "optical"
    )
    assert harness.received["/clock"][-1].clock.nanosec == 7 * FRAME_PERIOD_NS
    wait_until(lambda: harness.get_diagnostic_values().get("received") == "8")


def test_slam_node_static_images_publishes_pose_path_and_points(harness, tmp_path):
    dive = Dive(seabed(1000, 5), size_wh=(480, 360))
    bag = write_bag(tmp_path / "bag", [view.image for view in dive.views(90)], camera=dive.camera)
    kinds = {
        "pose": "geometry_msgs/msg/PoseStamped",
        "path": "nav_msgs/msg/Path",
        "points": "sensor_msgs/msg/PointCloud2",
    }
    for topic, kind in kinds.items():
        harness.subscribe(topic, kind)
    slam = harness.start_node("slam_node")
    wait_until(lambda: harness.node.count_publishers("pose"), "the SLAM node")
    harness.start_node()
    harness.start_node("replay_node", recording=bag, rate=0.4, loop=True)
    wait_until(lambda: any(len(m.poses) > 2 for m in harness.received["path"]), "a path", 120)
    assert wait_until(lambda: harness.received["points"])[-1].width > 100
    assert len({m.pose.position.x for m in harness.received["pose"]}) > 10
    assert not any(map(harness.node.count_publishers, ("odometry", "/tf")))  # no metric scale
    assert slam.stop() == 0 and "Traceback" not in slam.log


def test_run_command_saved_bag_is_readable_by_rclpy(run_cli, dive_views, tmp_path):
    source = write_bag(tmp_path / "in", [view.image for view in dive_views[:3]])
    run_cli("run", source, "-o", tmp_path / "out", "--save", "bag")
    with next((tmp_path / "out/bag").glob("*.mcap")).open("rb") as stream:
        read = [
            (channel.topic, deserialize_message(message.data, get_message_class(schema.name)))
            for schema, channel, message in make_reader(stream).iter_messages()
        ]
    assert {topic for topic, _ in read} == {
        "/detections",
        "/dynamic_mask",
        "/image_static",
        "/label_info",
    }
    detection_messages = [message for topic, message in read if topic == "/detections"]
    for message, line in zip(
        detection_messages, read_detection_records(tmp_path / "out"), strict=True
    ):
        assert get_stamp_ns(message) == line["stamp_ns"]
        assert np.allclose(
            read_detections(message).xyxy, [d["box"] for d in line["detections"]], atol=0.01
        )
    upstream = "RIHS01_214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968"
    assert upstream in (tmp_path / "out/bag/metadata.yaml").read_text()
