"""The node in its own process, over real DDS."""

import random
import signal
import sys
import time

import cv2
import numpy as np
import pytest
from support import FRAME_PERIOD_NS, make_noise_image

pytest.importorskip("vision_msgs", reason="needs ROS 2; `make test` installs it")

from rcl_interfaces.srv import DescribeParameters, GetParameters
from sensor_msgs.msg import Image

from tools.malformed_messages import generate_malformed_fields
from tools.ros_harness import wait_until
from underwater_detect.core.calibration import CAMERA_INFO, CameraCalibration
from underwater_detect.messages.builder import DETECTIONS_3D, LABEL_INFO
from underwater_detect.messages.image_decoder import (
    COMPRESSED_IMAGE,
    IMAGE,
    ImageDecoder,
    decode_depth,
)
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.processing.topics import TOPICS
from underwater_detect.ros.message_types import LATCHED_QOS, message_builder

OK, WARN, ERROR, STALE = (bytes([level]) for level in range(4))


def build_image_message(image, stamp_ns):
    return message_builder.build_image(message_builder.build_header(stamp_ns, "camera"), image)


def start_detector(harness, *topics, **parameters):
    for topic in ("detections", *topics):
        harness.subscribe(topic)
    camera = harness.create_publisher()
    node = harness.start_node(**parameters)
    harness.wait_for_subscribers(camera)
    return node, camera


def test_detector_node_all_outputs_subscribed_copies_source_header(harness, dive_views):
    _, camera = start_detector(harness, *list(TOPICS)[1:])
    harness.subscribe("label_info", LABEL_INFO, qos=LATCHED_QOS)
    detections_message = harness.publish_and_wait(camera, dive_views[0].image, 1234567890123)
    outputs = {topic: harness.wait_for_message(topic, 1234567890123) for topic in TOPICS}
    assert {message.header.frame_id for message in outputs.values()} == {"camera"}
    assert (outputs["dynamic_mask"].encoding, outputs["image_static"].encoding) == ("mono8", "bgr8")
    assert ImageDecoder()(outputs["image_annotated/compressed"]).shape == (360, 640, 3)
    assert len(outputs["annotations"].points) == 8 * len(detections_message.detections) > 0
    labels = wait_until(lambda: harness.received["label_info"])[0]
    assert "echinus" in [entry.class_name for entry in labels.class_map]
    assert (
        harness.publish_and_wait(camera, dive_views[0].image[..., 0], 5, "image_static").encoding
        == "mono8"
    )


def test_detector_node_camera_restarts_with_other_type_or_qos_resubscribes(harness, dive_views):
    harness.subscribe("dynamic_mask")
    harness.start_node()
    assert harness.wait_for_diagnostic("Nothing publishes /image").level == STALE
    other_camera = harness.create_publisher("/cam/image_raw")
    harness.wait_for_diagnostic("Remap 'image' to one of: /cam/image_raw.")
    harness.node.destroy_publisher(other_camera)

    publisher_configs = [{}, {"reliable": False}, {"message_type": COMPRESSED_IMAGE}, {}]
    for index, config in enumerate(publisher_configs, 1):
        camera, image = harness.create_publisher(**config), dive_views[0].image[: 80 * index]
        build_message = (
            message_builder.build_compressed_image
            if "message_type" in config
            else message_builder.build_image
        )
        message = build_message(message_builder.build_header(index, "camera"), image)

        def publish_and_get_masks(camera=camera, message=message, index=index):
            camera.publish(message)
            time.sleep(0.1)
            return [m for m in harness.received["dynamic_mask"] if get_stamp_ns(m) == index]

        assert wait_until(publish_and_get_masks, str(config))[0].height == 80 * index
        harness.node.destroy_publisher(camera)
        time.sleep(0.5)


def test_detector_node_type_or_qos_mismatch_reports_cause(harness):
    harness.start_node(reliability="reliable")
    camera = harness.create_publisher(message_type=CAMERA_INFO)
    harness.wait_for_diagnostic("/image carries sensor_msgs/msg/CameraInfo")
    harness.node.destroy_publisher(camera)
    harness.wait_for_diagnostic("Nothing publishes")
    harness.create_publisher(reliable=False)
    harness.wait_for_diagnostic("published best-effort, but `reliability` asks for reliable")


