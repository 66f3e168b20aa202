"""`detections_3d` from a stereo pair, over real DDS."""

import itertools
import time
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("vision_msgs", reason="needs ROS 2; `make test` installs it")

from tools.ros_harness import wait_until
from underwater_detect.core.calibration import CAMERA_INFO
from underwater_detect.measurement.box_geometry import measure_boxes_from_depth
from underwater_detect.messages.builder import DETECTIONS_3D, read_detections
from underwater_detect.ros.message_types import LATCHED_QOS, message_builder
from underwater_detect.simulation.scenes import create_demo_dive


def test_detector_node_stereo_pair_publishes_true_position_and_size(harness):
    dive = replace(create_demo_dive(), baseline_m=0.12)
    view = next(dive.views(1))
    topics = "/left/image_rect", "/right/image_rect"
    image_publishers = list(map(harness.create_publisher, topics))
    info_publishers = [
        harness.create_publisher(topic, CAMERA_INFO)
        for topic in ("camera_info", "right/camera_info")
    ]
    harness.subscribe("detections")
    harness.subscribe("detections_3d", DETECTIONS_3D)
    harness.subscribe("right/image_static/source_topic", "std_msgs/msg/String", qos=LATCHED_QOS)
    harness.start_node(remap=[f"image:={topics[0]}", f"right/image:={topics[1]}"])
    harness.wait_for_subscribers(*image_publishers, *info_publishers)
    stamps_ns = itertools.count(10**9, 10**8)

    def publish_pair():
        stamp_ns = next(stamps_ns)
        header = message_builder.build_header(stamp_ns, "optical")
        for publisher, image in zip(image_publishers, (view.image, view.right_image), strict=True):
            publisher.publish(message_builder.build_image(header, image))
        time.sleep(0.2)
        return harness.diagnostic_status.message if harness.diagnostic_status else ""

    wait_until(lambda: "detections_3d: no camera_info has been received" in publish_pair())
    assert harness.received["detections"] and not harness.received["detections_3d"]
    for publisher, camera in zip(info_publishers, (dive.camera, dive.right_camera), strict=True):
        info = message_builder.build_camera_info(message_builder.build_header(0, "optical"), camera)
        info.k[[0, 4]], info.d[0] = 300, -0.3  # the raw camera's, which must be ignored
        publisher.publish(info)
    wait_until(lambda: publish_pair() and harness.received["detections_3d"])
    assert harness.received["right/image_static/source_topic"][0].data == topics[1]

    message = harness.received["detections_3d"][0]
    stamp = message.header.stamp
    boxes_2d = harness.wait_for_message("detections", stamp.sec * 10**9 + stamp.nanosec)
    expected = measure_boxes_from_depth(dive.camera, read_detections(boxes_2d).xyxy, view.depth)
    track_ids = [detection.id for detection in boxes_2d.detections]
    assert message.header.frame_id == "optical" and len(message.detections) >= 3
    for detection in message.detections:
        index, center = track_ids.index(detection.id), detection.bbox.center.position
        assert detection.results[0].pose.pose.position == center
        assert detection.results[0].hypothesis == boxes_2d.detections[index].results[0].hypothesis
        size = detection.bbox.size
        np.testing.assert_allclose((center.x, center.y, center.z), expected.centers_m[index], 0.03)
        np.testing.assert_allclose((size.x, size.y), expected.sizes_m[index], 0.03)
