"""A live stream as a recording."""

import itertools
import logging
import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import NamedTuple

from underwater_detect.core.errors import FrameError, InputError
from underwater_detect.core.types import Frame
from underwater_detect.messages.image_decoder import ImageDecoder
from underwater_detect.messages.timestamps import FrameClock, get_stamp_ns
from underwater_detect.messages.video_decoder import DecodedFrame, VideoDecoder
from underwater_detect.recordings.recording import Recording, SkippedFrame, format_frame_name
from underwater_detect.recordings.streams.rtp import receive_rtp
from underwater_detect.recordings.streams.rtsp import receive_rtsp
from underwater_detect.recordings.streams.source import (
    PACKET_TIMEOUT_S,
    POLL_INTERVAL_S,
    AccessUnit,
    StreamUrl,
)

log = logging.getLogger(__name__)

MAX_BACKLOG_FRAMES = 1800  # one minute at 30 fps
KEYFRAME_TIMEOUT_S = 30.0


class _BacklogEntry(NamedTuple):
    access_unit: AccessUnit
    receive_time_ns: int
    dropped_count: int  # access units before this one that did not fit into the backlog


class StreamRecording(Recording):
    """Each `read_frames` call is one connection, which ends on `stop_event` or a timeout.

    A thread queues encoded frames, so that a slow consumer does not overflow the socket buffer.
    Beyond `max_backlog_frames` they are skipped, up to the next keyframe.
    """

    def __init__(self, url: StreamUrl) -> None:
        super().__init__(url)
        self._url = url
        self.max_backlog_frames = MAX_BACKLOG_FRAMES

    def read_frames(self) -> Iterator[Frame | SkippedFrame]:
        decode_image, clock = ImageDecoder(), FrameClock()
        for index, decoded in enumerate(self._decode_frames()):
            name = format_frame_name(index)
            if isinstance(decoded, FrameError):
                yield SkippedFrame(name, str(decoded))
            else:
                stamp_ns = clock.assign_time_ns(get_stamp_ns(decoded), decoded.receive_time_ns)
                yield Frame(decode_image(decoded), stamp_ns, index, name)

    def _decode_frames(self) -> Iterator[DecodedFrame | FrameError]:
        decoder, last_frame_s = VideoDecoder(), None
        with closing(self._read_backlog()) as access_units:
            for access_unit, receive_time_ns, dropped_count in access_units:
                overrun = FrameError("processing is slower than the stream; increase `interval`")
                yield from itertools.repeat(overrun, dropped_count)
                if access_unit.follows_loss or dropped_count:
                    yield from decoder.flush_frames()
                last_frame_s = last_frame_s or time.monotonic()
                try:
                    yield from decoder.decode_packet(_build_message(access_unit), receive_time_ns)
                    last_frame_s = time.monotonic()
                except FrameError as error:
                    yield error
                    if time.monotonic() - last_frame_s > KEYFRAME_TIMEOUT_S:
                        self.record_damage(f"No frame decoded for {KEYFRAME_TIMEOUT_S:g} s.")
                        return
        yield from decoder.flush_frames()

    def _read_backlog(self) -> Generator[_BacklogEntry, None, None]:
        backlog: queue.SimpleQueue[_BacklogEntry | Exception | None] = queue.SimpleQueue()
        stop_receiver = threading.Event()
        receiver = threading.Thread(target=self._fill_backlog, args=(backlog, stop_receiver))
        receiver.start()
        has_received, deadline_s = False, time.monotonic() + PACKET_TIMEOUT_S
        try:
            while not self.stop_event.is_set():
                if time.monotonic() > deadline_s:
                    if has_received:
                        log.warning("%s sent no video for %g s.", self._url, PACKET_TIMEOUT_S)
                    break
                with suppress(queue.Empty):
                    entry = backlog.get(timeout=POLL_INTERVAL_S)
                    if entry is None:
                        break
                    if isinstance(entry, InputError) and has_received:
                        self.record_damage(str(entry))
                        break
                    if isinstance(entry, Exception):
                        raise entry
                    yield entry
                    has_received, deadline_s = True, time.monotonic() + PACKET_TIMEOUT_S
        finally:
            stop_receiver.set()
            receiver.join()
        if not has_received and not self.stop_event.is_set():
            raise InputError(
                f"No video arrived from {self._url} within {PACKET_TIMEOUT_S:g} s. Check that the "
                "camera streams to this computer and port, and that the firewall allows it."
            )

    def _fill_backlog(
        self, backlog: queue.SimpleQueue[_BacklogEntry | Exception | None], stop: threading.Event
    ) -> None:
        """Run in the receiver thread. The last entry is an exception, or None at a normal end."""
        receive = receive_rtsp if self._url.scheme == "rtsp" else receive_rtp
        dropped_count = 0
        try:
            for access_unit in receive(self._url, stop):
                if backlog.qsize() >= self.max_backlog_frames:
                    dropped_count += 1
                    continue
                backlog.put(_BacklogEntry(access_unit, time.time_ns(), dropped_count))
                dropped_count = 0
            backlog.put(None)
        except Exception as error:
            backlog.put(error)


def _build_message(access_unit: AccessUnit) -> SimpleNamespace:
    """Return the fields of a `foxglove_msgs/CompressedVideo`, which `VideoDecoder` accepts."""
    seconds, nanoseconds = divmod(access_unit.stamp_ns, 10**9)
    return SimpleNamespace(
        timestamp=SimpleNamespace(sec=seconds, nanosec=nanoseconds),
        frame_id="",
        data=access_unit.data,
        format=access_unit.codec_name,
    )