def test_detector_node_large_best_effort_frames_are_delivered(harness):
    from rclpy.qos import qos_profile_sensor_data

    harness.subscribe("image_static", qos=qos_profile_sensor_data)
    camera = harness.create_publisher(reliable=False)
    harness.start_node()
    harness.wait_for_subscribers(camera)
    image = np.full((1080, 1920, 3), 90, np.uint8)
    assert all(
        harness.publish_and_wait(camera, image, n * FRAME_PERIOD_NS, "image_static")
        for n in range(15)
    )


def test_detector_node_overload_drops_old_frames_in_order(harness, dive_views):
    _, camera = start_detector(harness, precision="float", threads=1)
    for index in range(200):
        camera.publish(build_image_message(dive_views[index % 24].image, index * FRAME_PERIOD_NS))
        time.sleep(0.002)
    harness.wait_for_message("detections", 199 * FRAME_PERIOD_NS)
    stamps_ns = [get_stamp_ns(message) for message in harness.received["detections"]]
    assert stamps_ns == sorted(set(stamps_ns)) and len(stamps_ns) < 200
    wait_until(lambda: harness.get_diagnostic_values().get("published") == str(len(stamps_ns)))
    counts = harness.get_diagnostic_values()
    assert int(counts["dropped"]) == int(counts["received"]) - len(stamps_ns) > 0


def test_detector_node_suspended_subscriber_does_not_block(harness, dive_views):
    _, camera = start_detector(harness, "image_static")
    code = (
        "import rclpy; from sensor_msgs.msg import Image; rclpy.init(); n = rclpy.create_node('v');"
        "n.create_subscription(Image, 'image_static', lambda _: print('got', flush=True), 1);"
        "rclpy.spin(n)"
    )
    viewer, stamps_ns = (
        harness.start_process([sys.executable, "-c", code]),
        iter(range(0, 10**12, FRAME_PERIOD_NS)),
    )
    wait_until(
        lambda: (
            harness.publish_and_wait(camera, dive_views[0].image, next(stamps_ns))
            and "got" in viewer.log
        )
    )
    viewer.process.send_signal(signal.SIGSTOP)
    try:
        assert all(
            harness.publish_and_wait(camera, v.image, next(stamps_ns), "image_static")
            for v in dive_views * 3
        )
    finally:
        viewer.process.kill()


def test_detector_node_malformed_frames_are_counted_and_skipped(harness, dive_views):
    node, camera = start_detector(harness)
    rng = random.Random(0)
    for index in range(10_000):  # until the node reports: on a busy computer, a burst goes stale
        camera.publish(
            Image(header=message_builder.build_header(index, ""), **generate_malformed_fields(rng))
        )
        time.sleep(0.004)
        if (
            index >= 300
            and (status := harness.diagnostic_status)
            and "Dropping bad frames" in status.message
        ):
            break
    assert "Dropping bad frames" in status.message and status.level == WARN
    assert harness.publish_and_wait(camera, dive_views[0].image, 10**9).detections
    assert (
        int(harness.get_diagnostic_values()["bad frames"]) > 0
        and harness.get_diagnostic_values()["failures"] == "0"
    )
    assert "Traceback" not in node.log


def test_detector_node_inference_failure_publishes_nothing(harness, dive_views, tmp_path):
    import onnx
    from onnx.numpy_helper import from_array, to_array

    from underwater_detect.core.file_io import MODELS_DIRECTORY

    model = onnx.load(MODELS_DIRECTORY / "reefnet.onnx")
    bias = next(t for t in model.graph.initializer if t.name == "network.mask.bias")
    bias.CopyFrom(from_array(to_array(bias) * np.nan, bias.name))
    onnx.save(model, tmp_path / "broken.onnx")
    node, camera = start_detector(harness, "dynamic_mask", model=tmp_path / "broken.onnx")
    camera.publish(build_image_message(dive_views[0].image, 1))
    assert harness.wait_for_diagnostic("Inference failed").level == ERROR
    assert "Traceback" in node.log and "worker.py" in node.log
    assert harness.set_parameter("model", "reefnet").successful
    harness.publish_and_wait(camera, dive_views[0].image, 2, "dynamic_mask")
    assert [
        get_stamp_ns(m) for m in harness.received["dynamic_mask"] + harness.received["detections"]
    ] in (
        [2],
        [2, 2],
    )


