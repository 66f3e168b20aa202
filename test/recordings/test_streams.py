import itertools
import signal
import socket
import threading
import time

import av
import cv2
import numpy as np
import pytest
from stream_senders import LOOPBACK, find_free_udp_port, packetize_images, send_rtp, serve_rtsp
from support import read_detection_records, read_summary
from video_packets import encode_packets

from underwater_detect import InputError
from underwater_detect.core.types import Frame
from underwater_detect.messages.annex_b import split_nal_units
from underwater_detect.processing.writers.tables import DetectionsJsonlWriter
from underwater_detect.recordings.factory import open_recording, parse_source
from underwater_detect.recordings.streams import stream_recording
from underwater_detect.recordings.streams.rtp import RtpDepacketizer


@pytest.fixture(scope="module")
def images(dive_views):
    return [cv2.resize(view.image, (320, 192)) for view in dive_views]


@pytest.fixture(autouse=True)
def short_timeout(monkeypatch):
    monkeypatch.setattr(stream_recording, "PACKET_TIMEOUT_S", 1.0)


def decode_reference(images, codec="h264", parameters="bframes=0"):
    decoder = av.CodecContext.create("hevc" if codec == "h265" else codec, "r")
    packets = [av.Packet(data) for _, data in encode_packets(images, codec, 10, parameters)]
    frames = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
    return [frame.to_ndarray(format="bgr24") for frame in frames]


def find_source_indices(items, reference):
    """Return the index of each frame in `reference`. A corrupt frame raises `KeyError`."""
    indices = {image.tobytes(): index for index, image in enumerate(reference)}
    return [indices[item.image.tobytes()] for item in items if isinstance(item, Frame)]


def read_stream(url):
    return list(open_recording(parse_source(url)).read_frames())


def read_datagrams(monkeypatch, datagrams, codec_name):
    """Decode `datagrams` without a socket."""
    depacketizer = RtpDepacketizer(codec_name)
    access_units = [unit for datagram in datagrams for unit in depacketizer.add_datagram(datagram)]
    monkeypatch.setattr(stream_recording, "receive_rtp", lambda *_: access_units)
    return read_stream(f"rtp://{LOOPBACK}:5600")


@pytest.mark.parametrize(
    ("scheme", "codec", "parameters"),
    [("rtp", "h264", "bframes=0"), ("udp", "h264", "bframes=2"), ("udp265", "h265", "bframes=0")],
)
def test_rtp_stream_returns_every_frame_with_sender_timing(images, scheme, codec, parameters):
    sent = packetize_images(images, codec, parameters, payload_type="101")
    with send_rtp(sent) as url:
        frames = read_stream(url.replace("rtp", scheme))
    reference = decode_reference(images, codec, parameters)
    assert find_source_indices(frames, reference) == list(range(24))
    assert np.diff([frame.stamp_ns for frame in frames]) == pytest.approx(1e9 / 30, abs=2)
    assert frames[0].stamp_ns == pytest.approx(time.time_ns(), abs=60e9)


@pytest.mark.parametrize(("codec", "codec_name"), [("h264", "h264"), ("h265", "hevc")])
def test_rtp_stream_lost_datagram_resumes_at_keyframe(monkeypatch, images, codec, codec_name):
    parameters = "bframes=0:slices=3" if codec == "h264" else "bframes=0"
    frames = packetize_images(images, codec, parameters)
    reference = decode_reference(images, codec, parameters)
    for frame_index in (9, 10, 14):
        next_keyframe = 10 if frame_index == 9 else 20
        datagram_count = len(frames[frame_index])
        for datagram_index in {*range(min(datagram_count, 4)), datagram_count - 1}:
            lost = frames[frame_index][datagram_index]
            datagrams = [item for item in itertools.chain(*frames) if item is not lost]
            indices = find_source_indices(
                read_datagrams(monkeypatch, datagrams, codec_name), reference
            )
            # Keyframe 10 starts with repeated parameter sets and SEI, which are not needed.
            is_redundant = frame_index == 10 and indices == list(range(24))
            assert is_redundant or indices == [*range(frame_index), *range(next_keyframe, 24)]


