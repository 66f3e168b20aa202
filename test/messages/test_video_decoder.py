import random
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support import make_noise_image
from video_packets import encode_packets

from underwater_detect.core.errors import FrameError
from underwater_detect.messages.annex_b import START_CODE, split_nal_units
from underwater_detect.messages.image_decoder import COMPRESSED_IMAGE, ImageDecoder
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.messages.typestores import get_ros2_typestore
from underwater_detect.messages.video_decoder import (
    COMPRESSED_VIDEO,
    FFMPEG_PACKET,
    VideoDecoder,
    is_video_packet,
)

FRAME_COUNT, PERIOD_NS = 50, 10**7
TEXTURE = cv2.resize(make_noise_image(32, 8), (256, 64), interpolation=cv2.INTER_CUBIC)
IMAGES = [TEXTURE[:, 3 * index : 3 * index + 96].copy() for index in range(FRAME_COUNT)]
TYPES = get_ros2_typestore().types
STREAMS = [
    ("h264", "bframes=0"),
    ("h264", "bframes=0:slices=2:cqm=jvt"),
    ("h264", "bframes=2:b-adapt=0"),
    ("h264", "bframes=2:b-adapt=0:open-gop=1"),
    ("h264", "bframes=0:intra-refresh=1"),
    ("h265", "bframes=0:open-gop=0"),
    ("h265", "bframes=2:b-adapt=0:open-gop=1"),
]


@cache
def get_packets(codec, parameters="bframes=0"):
    return encode_packets(IMAGES, codec, parameters=parameters)


def build_message(index, data, format_name, type_name=COMPRESSED_IMAGE):
    stamp = TYPES["builtin_interfaces/msg/Time"](sec=0, nanosec=index * PERIOD_NS)
    header = TYPES["std_msgs/msg/Header"](stamp=stamp, frame_id="camera")
    packet_fields = {"width": 96, "height": 64, "pts": index, "flags": 0, "is_bigendian": False}
    fields = {
        COMPRESSED_IMAGE: {"header": header, "format": format_name},
        COMPRESSED_VIDEO: {"timestamp": stamp, "frame_id": "camera", "format": format_name},
        FFMPEG_PACKET: {"header": header, "encoding": format_name, **packet_fields},
    }
    return TYPES[type_name](data=np.frombuffer(data, np.uint8), **fields[type_name])


