"""Elapsed time and playback delays from frame timestamps that may jump."""

import math
import time


class ElapsedTime:
    """Sums frame periods. One outside the valid range is replaced by `default_period_ns`."""

    def __init__(
        self, min_period_ns: int = 0, max_period_ns: float = math.inf, default_period_ns: int = 0
    ) -> None:
        self._min_period_ns, self._max_period_ns = min_period_ns, max_period_ns
        self._default_period_ns = default_period_ns
        self._previous_stamp_ns: int | None = None
        self._elapsed_ns = 0

    def add_stamp(self, stamp_ns: int) -> int:
        """Return the nanoseconds from the first frame to the frame at `stamp_ns`."""
        if self._previous_stamp_ns is not None:
            period_ns = stamp_ns - self._previous_stamp_ns
            is_valid = self._min_period_ns <= period_ns <= self._max_period_ns
            self._elapsed_ns += period_ns if is_valid else self._default_period_ns
        self._previous_stamp_ns = stamp_ns
        return self._elapsed_ns


class FrameRateLimiter:
    """Schedules frames by their timestamps, at `speed` times real time."""

    def __init__(self, max_period_s: float, speed: float = 1.0, *, catch_up: bool) -> None:
        """With `catch_up`, the frames after a late one are not delayed until they are on time."""
        self._max_period_s, self._speed, self._catch_up = max_period_s, speed, catch_up
        self._previous_stamp_ns: int | None = None
        self._deadline_s = 0.0

    def schedule_frame(self, stamp_ns: int) -> float:
        """Return the seconds to wait before the frame at `stamp_ns` is due."""
        now_s = time.monotonic()
        if self._previous_stamp_ns is None:
            self._deadline_s = now_s
        else:
            period_s = max(stamp_ns - self._previous_stamp_ns, 0) / 1e9
            self._deadline_s += min(period_s, self._max_period_s) / self._speed
        if not self._catch_up:
            self._deadline_s = max(self._deadline_s, now_s)
        self._previous_stamp_ns = stamp_ns
        return max(self._deadline_s - now_s, 0)
