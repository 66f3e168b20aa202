import io
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from underwater_detect.core.types import Frame
from underwater_detect.recordings.factory import open_recording

FRAME_COUNT = 24
# Muxer, codec, muxer options, and whether the muxer can seek back to write the element sizes.
VIDEO_FORMATS = {
    "mkv": ("matroska", "mpeg4", {}, True),
    "mkv_h264": ("matroska", "libx264", {}, True),
    "mkv_live": ("matroska", "libx264", {"live": "1"}, False),
    "avi": ("avi", "mpeg4", {}, True),
    "avi_unsized": ("avi", "mpeg4", {}, False),
    "ts": ("mpegts", "mpeg4", {}, True),
    "ts_h264": ("mpegts", "libx264", {}, True),
    "m2ts": ("mpegts", "libx264", {"mpegts_m2ts_mode": "1"}, True),
    "mp4_fragmented": ("mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}, True),
}


def encode_video(views, video_format):
    muxer, codec, options, is_seekable = VIDEO_FORMATS[video_format]
    buffer = io.BytesIO()
    output = buffer if is_seekable else SimpleNamespace(write=buffer.write)
    with av.open(output, "w", muxer, options=options) as container:
        stream = container.add_stream(codec, 30, width=320, height=180, thread_count=1)
        for view in views[:FRAME_COUNT]:
            frame = av.VideoFrame.from_ndarray(cv2.resize(view.image, (320, 180)), "bgr24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def read_video(path, data):
    """Return the images by timestamp, and the damage description."""
    path.write_bytes(data)
    recording = open_recording(path)
    frames = [frame for frame in recording.read_frames() if isinstance(frame, Frame)]
    return {frame.stamp_ns: frame.image for frame in frames}, " ".join(recording.damage)


@pytest.mark.parametrize("video_format", VIDEO_FORMATS)
def test_video_truncated_reports_damage_and_returns_only_intact_frames(
    tmp_path, dive_views, video_format
):
    data = encode_video(dive_views, video_format)
    expected, damage = read_video(tmp_path / "complete", data)
    assert (len(expected), damage) == (FRAME_COUNT, "")
    with av.open(tmp_path / "complete") as container:
        packets = [(packet.pos, packet.size) for packet in container.demux() if packet.size]
    for index in (6, 13, 21):
        position, size = packets[index]
        length = (position + size // 2) | 1  # odd, so never a multiple of the TS packet size
        images, damage = read_video(tmp_path / "truncated", data[:length])
        assert "truncated" in damage
        assert index - 1 <= len(images) <= index + 1
        assert all(np.array_equal(image, expected[stamp]) for stamp, image in images.items())


@pytest.mark.parametrize("video_format", ["mkv", "avi"])
def test_video_padding_after_container_reports_no_damage(tmp_path, dive_views, video_format):
    data = encode_video(dive_views, video_format) + bytes(1001)
    images, damage = read_video(tmp_path / "padded", data)
    assert (len(images), damage) == (FRAME_COUNT, "")


def test_video_transport_stream_starting_inside_packet_reports_no_damage(tmp_path, dive_views):
    data = bytes(77) + encode_video(dive_views, "ts")
    images, damage = read_video(tmp_path / "capture.ts", data)
    assert (len(images), damage) == (FRAME_COUNT, "")


def test_video_transport_stream_truncated_between_packets_reports_damage(tmp_path, dive_views):
    data = encode_video(dive_views, "ts")
    with av.open(io.BytesIO(data)) as container:
        keyframe_positions = [packet.pos for packet in container.demux() if packet.is_keyframe]
    images, damage = read_video(tmp_path / "a.ts", data[: keyframe_positions[1] + 2 * 188])
    assert len(images) == 12 and "truncated" in damage
