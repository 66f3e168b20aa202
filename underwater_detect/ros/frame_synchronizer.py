"""Timestamp matching of left, right and depth images. Only the newest frame is kept."""

import statistics
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from underwater_detect.messages.timestamps import FrameClock, get_stamp_ns

StreamName = Literal["image", "right", "depth"]
QUEUE_SIZE = 4  # unmatched messages that are buffered for each stream
MIN_ARRIVAL_TOLERANCE_S = 0.015  # half a frame period at 30 Hz
SECONDARY_TIMEOUT_S = 1.0  # bounds the wait at frame rates too low to fill the queue


class SynchronizedFrame(NamedTuple):
    image: Any
    right: Any | None
    depth: Any | None
    arrival_time_s: float  # on the steady clock
    time_ns: int  # the header stamp, or a time derived from arrival if that is unusable


class _Arrival(NamedTuple):
    message: Any
    stamp_ns: int
    time_s: float  # on the steady clock


class _PendingFrame(NamedTuple):
    arrival: _Arrival
    time_ns: int
    has_repeated_stamp: bool


@dataclass
class SecondaryStream:
    """The right or the depth images. Frames wait for them only while they keep arriving."""

    has_publisher: bool = False
    last_arrival_s: float | None = None
    arrivals: deque[_Arrival] = field(default_factory=lambda: deque(maxlen=QUEUE_SIZE))
    unmatched_count: int = 0  # consecutive frames without a matching message
    unmatched_message_count: int = 0  # consecutive messages without a frame
    timeout_count: int = 0  # since the last match
    last_late_index: int = -QUEUE_SIZE  # the last frame that was released before its match

    @property
    def is_required(self) -> bool:
        return self.has_publisher and self.unmatched_count < QUEUE_SIZE

    @property
    def is_timed_out(self) -> bool:
        return self.has_publisher and not self.is_required

    def record_match(self) -> None:
        self.unmatched_count = self.unmatched_message_count = self.timeout_count = 0

    def mark_timed_out(self) -> None:
        if self.is_required:
            self.timeout_count += 1
        self.unmatched_count = QUEUE_SIZE

    def record_late_message(self, frame_index: int) -> None:
        """Require the stream again. After repeated timeouts, that takes two close messages.

        Otherwise a stream at a fraction of the camera's rate would stall it after each message.
        """
        if self.timeout_count < 2 or frame_index - self.last_late_index < QUEUE_SIZE:
            self.unmatched_count = 0
        self.last_late_index, self.unmatched_message_count = frame_index, 0