def test_rtp_stream_joined_inside_keyframe_waits_for_next_keyframe(monkeypatch, images):
    frames = packetize_images(images, parameters="bframes=0:slices=3")
    reference = decode_reference(images, parameters="bframes=0:slices=3")
    datagrams = list(itertools.chain(*frames))[len(frames[0]) // 2 :]
    items = read_datagrams(monkeypatch, datagrams, "h264")
    assert find_source_indices(items, reference) == list(range(10, 24))


def test_rtp_stream_duplicates_wraparound_and_restart_lose_no_frame(monkeypatch, images):
    first = itertools.chain(*packetize_images(images, seq="65530", ssrc="1"))
    second = itertools.chain(*packetize_images(images, ssrc="2"))
    datagrams = [copy for datagram in [*first, *second] for copy in (datagram, datagram)]
    items = read_datagrams(monkeypatch, datagrams, "h264")
    assert find_source_indices(items, decode_reference(images)) == list(range(24)) * 2


def test_rtp_depacketizer_random_payloads_raise_nothing():
    random, depacketizer, unit_count = np.random.default_rng(0), RtpDepacketizer("h264"), 0
    for sequence in range(2000):
        header = bytes([0x80 | random.integers(64), 0xE0]) + sequence.to_bytes(2, "big") + bytes(8)
        unit_count += len(depacketizer.add_datagram(header + random.bytes(random.integers(99))))
    assert unit_count > 0


def test_rtp_stream_full_backlog_skips_frames_without_corruption(images):
    has_sent = threading.Event()
    with send_rtp(packetize_images(images), on_finished=lambda _: has_sent.set()) as url:
        recording = open_recording(parse_source(url))
        recording.max_backlog_frames = 4
        frames = recording.read_frames()
        first_frame = next(frames)
        assert has_sent.wait(30)
        indices = find_source_indices([first_frame, *frames], decode_reference(images))
    assert indices[:4] == [0, 1, 2, 3] and len(indices) < 24


def test_rtp_stream_no_sender_raises_input_error():
    with pytest.raises(InputError, match="No video arrived from rtp://"):
        read_stream(f"rtp://{LOOPBACK}:{find_free_udp_port()}")


def test_rtp_stream_port_in_use_raises_input_error():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other:
        other.bind((LOOPBACK, 0))
        with pytest.raises(InputError, match="Cannot listen"):
            read_stream(f"rtp://{LOOPBACK}:{other.getsockname()[1]}")


def test_rtsp_stream_returns_every_frame_with_sender_timing(images):
    with serve_rtsp(packetize_images(images)) as url:
        frames = read_stream(url)
    assert find_source_indices(frames, decode_reference(images)) == list(range(24))
    assert np.diff([frame.stamp_ns for frame in frames]) == pytest.approx(1e9 / 30, abs=2)


def test_rtsp_stream_parameter_sets_only_in_sdp_returns_every_frame(images):
    nal_units = split_nal_units(encode_packets(images, "h264")[0][1])
    parameter_sets = [nal_unit.rstrip(b"\0") for nal_unit in nal_units[:2]]
    sent = [
        [datagram for datagram in datagrams if parameter_sets[0] not in datagram]
        for datagrams in packetize_images(images)
    ]
    datagrams = list(itertools.chain(*sent))
    assert not any(parameter_sets[1] in datagram for datagram in datagrams)
    renumbered = [item[:2] + i.to_bytes(2, "big") + item[4:] for i, item in enumerate(datagrams)]
    with serve_rtsp([renumbered], parameter_sets=parameter_sets) as url:
        frames = read_stream(url)
    assert find_source_indices(frames, decode_reference(images)) == list(range(24))


def test_rtsp_stream_not_found_raises_input_error_without_password():
    with serve_rtsp([], "404 Not Found") as url, pytest.raises(InputError, match="404") as raised:
        read_stream(url.replace("://", "://pilot:secret@"))
    assert "secret" not in str(raised.value) and url in str(raised.value)


@pytest.mark.parametrize("url", ["http://127.0.0.1/a.mp4", "rtp://127.0.0.1", "rtp://127.0.0.1:x"])
def test_parse_source_unusable_url_raises_input_error(url):
    with pytest.raises(InputError, match="rtp"):
        parse_source(url)


def test_run_rtp_stream_sigint_completes_result(run_cli, monkeypatch, images, tmp_path):
    monkeypatch.setattr(stream_recording, "PACKET_TIMEOUT_S", 60.0)
    write_record = DetectionsJsonlWriter.write

    def write_and_interrupt(writer, frame, result):
        write_record(writer, frame, result)
        if frame.index == 23:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(DetectionsJsonlWriter, "write", write_and_interrupt)
    with send_rtp(packetize_images(images)) as url:
        output = run_cli("run", url, "-o", tmp_path / "out")
    summary = read_summary(tmp_path / "out")
    assert (summary["input"], summary["frames"], summary["complete"]) == (url, 24, True)
    assert "sent no video" not in output


def test_run_rtsp_stream_writes_no_password(run_cli, images, tmp_path):
    with serve_rtsp(packetize_images(images)) as url:
        output = run_cli("run", url.replace("://", "://pilot:secret@"), "-o", tmp_path)
    assert len(read_detection_records(tmp_path)) == 24 and "secret" not in output
    assert not any(
        b"secret" in file.read_bytes() for file in tmp_path.glob("*.*") if file.is_file()
    )


def test_run_stream_with_other_inputs_exits_with_usage_error(run_cli, tmp_path):
    output = run_cli("run", f"rtp://{LOOPBACK}:5600", tmp_path, "-o", tmp_path / "out", status=2)
    assert "only input" in output
