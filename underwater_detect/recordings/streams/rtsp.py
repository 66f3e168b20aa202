"""Receives H.264 or H.265 from an RTSP server through FFmpeg's demuxer."""

import threading
import time
from collections.abc import Iterator

import av
from av.container import InputContainer

from underwater_detect.core.errors import InputError
from underwater_detect.recordings.streams.source import PACKET_TIMEOUT_S, AccessUnit, StreamUrl

OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # TCP loses no packets; UDP is the fallback
    "allowed_media_types": "video",
    "protocol_whitelist": "tcp,udp,rtp",
    "fpsprobesize": "0",  # estimating the frame rate would delay the first frame
}
DEFAULT_FRAME_PERIOD_NS = 10**9 // 30


def receive_rtsp(url: StreamUrl, stop: threading.Event) -> Iterator[AccessUnit]:
    """Yield access units until `stop` is set or the server ends the session."""
    try:
        with av.open(url.url, "r", "rtsp", OPTIONS, timeout=PACKET_TIMEOUT_S) as container:
            yield from _demux_access_units(url, container, stop)
    except av.FFmpegError as error:
        # Not chained: the original message contains the URL's password.
        raise InputError(
            f"Cannot read {url}: {error.strerror}. Check the URL and that the camera is streaming."
        ) from None


def _demux_access_units(
    url: StreamUrl, container: InputContainer, stop: threading.Event
) -> Iterator[AccessUnit]:
    stream = next(iter(container.streams.video), None)
    codec_name = stream.codec_context.name if stream and stream.codec_context else None
    if stream is None or codec_name not in ("h264", "hevc"):
        raise InputError(f"{url} has video codec {codec_name}. Set the camera to H.264 or H.265.")
    parameter_sets = stream.codec_context.extradata or b""  # from the SDP, in Annex B
    start_ns, elapsed_ns = time.time_ns(), -DEFAULT_FRAME_PERIOD_NS
    for packet in container.demux(stream):
        if stop.is_set() or not packet.size:
            return
        if packet.pts is None or packet.time_base is None:  # FFmpeg omits the first timestamp
            elapsed_ns += DEFAULT_FRAME_PERIOD_NS
        else:
            elapsed_ns = round(packet.pts * packet.time_base * 10**9)
        data, parameter_sets = parameter_sets + bytes(packet), b""
        yield AccessUnit(codec_name, data, start_ns + elapsed_ns, follows_loss=packet.is_corrupt)