def test_detector_node_parameter_change_is_applied_or_rejected(harness, dive_views):
    node, camera = start_detector(harness, "dynamic_mask", confidnce=0.5, use_sim_time=True)
    assert "There is no parameter confidnce; it is ignored. Did you mean confidence?" in node.log
    default_mask = ImageDecoder()(
        harness.publish_and_wait(camera, dive_views[0].image, 30 * 10**9, "dynamic_mask")
    )
    invalid_values = [
        ("confidence", 1.5, "range"),
        ("model", "nope", "no model"),
        ("calibration", "missing.yaml", "missing.yaml"),
        ("classes", ["yeti"], "yeti"),
    ]
    for name, value, reason in [
        *invalid_values,
        ("mask.margin", "wide", "integer"),
        ("device", "cuda:9", "cuda:9"),
    ]:
        result = harness.set_parameter(name, value)
        assert not result.successful and reason in result.reason
    request = GetParameters.Request(names=["model"])
    assert (
        harness.call_service(GetParameters, "get_parameters", request).values[0].string_value
        == "reefnet"
    )
    request = DescribeParameters.Request(names=["mask.margin"])
    descriptor = harness.call_service(
        DescribeParameters, "describe_parameters", request
    ).descriptors[0]
    assert descriptor.description and descriptor.integer_range[0].to_value == 256

    assert harness.set_parameter("mask.invert", True).successful
    inverted = ImageDecoder()(
        harness.publish_and_wait(camera, dive_views[0].image, 20 * 10**9, "dynamic_mask")
    )
    assert np.array_equal(
        inverted, 255 - default_mask
    )  # the clock went back, so the state was reset
    assert harness.set_parameter("confidence", 1).successful
    assert not harness.publish_and_wait(camera, dive_views[0].image, 10 * 10**9).detections
    assert "confidnce" in harness.wait_for_diagnostic("Unknown parameters").message


def test_detector_node_repeated_lifecycle_cycles_leak_nothing(harness, dive_views):
    harness.subscribe("detections")
    camera, node, resource_usage = (
        harness.create_publisher(),
        harness.start_node(autostart=False),
        [],
    )
    assert not harness.change_state("activate") and not camera.get_subscription_count()
    for cycle in range(6):
        assert harness.change_state("configure") and harness.change_state("activate")
        harness.wait_for_subscribers(camera)
        assert harness.publish_and_wait(camera, dive_views[0].image, cycle).detections
        assert harness.change_state("deactivate") and harness.change_state("cleanup")
        wait_until(lambda: not camera.get_subscription_count())
        resource_usage.append((node.read_proc_status("Threads"), node.read_proc_status("VmRSS")))
    assert (
        resource_usage[-1][0] <= resource_usage[1][0]
        and resource_usage[-1][1] < 1.1 * resource_usage[2][1]
    )
    assert harness.set_parameter("model", "nope").successful and not harness.change_state(
        "configure"
    )
    assert harness.change_state("shutdown") and node.stop() == 0


def test_detector_node_incomplete_stereo_pair_is_dropped(harness, dive_views):
    right = harness.create_publisher("right/image")
    _, left = start_detector(harness, "image_static", "right/image_static")
    for index in range(9):
        cameras = [(left, 0), (right, 10**6)][:: 1 if index % 2 else -1]
        for camera, offset in cameras[: 1 if index % 3 == 1 else 2]:
            camera.publish(
                build_image_message(dive_views[index].image, index * FRAME_PERIOD_NS + offset)
            )
        if index % 3 != 1:
            harness.wait_for_message("right/image_static", index * FRAME_PERIOD_NS + 10**6)
            harness.wait_for_message("image_static", index * FRAME_PERIOD_NS)
    for topic in ("image_static", "right/image_static"):
        assert [get_stamp_ns(m) // FRAME_PERIOD_NS for m in harness.received[topic]] == [
            0,
            2,
            3,
            5,
            6,
            8,
        ]


def test_detector_node_right_camera_silent_left_continues_and_stereo_resumes(harness, dive_views):
    right = harness.create_publisher("right/image")
    _, left = start_detector(harness, "right/detections")
    harness.wait_for_subscribers(right)
    stamps_ns = iter(range(0, 10**13, FRAME_PERIOD_NS))

    def publish_frame(right_offset_ns=None):
        stamp_ns = next(stamps_ns)
        left.publish(build_image_message(dive_views[0].image, stamp_ns))
        if right_offset_ns is not None:
            time.sleep(0.03)
            right.publish(build_image_message(dive_views[0].image, stamp_ns + right_offset_ns))
        harness.wait_for_message("detections", stamp_ns)
        return harness.diagnostic_status.message if harness.diagnostic_status else ""

    wait_until(lambda: "right/image is silent" in publish_frame())
    wait_until(lambda: "within sync_tolerance" in publish_frame(10**15))
    assert harness.diagnostic_status.level == ERROR and not harness.received["right/detections"]
    wait_until(lambda: publish_frame(0) and harness.received["right/detections"])


