from contextlib import closing

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags import rosbag1
from support import FRAME_PERIOD_NS, make_noise_image, read_detection_records
from video_packets import encode_packets

from underwater_detect.core.types import Frame
from underwater_detect.messages.bag_writer import BagWriter
from underwater_detect.messages.builder import DETECTIONS, MessageBuilder
from underwater_detect.messages.image_decoder import COMPRESSED_IMAGE
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.messages.typestores import get_ros1_typestore, get_ros2_typestore
from underwater_detect.messages.video_decoder import COMPRESSED_VIDEO, FFMPEG_PACKET
from underwater_detect.recordings.factory import open_recording

TYPES = get_ros2_typestore().types
MESSAGE_BUILDER = MessageBuilder(TYPES.__getitem__, lambda data: np.frombuffer(data, np.uint8))
LOG_TIMES_NS = [1_700_000_000 * 10**9 + index * FRAME_PERIOD_NS for index in range(24)]


@pytest.fixture(scope="module")
def images(dive_views):
    return [cv2.resize(view.image, (160, 96), interpolation=cv2.INTER_AREA) for view in dive_views]


def build_video_messages(images, message_type, codec, parameters="bframes=0"):
    messages = []
    for index, packet in encode_packets(images, codec, parameters=parameters):
        header = MESSAGE_BUILDER.build_header(LOG_TIMES_NS[index], "optical")
        data = np.frombuffer(packet, np.uint8)
        fields = {
            COMPRESSED_IMAGE: (header, codec, data),
            COMPRESSED_VIDEO: (header.stamp, header.frame_id, data, codec),
            FFMPEG_PACKET: (header, 160, 96, f"libx{codec[1:]}", index, 0, False, data),
        }
        messages.append(TYPES[message_type](*fields[message_type]))
    return messages


def write_messages(directory, messages):
    with closing(BagWriter(directory)) as writer:
        for message, log_time_ns in zip(messages, LOG_TIMES_NS, strict=False):
            writer.write_message("/camera", message, log_time_ns)
    return directory


def write_stamped_images(directory, stamps_ns):
    headers = [MESSAGE_BUILDER.build_header(stamp_ns, "optical") for stamp_ns in stamps_ns]
    messages = [MESSAGE_BUILDER.build_image(header, make_noise_image()) for header in headers]
    return write_messages(directory, messages)


def read_source_indices(bag, images):
    """Return each frame's index in `images`, after checking its pixels against its stamp."""
    indices = []
    for frame in open_recording(bag).read_frames():
        if isinstance(frame, Frame):
            errors = [cv2.absdiff(frame.image, image).mean() for image in images]
            assert frame.stamp_ns == LOG_TIMES_NS[np.argmin(errors)]
            assert frame.frame_id == "optical"
            indices.append(int(np.argmin(errors)))
    return indices


@pytest.mark.parametrize("message_type", [COMPRESSED_IMAGE, COMPRESSED_VIDEO, FFMPEG_PACKET])
@pytest.mark.parametrize(("codec", "parameters"), [("h264", "bframes=2"), ("h265", "bframes=0")])
def test_bag_video_topic_returns_every_frame(tmp_path, images, message_type, codec, parameters):
    messages = build_video_messages(images, message_type, codec, f"qp=15:{parameters}")
    bag = write_messages(tmp_path / "bag", messages)
    assert read_source_indices(bag, images) == list(range(24))


def test_bag_video_late_start_and_lost_packet_resume_at_keyframes(tmp_path, images):
    messages = build_video_messages(images, COMPRESSED_IMAGE, "h264", "qp=15:bframes=0")
    bag = write_messages(tmp_path / "bag", messages[3:13] + messages[14:])
    assert read_source_indices(bag, images) == [10, 11, 12, 20, 21, 22, 23]
    assert [frame.name for frame in open_recording(bag).read_frames()][-1] == "000019"


def test_bag_ros1_foxglove_video_returns_every_frame(tmp_path, images):
    typestore = get_ros1_typestore()
    messages = build_video_messages(images, COMPRESSED_VIDEO, "h264", "qp=15:bframes=0")
    with rosbag1.Writer(tmp_path / "a.bag") as writer:
        connection = writer.add_connection("/camera", COMPRESSED_VIDEO, typestore=typestore)
        for message, time_ns in zip(messages, LOG_TIMES_NS, strict=True):
            writer.write(connection, time_ns, typestore.serialize_ros1(message, COMPRESSED_VIDEO))
    assert read_source_indices(tmp_path / "a.bag", images) == list(range(24))


@pytest.mark.parametrize(
    ("stamps_ns", "expected_start_ns"),
    [
        ([0] * 6, LOG_TIMES_NS[0]),
        ([10**9] * 6, LOG_TIMES_NS[0]),
        ([10**9 + index // 2 * 2 * FRAME_PERIOD_NS for index in range(6)], 10**9),
        ([10**9 + min(index, 2) * FRAME_PERIOD_NS for index in range(6)], 10**9),
    ],
    ids=["zero", "frozen", "repeated", "frozen_later"],
)
def test_bag_unusable_stamps_are_timed_by_log_time(tmp_path, stamps_ns, expected_start_ns):
    frames = list(open_recording(write_stamped_images(tmp_path / "bag", stamps_ns)).read_frames())
    expected = [expected_start_ns + index * FRAME_PERIOD_NS for index in range(6)]
    assert [frame.stamp_ns for frame in frames] == expected
    assert [frame.header_stamp_ns for frame in frames] == stamps_ns


@pytest.mark.parametrize("stamp_ns", [0, 10**9])
def test_run_frozen_stamps_writes_headers_unchanged(run_cli, tmp_path, stamp_ns):
    bag = write_stamped_images(tmp_path / "bag", [stamp_ns] * 3)
    run_cli("run", bag, "-o", tmp_path / "out", "--save", "bag")
    records = read_detection_records(tmp_path / "out")
    assert [record["stamp_ns"] for record in records] == LOG_TIMES_NS[:3]
    with (tmp_path / "out/bag/bag.mcap").open("rb") as stream:
        messages = [message for *_, message in make_reader(stream).iter_messages(["/detections"])]
    assert [message.log_time for message in messages] == LOG_TIMES_NS[:3]
    for message in messages:
        detections = get_ros2_typestore().deserialize_cdr(message.data, DETECTIONS)
        assert get_stamp_ns(detections) == stamp_ns
