"""Stateful decoding of H.264 and H.265 topics, one message per access unit."""

import re
import statistics
from collections import deque
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, NamedTuple, cast

import av

from underwater_detect.core.errors import FrameError
from underwater_detect.core.images import MAX_PIXELS
from underwater_detect.core.types import Image
from underwater_detect.messages.annex_b import (
    H264Parser,
    H265Parser,
    join_nal_units,
    split_nal_units,
)
from underwater_detect.messages.deinterlacing import convert_deinterlaced
from underwater_detect.messages.timestamps import get_header, get_stamp_ns

COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
VIDEO_TYPES = (COMPRESSED_VIDEO, FFMPEG_PACKET)

# Publishers name the codec ("h264", "H.265") or its encoder ("libx264", "hevc_nvenc").
CODEC_PATTERNS = {"h264": r"[hx][._-]?264|\bavc", "hevc": r"[hx][._-]?265|hevc"}
PACKET_HISTORY_SIZE = 32  # twice the largest reordering delay that either codec allows
MAX_DEFERRED_NAL_UNITS = 16
MIN_FRAME_NUM_PERIOD = 16
MIN_SUSPECT_GAP_FRAMES = 4


class KeyframeRequiredError(FrameError):
    """The packet was discarded because its reference frames are missing."""


@dataclass(frozen=True)
class DecodedFrame:
    """A video frame, still in YUV. `ImageDecoder` and `get_stamp_ns` accept it as a message."""

    header: Any
    receive_time_ns: int
    video_frame: av.VideoFrame

    def convert_to_bgr(self) -> Image:
        """Return the deinterlaced uint8 (H, W, 3) image."""
        return convert_deinterlaced(
            self.video_frame, lambda frame: frame.to_ndarray(format="bgr24")
        )


class _PacketRecord(NamedTuple):
    header: Any
    stamp_ns: int
    receive_time_ns: int


def _get_format(message: Any) -> str:
    return str(message.encoding if hasattr(message, "pts") else getattr(message, "format", ""))


def _find_codec(message: Any) -> str | None:
    format_name = _get_format(message).lower()
    matches = (name for name, pattern in CODEC_PATTERNS.items() if re.search(pattern, format_name))
    return next(matches, None)


def is_video_packet(message: Any) -> bool:
    """True for CompressedVideo, FFMPEGPacket, and a CompressedImage with H.264 or H.265."""
    is_video_type = hasattr(message, "timestamp") or hasattr(message, "pts")
    return is_video_type or _find_codec(message) is not None


