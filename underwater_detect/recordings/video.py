"""A video file as a recording, decoded by FFmpeg with its presentation timestamps."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from underwater_detect.core.errors import FrameError, InputError
from underwater_detect.core.images import MAX_PIXELS, BitDepthScaler, validate_image_size
from underwater_detect.core.types import Frame, Image
from underwater_detect.messages.deinterlacing import convert_deinterlaced
from underwater_detect.recordings.recording import Recording, SkippedFrame, format_frame_name
from underwater_detect.recordings.truncation import is_container_truncated

TEXT_FORMATS = ("tty", "bin", "xbin")  # FFmpeg demuxers that render a text file as video
# Before version 19, PyAV refuses a file whose tags are not UTF-8, as many cameras' are not.
METADATA_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class VideoRecording(Recording):
    path: Path

    def __init__(self, path: Path, fps: float) -> None:
        super().__init__(path)
        with self._open_container() as container:
            if not container.streams.video or container.format.name in TEXT_FORMATS:
                raise InputError(f"{path} has no video stream. Pass a bag, a video or images.")
            stream = container.streams.video[0]
            if stream.codec_context is None:
                raise InputError(f"FFmpeg has no decoder for {path}. Convert it to H.264.")
            try:
                validate_image_size(
                    stream.codec_context.width or 1, stream.codec_context.height or 1
                )
            except FrameError as error:
                raise InputError(f"{path}: {error}") from error
            self.expected_frame_count = stream.frames or None
        self._period_ns = round(1e9 / fps)

    def _open_container(self) -> InputContainer:
        try:  # a playlist must not lead FFmpeg onto the network
            options = {"protocol_whitelist": "file"}
            container: InputContainer = av.open(
                f"file:{self.path}", "r", options=options, **METADATA_OPTIONS
            )
            return container
        except MemoryError:  # PyAV's is also an FFmpegError
            raise
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path} is not a bag, an image, or a video that can be read "
                f"({error.strerror}). An MP4 truncated before its index needs a repair tool first."
            ) from error

    def read_frames(self) -> Iterator[Frame | SkippedFrame]:
        stamp_ns, reformatter, scaler = -self._period_ns, VideoReformatter(), BitDepthScaler()
        for index, frame in enumerate(self._decode_frames()):
            name = format_frame_name(index)
            if isinstance(frame, FrameError):
                yield SkippedFrame(name, str(frame))
                continue
            if frame.pts is None or frame.time_base is None:  # a raw stream, such as .h264
                stamp_ns += self._period_ns
            else:
                stamp_ns = round(frame.pts * frame.time_base * 10**9)
            yield Frame(_convert_frame(frame, reformatter, scaler), stamp_ns, index, name)

    def _decode_frames(self) -> Iterator[av.VideoFrame | FrameError]:
        """Yield the frames in presentation order, and an error for each corrupt one."""
        with self._open_container() as container:
            stream = container.streams.video[0]
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            is_truncated = is_container_truncated(self.path, container.format.name)
            if is_truncated:
                self.record_damage("The video is truncated: its container is incomplete.")
            packets = itertools.chain(self._demux_packets(container), [None])
            for packet, next_packet in itertools.pairwise(packets):
                assert packet is not None
                if next_packet is not None:
                    yield from _decode_packet(stream, packet)
                    continue
                # MPEG-TS stores no frame length, so its demuxer cannot flag a partial frame.
                if packet.is_corrupt or (is_truncated and container.format.name == "mpegts"):
                    frames = [*_decode_packet(stream, None), FrameError("the frame is incomplete")]
                else:
                    frames = _decode_packet(stream, packet) + _decode_packet(stream, None)
                if not self.damage and any(isinstance(frame, FrameError) for frame in frames):
                    self.record_damage("The video is truncated: its last frame is incomplete.")
                yield from frames

    def _demux_packets(self, container: InputContainer) -> Iterator["av.Packet[av.VideoStream]"]:
        packet_count, stream = 0, container.streams.video[0]
        try:
            for packet in container.demux(stream):
                if packet.size:
                    packet_count += 1
                    yield packet
        except MemoryError:
            raise
        except av.FFmpegError as error:
            self.record_damage(f"The video is truncated: {error.strerror}.")
        # The frame count of an AVI includes the frames that the camera dropped.
        if packet_count < stream.frames and container.format.name != "avi":
            self.record_damage(
                f"The video is truncated after {packet_count} of {stream.frames} frames."
            )


def _decode_packet(
    stream: av.VideoStream, packet: "av.Packet[av.VideoStream] | None"
) -> list[av.VideoFrame | FrameError]:
    """Decode `packet`, or flush the decoder if it is None."""
    try:
        frames = stream.decode(packet)
    except MemoryError:
        raise
    except av.FFmpegError as error:
        return [FrameError(f"the frame is corrupt ({error.strerror})")]
    if packet is None and stream.time_base:  # PyAV 17 leaves it unset on flushed frames
        for frame in frames:
            frame.time_base = stream.time_base
    return [FrameError("the frame is corrupt") if frame.is_corrupt else frame for frame in frames]


def _convert_frame(
    frame: av.VideoFrame, reformatter: VideoReformatter, scaler: BitDepthScaler
) -> Image:
    """Return `frame` as uint8 (H, W, 3) BGR or (H, W) grayscale, deinterlaced and rotated."""
    image = convert_deinterlaced(frame, lambda field: _convert_pixels(field, reformatter, scaler))
    return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)))


def _convert_pixels(
    frame: av.VideoFrame, reformatter: VideoReformatter, scaler: BitDepthScaler
) -> Image:
    source_format = frame.format
    if source_format.name == "gray":
        return frame.to_ndarray()
    if source_format.name in ("gray16le", "gray16be"):
        return scaler.convert_to_uint8(frame.to_ndarray())
    if source_format.is_rgb and source_format.components[0].bits == 16:
        rgb = reformatter.reformat(frame, format="rgb48le").to_ndarray()
        return scaler.convert_to_uint8(rgb)[..., ::-1]
    return reformatter.reformat(frame, format="bgr24").to_ndarray()
