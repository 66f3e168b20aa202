"""Message headers, and frame times for cameras whose header stamps are unusable."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

MAX_FIRST_INTERVAL_NS = 10 * 10**9  # a larger stamp after a zero shows that the zero was missing


def get_header(message: Any) -> Any:
    """Return `stamp` and `frame_id`, which Foxglove's messages store without a header."""
    if hasattr(message, "header"):
        return message.header
    return SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)


def get_stamp_ns(message: Any) -> int:
    stamp = get_header(message).stamp
    return int(stamp.sec) * 10**9 + int(stamp.nanosec)


class FrameClock:
    """Assigns times to one camera's frames when header stamps are zero, frozen or repeated.

    Such a frame is timed at the previous frame's time plus the interval on a fallback clock
    (arrival or log time), so the time base does not jump. All other stamps are used unchanged,
    including one that jumps backwards.
    """

    def __init__(self, initial_stamps_ns: Sequence[int] = ()) -> None:
        """A reader that can look ahead passes the first stamps as `initial_stamps_ns`.

        If they are all equal, the first frame is also timed by the fallback clock.
        """
        is_frozen = len(initial_stamps_ns) > 1 and len(set(initial_stamps_ns)) == 1
        self.fallback_count = 0  # frames that were timed by the fallback clock
        self._stamp_ns = initial_stamps_ns[0] if is_frozen else 0  # ignores missing stamps
        self._previous_stamp_ns: int | None = None
        self._was_repeated = False
        self._starts_at_zero = False  # as a looping video or a simulation does
        self._time_ns = -1
        self._offset_ns = 0  # from the fallback clock to frame time

    def assign_time_ns(self, stamp_ns: int, fallback_ns: int) -> int:
        """Return the frame's time. Call once for each frame, in order."""
        is_repeated = stamp_ns == self._stamp_ns
        is_missing = stamp_ns == 0 and not self._starts_at_zero
        # A coarse clock can tick to a value that the fallback times have already passed.
        is_overtaken = self._was_repeated and 0 < self._stamp_ns < stamp_ns <= self._time_ns
        if is_missing or is_repeated or is_overtaken:
            self.fallback_count += 1
            self._time_ns = max(fallback_ns + self._offset_ns, self._time_ns + 1)
        else:
            self._time_ns = stamp_ns
        if self._previous_stamp_ns == 0 and 0 < stamp_ns <= MAX_FIRST_INTERVAL_NS:
            self._starts_at_zero |= self._stamp_ns == 0 or stamp_ns < self._stamp_ns
        if not is_missing:
            self._stamp_ns = stamp_ns
        self._offset_ns = self._time_ns - fallback_ns
        self._previous_stamp_ns, self._was_repeated = stamp_ns, is_repeated
        return self._time_ns