def decode_stream(packets, format_name, type_name=COMPRESSED_IMAGE):
    """Return the images by frame index, which is read from the decoded frame's stamp."""
    decoder, frames = VideoDecoder(), []
    for receive_time_ns, (index, data) in enumerate(packets):
        message = build_message(index, data, format_name, type_name)
        assert is_video_packet(message)
        with suppress(FrameError):
            frames += decoder.decode_packet(message, receive_time_ns)
    frames += decoder.flush_frames()
    receive_times_ns = [frame.receive_time_ns for frame in frames]
    assert receive_times_ns == sorted(set(receive_times_ns))
    assert all(frame.header.frame_id == "camera" for frame in frames)
    return {get_stamp_ns(frame) // PERIOD_NS: ImageDecoder()(frame) for frame in frames}


def assert_matches_source(images):
    assert list(images) == list(range(FRAME_COUNT))
    for index, image in images.items():
        assert cv2.absdiff(image, IMAGES[index]).mean() < 12


@pytest.mark.parametrize(
    ("codec", "format_name", "type_name"),
    [
        ("h264", "h264", COMPRESSED_IMAGE),
        ("h264", "bgr8; H.264 compressed", COMPRESSED_IMAGE),
        ("h265", "hevc", COMPRESSED_IMAGE),
        ("h264", "h264", COMPRESSED_VIDEO),
        ("h265", "h265", COMPRESSED_VIDEO),
        ("h264", "libx264", FFMPEG_PACKET),
        ("h265", "hevc;yuv420p;bgr8;bgr8", FFMPEG_PACKET),
    ],
)
def test_video_decoder_each_message_type_returns_all_frames(codec, format_name, type_name):
    assert_matches_source(decode_stream(get_packets(codec), format_name, type_name))


@pytest.mark.parametrize(("codec", "parameters"), STREAMS)
def test_video_decoder_capture_or_send_stamps_returns_display_order(codec, parameters):
    packets = get_packets(codec, parameters)
    assert_matches_source(decode_stream(packets, codec))
    assert_matches_source(decode_stream(enumerate(data for _, data in packets), codec))


@pytest.mark.parametrize(("codec", "parameters"), STREAMS)
def test_video_decoder_packet_loss_returns_only_exact_frames(codec, parameters):
    packets = get_packets(codec, parameters)
    expected = decode_stream(packets, codec)
    losses = [(start, 1) for start in range(22)] + [(0, 4), (3, 10), (13, 10), (5, 16), (8, 5)]
    for start, count in losses:
        images = decode_stream(packets[:start] + packets[start + count :], codec)
        assert set(range(42, FRAME_COUNT)) <= set(images), (start, count)
        for index, image in images.items():
            assert np.array_equal(image, expected[index]), (start, count, index)


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_video_decoder_late_join_and_loss_resumes_at_next_keyframe(codec):
    packets = get_packets(codec)
    images = decode_stream(packets[3:24] + packets[25:], codec)
    assert list(images) == [*range(10, 24), *range(30, FRAME_COUNT)]


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_video_decoder_zero_stamps_detects_lost_gop_by_receive_time(codec):
    packets, decoder, decoded_indices = (
        get_packets(codec, "bframes=0:open-gop=0"),
        VideoDecoder(),
        [],
    )
    for index, data in packets[:13] + packets[23:]:
        with suppress(FrameError):
            frames = decoder.decode_packet(build_message(0, data, codec), index)
            decoded_indices += [frame.receive_time_ns for frame in frames]
    assert decoded_indices == [*range(13), *range(30, FRAME_COUNT)]


def test_video_decoder_stamps_in_bursts_adapts_to_burst_interval():
    decoder, frame_count = VideoDecoder(), 0
    for index, data in get_packets("h264"):
        message = build_message(index - index % 5, data, "h264")
        message.header.stamp.nanosec += index % 5
        with suppress(FrameError):
            frames = decoder.decode_packet(message, index)
            frame_count += len(frames) if index >= 20 else 0
    assert frame_count == FRAME_COUNT - 20


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_video_decoder_one_nal_unit_per_message_returns_all_frames(codec):
    packets = [
        (index, START_CODE + nal_unit)
        for index, data in get_packets(codec)
        for nal_unit in split_nal_units(data)
    ]
    assert_matches_source(decode_stream(packets, codec))


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_video_decoder_malformed_packets_raises_only_frame_error(codec):
    rng = random.Random(0)
    for _ in range(20):
        packets = list(get_packets(codec))
        for index in rng.sample(range(30), 8):
            data = packets[index][1]
            packets[index] = index, data[: rng.randrange(len(data))] + rng.randbytes(3)
        assert set(range(40, FRAME_COUNT)) <= set(decode_stream(packets, codec))


@pytest.mark.parametrize(
    ("format_name", "data", "expected"),
    [("vp9", b"\0\0\1a", "'vp9' is not supported"), ("h264", b"\0\0\0\2ab", "Annex B")],
)
def test_video_decoder_unsupported_stream_names_remedy(format_name, data, expected):
    with pytest.raises(FrameError, match=expected):
        VideoDecoder().decode_packet(build_message(0, data, format_name, COMPRESSED_VIDEO), 0)


def test_is_video_packet_still_image_returns_false():
    assert not is_video_packet(SimpleNamespace(format="bgr8; jpeg compressed bgr8"))
    assert not is_video_packet(SimpleNamespace(encoding="bgr8"))
