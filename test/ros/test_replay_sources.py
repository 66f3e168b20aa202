from contextlib import closing

import cv2
import pytest
from stream_senders import LOOPBACK, find_free_udp_port, packetize_images, send_rtp
from support import FRAME_PERIOD_NS, make_noise_image

pytest.importorskip("vision_msgs", reason="needs ROS 2; `make test` installs it")

from tools.ros_harness import wait_until
from underwater_detect.messages.bag_writer import BagWriter
from underwater_detect.messages.image_decoder import IMAGE, ImageDecoder
from underwater_detect.messages.timestamps import get_stamp_ns


def test_replay_node_rtp_stream_publishes_frames_across_sender_restart(harness, dive_views):
    images = [cv2.resize(view.image, (320, 192)) for view in dive_views[:10]]
    port = find_free_udp_port()
    harness.subscribe("image", IMAGE)
    replay = harness.start_node("replay_node", recording=f"rtp://{LOOPBACK}:{port}")
    for ssrc in (1, 2):
        with send_rtp(packetize_images(images, ssrc=str(ssrc)), port):
            expected_count = 10 * ssrc
            wait_until(lambda count=expected_count: len(harness.received["image"]) == count)
    assert cv2.absdiff(ImageDecoder()(harness.received["image"][-1]), images[-1]).mean() < 8
    assert replay.stop() == 0 and "Traceback" not in replay.log


def test_replay_node_frozen_stamps_keeps_headers_and_advances_clock(harness, tmp_path):
    log_times_ns = [5 * 10**9 + index * FRAME_PERIOD_NS for index in range(4)]
    with closing(BagWriter(tmp_path / "bag")) as writer:
        builder = writer.message_builder
        message = builder.build_image(builder.build_header(10**9, "optical"), make_noise_image())
        for log_time_ns in log_times_ns:
            writer.write_message("/camera", message, log_time_ns)
    harness.subscribe("/clock", "rosgraph_msgs/msg/Clock")
    harness.subscribe("image", IMAGE)
    replay = harness.start_node("replay_node", recording=tmp_path / "bag")
    assert replay.process.wait(60) == 0, replay.log
    assert [get_stamp_ns(message) for message in harness.received["image"]] == [10**9] * 4
    clock = harness.received["/clock"][-1].clock
    assert clock.sec * 10**9 + clock.nanosec == log_times_ns[-1]