class FrameSynchronizer:
    """Passes frames from the executor thread to one worker thread."""

    def __init__(self) -> None:
        self.right, self.depth = SecondaryStream(), SecondaryStream()
        self.tolerance_s = 0.0
        self.received_count = self.dropped_count = self.arrival_timed_count = 0
        self._clock = FrameClock()
        self._first_arrival_s = 0.0
        self._recent_arrivals_s: deque[float] = deque(maxlen=QUEUE_SIZE + 2)
        self._arrival_tolerance_s = MIN_ARRIVAL_TOLERANCE_S
        self._previous_stamp_ns: int | None = None
        self._pending_frames: deque[_PendingFrame] = deque()
        self._released_frames: deque[_PendingFrame] = deque(maxlen=QUEUE_SIZE - 1)
        self._ready_frame: SynchronizedFrame | None = None
        self._is_closed = False
        self._condition = threading.Condition()

    @property
    def last_arrival_s(self) -> float | None:
        return self._recent_arrivals_s[-1] if self._recent_arrivals_s else None

    def add_message(self, stream: StreamName, message: Any) -> None:
        arrival = _Arrival(message, get_stamp_ns(message), time.monotonic())
        with self._condition:
            if stream == "image":
                self._add_image(arrival)
            else:
                self._add_secondary(self.right if stream == "right" else self.depth, arrival)
            self._release_newest_frame()

    def check_timeouts(self) -> None:
        """Stop waiting for a stream after `SECONDARY_TIMEOUT_S`. Call it periodically."""
        with self._condition:
            frames = self._pending_frames
            if frames and time.monotonic() - frames[0].arrival.time_s > SECONDARY_TIMEOUT_S:
                for stream in (self.right, self.depth):
                    if self._find_match(stream, frames[-1]) is None:
                        stream.mark_timed_out()
            self._release_newest_frame()

    def wait_for_frame(self) -> SynchronizedFrame | None:
        """Block until a frame is ready. Return None after `close`."""
        with self._condition:
            self._condition.wait_for(lambda: self._ready_frame or self._is_closed)
            frame, self._ready_frame = self._ready_frame, None
            return None if self._is_closed else frame

    def close(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def _add_image(self, arrival: _Arrival) -> None:
        frame = self._assign_time(arrival)
        self.received_count += 1
        self._pending_frames.append(frame)
        if len(self._pending_frames) > QUEUE_SIZE:
            self._pending_frames.popleft()
            self.dropped_count += 1
        for stream in (self.right, self.depth):
            if not stream.has_publisher or self._find_match(stream, frame) is not None:
                stream.record_match()
            elif stream.unmatched_count >= QUEUE_SIZE - 1:
                stream.mark_timed_out()
            else:
                stream.unmatched_count += 1

    def _assign_time(self, arrival: _Arrival) -> _PendingFrame:
        if not self._recent_arrivals_s:
            self._first_arrival_s = arrival.time_s
        self._recent_arrivals_s.append(arrival.time_s)
        # From 0, so that a recording whose first stamp really is 0 keeps its time base.
        elapsed_ns = round((arrival.time_s - self._first_arrival_s) * 1e9)
        time_ns = self._clock.assign_time_ns(arrival.stamp_ns, elapsed_ns)
        if time_ns != arrival.stamp_ns:
            self.arrival_timed_count += 1
        has_repeated_stamp = arrival.stamp_ns == self._previous_stamp_ns
        if has_repeated_stamp:
            period_s = statistics.median_low(b - a for a, b in pairwise(self._recent_arrivals_s))
            self._arrival_tolerance_s = max(period_s / 2, MIN_ARRIVAL_TOLERANCE_S)
        self._previous_stamp_ns = arrival.stamp_ns
        return _PendingFrame(arrival, time_ns, has_repeated_stamp)

    def _add_secondary(self, stream: SecondaryStream, arrival: _Arrival) -> None:
        stream.arrivals.append(arrival)
        stream.last_arrival_s = arrival.time_s
        if any(self._is_match(arrival, frame) for frame in self._pending_frames):
            stream.record_match()
        elif any(self._is_match(arrival, frame) for frame in self._released_frames):
            stream.record_late_message(self.received_count)
        else:
            stream.unmatched_message_count += 1

    def _release_newest_frame(self) -> None:
        """Release the newest frame with a match in each required stream; drop older frames."""
        for index, frame in reversed(list(enumerate(self._pending_frames))):
            right = self._find_match(self.right, frame) if self.right.has_publisher else None
            depth = self._find_match(self.depth, frame)
            if self.right.is_required and right is None:
                continue
            if self.depth.is_required and depth is None:
                continue
            self.dropped_count += index if self._ready_frame is None else index + 1
            self._pending_frames = deque(list(self._pending_frames)[index + 1 :])
            while right is not None and self.right.arrivals.popleft() is not right:
                pass
            self._released_frames.append(
                frame._replace(arrival=frame.arrival._replace(message=None))
            )
            self._ready_frame = SynchronizedFrame(
                image=frame.arrival.message,
                right=None if right is None else right.message,
                depth=None if depth is None else depth.message,
                arrival_time_s=frame.arrival.time_s,
                time_ns=frame.time_ns,
            )
            self._condition.notify()
            return

    def _find_match(self, stream: SecondaryStream, frame: _PendingFrame) -> _Arrival | None:
        candidates = (arrival for arrival in stream.arrivals if self._is_match(arrival, frame))
        return min(candidates, key=lambda arrival: _get_offsets_s(arrival, frame), default=None)

    def _is_match(self, arrival: _Arrival, frame: _PendingFrame) -> bool:
        tolerance_s = self.tolerance_s
        if frame.has_repeated_stamp:
            tolerance_s = max(tolerance_s, self._arrival_tolerance_s)
        return _get_offsets_s(arrival, frame)[0] <= tolerance_s


def _get_offsets_s(arrival: _Arrival, frame: _PendingFrame) -> tuple[float, float]:
    """Return the offset that decides a match, and the arrival offset, which breaks ties.

    A repeated stamp does not identify its frame, so the arrival offset decides.
    """
    arrival_offset_s = abs(arrival.time_s - frame.arrival.time_s)
    stamp_offset_s = abs(arrival.stamp_ns - frame.arrival.stamp_ns) / 1e9
    return arrival_offset_s if frame.has_repeated_stamp else stamp_offset_s, arrival_offset_s