def test_detector_node_mask_file_changes_new_content_is_used(harness, tmp_path):
    path, stamps_ns = tmp_path / "mask.png", iter(range(0, 10**13, FRAME_PERIOD_NS))

    def write_mask(column):
        mask = np.zeros((48, 64), np.uint8)
        mask[:, column : column + 8] = 255
        cv2.imwrite(str(path), mask)

    def get_masked_columns():
        output = harness.publish_and_wait(
            camera, np.full((48, 64, 3), 90, np.uint8), next(stamps_ns), "dynamic_mask"
        )
        return ImageDecoder()(output)[24, [4, 60]].tolist()

    write_mask(0)
    _, camera = start_detector(harness, "dynamic_mask", mask__file=path)
    assert get_masked_columns() == [255, 0]
    write_mask(56)
    wait_until(lambda: get_masked_columns() == [0, 255], "the new mask")
    path.write_text("not an image")
    wait_until(
        lambda: (
            get_masked_columns()
            and harness.diagnostic_status
            and "previous mask" in harness.diagnostic_status.message
        )
    )
    assert get_masked_columns() == [0, 255]


def test_detector_node_depth_image_sets_box_positions(harness, dive_views):
    depth, info = (
        harness.create_publisher("depth"),
        harness.create_publisher("camera_info", CAMERA_INFO),
    )
    harness.subscribe("detections_3d", DETECTIONS_3D)
    harness.subscribe("depth_static", IMAGE)
    harness.subscribe("dynamic_mask")
    _, camera = start_detector(harness)
    header, matrix = (
        message_builder.build_header(7, "camera"),
        np.array([[500, 0, 320], [0, 500, 180], [0, 0, 1]]),
    )
    info.publish(
        message_builder.build_camera_info(
            header, CameraCalibration((640, 360), matrix, np.zeros(5))
        )
    )
    time.sleep(0.3)
    camera.publish(build_image_message(dive_views[0].image, 7))
    millimetres = np.full((360, 640), 2000, np.uint16).tobytes()
    depth.publish(
        Image(header=header, width=640, height=360, step=1280, encoding="16UC1", data=millimetres)
    )
    boxes = harness.wait_for_message("detections", 7).detections
    assert boxes
    for box in boxes:
        centre, position = box.bbox.center.position, box.results[0].pose.pose.position
        expected = (centre.x - 320) / 250, (centre.y - 180) / 250, 2
        assert (position.x, position.y, position.z) == pytest.approx(expected, abs=0.005)
    widths_m = [box.bbox.size.x for box in harness.wait_for_message("detections_3d", 7).detections]
    assert widths_m == pytest.approx([box.bbox.size_x / 250 for box in boxes], abs=0.001)
    is_dynamic = ImageDecoder()(harness.wait_for_message("dynamic_mask", 7)) > 0
    static_depth_m = decode_depth(harness.wait_for_message("depth_static", 7))
    assert is_dynamic.any()
    np.testing.assert_allclose(static_depth_m, np.where(is_dynamic, np.nan, 2), 1e-6)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_detector_node_termination_signal_exits_with_zero(harness, signal_number):
    node, camera = start_detector(harness)
    camera.publish(build_image_message(make_noise_image(), 1))
    node.process.send_signal(signal_number)  # a terminal and `ros2 launch` both send one
    assert node.stop(signal_number) == 0 and "Traceback" not in node.log


def test_detector_node_startup_error_reports_cause(harness, tmp_path):
    node = harness.start_node(mask__margin=-2)
    assert node.process.wait(60) == 2 and "mask.margin" in node.log
    (tmp_path / "cv2.py").write_text("raise ImportError('no cv2 here')")
    node = harness.start_process(node.process.args[:1], {"PYTHONPATH": str(tmp_path)})
    assert node.process.wait(60) == 1 and "Traceback" not in node.log
    assert "bin/python" in node.log and "python -m colcon build" in node.log
