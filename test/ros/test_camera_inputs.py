"""Compressed video topics and unusable header stamps, over real DDS."""

import sys
import time
from array import array

import cv2
import numpy as np
import pytest
from support import FRAME_PERIOD_NS
from video_packets import encode_packets

pytest.importorskip("vision_msgs", reason="needs ROS 2; `make test` installs it")

from tools.ros_harness import wait_until
from underwater_detect.messages.image_decoder import COMPRESSED_IMAGE, ImageDecoder
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.messages.video_decoder import COMPRESSED_VIDEO, FFMPEG_PACKET, VideoDecoder
from underwater_detect.ros.message_types import get_message_class, message_builder


def build_packet_message(type_name, codec, index, data):
    header = message_builder.build_header(index * FRAME_PERIOD_NS, "camera")
    fields = {
        COMPRESSED_IMAGE: {"header": header, "format": codec},
        COMPRESSED_VIDEO: {"timestamp": header.stamp, "frame_id": "camera", "format": codec},
        FFMPEG_PACKET: {"header": header, "encoding": f"libx{codec[1:]}", "pts": index},
    }
    return get_message_class(type_name)(data=array("B", data), **fields[type_name])


@pytest.mark.parametrize(
    ("type_name", "codec"),
    [(COMPRESSED_IMAGE, "h264"), (COMPRESSED_VIDEO, "h265"), (FFMPEG_PACKET, "h264")],
)
def test_detector_node_video_with_loss_and_overload_publishes_only_intact_frames(
    harness, dive_views, type_name, codec
):
    pytest.importorskip(type_name.partition("/")[0], reason=f"needs the package of {type_name}")
    packets = encode_packets([view.image for view in dive_views] * 2, codec, gop_length=8)
    messages = [build_packet_message(type_name, codec, *packet) for packet in packets]
    decoder = VideoDecoder()
    expected_images = [ImageDecoder()(*decoder.decode_packet(m, 0)) for m in messages]
    for topic in ("image_static", "dynamic_mask"):
        harness.subscribe(topic)
    camera = harness.node.create_publisher(get_message_class(type_name), "image", len(messages))
    harness.start_node(precision="float", threads=1)
    harness.wait_for_subscribers(camera)

    for message in messages[3:8]:  # join after the first keyframe
        camera.publish(message)
    harness.wait_for_diagnostic("keyframe")
    for index, message in enumerate(messages[8:], 8):
        if index != 20:
            camera.publish(message)
        if index == 19:
            harness.wait_for_message("image_static", index * FRAME_PERIOD_NS)
    harness.wait_for_message("image_static", 47 * FRAME_PERIOD_NS)

    for output in harness.received["image_static"]:
        index = get_stamp_ns(output) // FRAME_PERIOD_NS
        assert index in (*range(8, 20), *range(24, 48)) and output.header.frame_id == "camera"
        mask = ImageDecoder()(harness.wait_for_message("dynamic_mask", get_stamp_ns(output)))
        is_unchanged = cv2.dilate(mask, np.ones((41, 41), np.uint8)) == 0  # beyond mask.feather
        assert is_unchanged.mean() > 0.1
        assert np.array_equal(
            ImageDecoder()(output)[is_unchanged], expected_images[index][is_unchanged]
        )
    wait_until(lambda: harness.get_diagnostic_values()["received"] == "36")
    counts = harness.get_diagnostic_values()
    assert counts["discarded video packets"] == "8" and int(counts["dropped"]) > 0


def test_detector_node_video_type_not_installed_names_package(harness):
    pytest.importorskip("foxglove_msgs", reason="needs foxglove_msgs for the publisher")
    code = (
        "import sys; sys.modules['foxglove_msgs'] = None;"
        "from underwater_detect.ros.entry import run_detector_node; run_detector_node()"
    )
    harness.create_publisher(message_type=COMPRESSED_VIDEO)
    node = harness.start_process([sys.executable, "-c", code])
    harness.wait_for_diagnostic("Install ros-$ROS_DISTRO-foxglove-msgs")
    assert "Traceback" not in node.log


def test_detector_node_unusable_stamps_masks_motion_and_keeps_header(harness, dive_views):
    masks = harness.received["dynamic_mask"]
    harness.subscribe("dynamic_mask")
    camera = harness.create_publisher()
    harness.start_node(max_interval=1, confidence=1.0, mask__threshold=0.99)
    harness.wait_for_subscribers(camera)
    # A moving patch of seabed: the network ignores it, so only motion masking detects it.
    texture = dive_views[0].image[250:346, 40:136]
    for stamp_ns in (0, 5 * 10**9):
        masks.clear()
        for index, view in enumerate(dive_views):
            image = view.image.copy()
            image[20 + 8 * index : 116 + 8 * index, 272:368] = texture
            header = message_builder.build_header(stamp_ns, "camera")
            camera.publish(message_builder.build_image(header, image))
            wait_until(lambda count=index: len(masks) > count)
            time.sleep(0.15)  # every frame is checked for motion, whatever the machine's speed
        assert {get_stamp_ns(mask) for mask in masks} == {stamp_ns}
        assert ImageDecoder()(masks[-1])[220:284, 288:352].mean() > 128
    harness.wait_for_diagnostic("timed by arrival")
    wait_until(lambda: harness.get_diagnostic_values()["timed by arrival"] == "46")