class VideoDecoder:
    """Decodes one topic. Pass every packet, in order, from one thread.

    At the start and after packet loss, packets are discarded up to the next keyframe.
    """

    def __init__(self) -> None:
        self._codec_name: str | None = None
        self._parser: H264Parser | H265Parser = H264Parser()
        self._context: av.VideoCodecContext | None = None  # None while waiting for a keyframe
        self._parameter_sets: dict[int, bytes] = {}  # the latest of each NAL type, in Annex B
        self._history: deque[_PacketRecord] = deque(maxlen=PACKET_HISTORY_SIZE)
        self._pending: deque[_PacketRecord] = deque()  # packets whose frames are not output yet
        self._packet_count = self._keyframe_index = self._gop_length = 0
        self._deferred_nal_units: list[bytes] = []  # from messages without a slice

    def decode_packet(self, message: Any, receive_time_ns: int) -> list[DecodedFrame]:
        """Return the frames that `message` completes, in display order.

        That is one frame, except for parameter sets and streams with B-frames.
        `receive_time_ns` is the arrival or log time. Raises `FrameError` for a discarded
        packet; the decoder remains usable.
        """
        try:
            return self._decode_message(message, receive_time_ns)
        except FrameError:
            self.require_keyframe()
            raise

    def require_keyframe(self) -> None:
        """Discard packets up to the next keyframe. Call when a packet is known to be lost."""
        self._context = None
        self._pending.clear()

    def flush_frames(self) -> list[DecodedFrame]:
        """Return the frames that are still buffered for reordering at the end of the stream."""
        try:
            return [] if self._context is None else self._run_codec(self._context, None)
        except FrameError:
            return []
        finally:
            self.require_keyframe()

    def _decode_message(self, message: Any, receive_time_ns: int) -> list[DecodedFrame]:
        codec_name = self._select_codec(message)
        nal_units = self._deferred_nal_units + split_nal_units(bytes(message.data))
        self._deferred_nal_units = []
        if not any(map(self._parser.is_slice, nal_units)):
            self._deferred_nal_units = nal_units[-MAX_DEFERRED_NAL_UNITS:]
            return []
        is_continuous = self._parser.check_continuity(nal_units)
        self._store_parameter_sets(nal_units)
        data = join_nal_units(nal_units)

        record = _PacketRecord(get_header(message), get_stamp_ns(message), receive_time_ns)
        is_keyframe = any(map(self._parser.is_keyframe, nal_units))
        is_random_access = any(map(self._parser.is_random_access_slice, nal_units))
        if not is_continuous or (not is_random_access and self._has_time_gap(record)):
            self.require_keyframe()
        self._history.append(record)
        self._packet_count += 1
        if is_keyframe:
            self._gop_length = self._packet_count - self._keyframe_index
            self._keyframe_index = self._packet_count
        if self._context is None:
            if not is_keyframe:
                raise KeyframeRequiredError(
                    f"waiting for the next {codec_name} keyframe, because earlier packets are "
                    "missing; if this persists, shorten the encoder's keyframe interval"
                )
            self._context = _create_codec_context(codec_name, is_strict=is_random_access)
            data = b"".join(value for _, value in sorted(self._parameter_sets.items())) + data
        packet = av.Packet(data)
        packet.pts = self._packet_count
        self._pending.append(record)
        return self._run_codec(self._context, packet)

    def _select_codec(self, message: Any) -> str:
        codec_name = _find_codec(message)
        if codec_name is None:
            raise FrameError(
                f"video format {_get_format(message)[:40]!r} is not supported; publish h264 or h265"
            )
        if codec_name != self._codec_name:
            self._codec_name = codec_name
            self._parser = H264Parser() if codec_name == "h264" else H265Parser()
            self._parameter_sets.clear()
            self._deferred_nal_units = []
            self.require_keyframe()
        return codec_name

    def _store_parameter_sets(self, nal_units: list[bytes]) -> None:
        """Keep them for a later keyframe: some encoders send them only once."""
        get_type = self._parser.get_nal_type
        parameter_sets = sorted(filter(self._parser.is_parameter_set, nal_units), key=get_type)
        for nal_type, group in groupby(parameter_sets, get_type):
            self._parameter_sets[nal_type] = join_nal_units(group)

    def _get_max_backward_step_ns(self) -> int:
        """Positive if stamps are out of order, as the capture times of B-frames are."""
        steps_ns = (earlier.stamp_ns - later.stamp_ns for earlier, later in pairwise(self._history))
        return max([0, *steps_ns])

    def _has_time_gap(self, record: _PacketRecord) -> bool:
        """Detect the loss of a whole GOP or `frame_num` period, which the bitstream hides."""
        times_ns, time_ns = sorted(past.stamp_ns for past in self._history), record.stamp_ns
        reordering_ns = self._get_max_backward_step_ns()
        if len(set(times_ns)) < len(times_ns):  # zero, frozen or repeated stamps
            times_ns = [past.receive_time_ns for past in self._history]
            time_ns, reordering_ns = record.receive_time_ns, 0
        intervals_ns = sorted(later - earlier for earlier, later in pairwise(times_ns))
        if len(intervals_ns) < 2:
            return False
        # The mean allows for bursts. It omits the longest interval, which may be an earlier loss.
        interval_ns = max(statistics.median(intervals_ns), statistics.fmean(intervals_ns[:-1]))
        gop_length = max(self._gop_length, self._packet_count - self._keyframe_index + 1)
        period = min(max(gop_length, MIN_SUSPECT_GAP_FRAMES), MIN_FRAME_NUM_PERIOD)
        max_gap_ns = max(period * interval_ns - 2 * reordering_ns, 2 * interval_ns + reordering_ns)
        return interval_ns > 0 and time_ns - times_ns[-1] > max_gap_ns

    def _run_codec(self, context: av.VideoCodecContext, packet: Any) -> list[DecodedFrame]:
        try:
            video_frames = context.decode(packet)
        except MemoryError:  # PyAV's is also an FFmpegError
            raise
        except av.FFmpegError as error:
            raise FrameError(self._describe_failure(error.strerror)) from error
        if any(video_frame.is_corrupt for video_frame in video_frames):
            raise FrameError(self._describe_failure("corrupt frame"))
        # The decoder outputs nothing for frames that precede a recovery point.
        while len(self._pending) > len(video_frames) + context.reorder_depth:
            self._pending.popleft()
        return [self._attach_header(video_frame) for video_frame in video_frames]

    def _attach_header(self, video_frame: av.VideoFrame) -> DecodedFrame:
        """With B-frames, stamps are capture times, which follow their frames, or send times."""
        age = min(self._packet_count - (video_frame.pts or 0), len(self._history) - 1)
        own_record = self._history[-1 - age]
        oldest_record = self._pending.popleft() if self._pending else own_record
        has_capture_stamps = self._get_max_backward_step_ns() > 0
        header = own_record.header if has_capture_stamps else oldest_record.header
        return DecodedFrame(header, oldest_record.receive_time_ns, video_frame)

    def _describe_failure(self, reason: str | None) -> str:
        return (
            f"cannot decode the {self._codec_name} packet ({reason}): it is damaged, follows a "
            "lost packet or lacks its parameter sets; waiting for the next keyframe"
        )


def _create_codec_context(codec_name: str, *, is_strict: bool) -> av.VideoCodecContext:
    """Strict decoding cannot start at a recovery point: slices there name earlier frames."""
    context = cast(av.VideoCodecContext, av.CodecContext.create(codec_name, "r"))
    context.options = {"err_detect": "explode" if is_strict else "0", "max_pixels": str(MAX_PIXELS)}
    context.thread_count = 1  # frame threads add latency, and slice threads disable error flags
    return context
