"""Load-dependent control of the number of frames between runs of the network."""

from typing import NamedTuple

WINDOW_FRAME_COUNT = 15  # frames between adjustments
MAX_LOAD, TARGET_LOAD = 0.85, 0.7  # fractions of the time spent processing


class _WindowStart(NamedTuple):
    time_s: float
    stamp_ns: int
    dropped_count: int


class IntervalController:
    def __init__(self) -> None:
        self.extra_interval = 0  # added to the `interval` setting
        self._start: _WindowStart | None = None
        self._frame_count, self._busy_s = 0, 0.0

    def update(
        self,
        *,
        busy_s: float,
        now_s: float,
        stamp_ns: int,
        dropped_count: int,
        max_extra_interval: int,
    ) -> None:
        """Record a frame that took `busy_s` to process. `dropped_count` is cumulative."""
        self.extra_interval = min(self.extra_interval, max_extra_interval)
        self._frame_count += 1
        self._busy_s += busy_s
        if self._start and self._frame_count < WINDOW_FRAME_COUNT:
            return
        if self._start:
            duration_s = now_s - self._start.time_s
            if dropped_count == self._start.dropped_count:
                # A publisher that waits for each result saturates the worker without overload.
                duration_s = max(duration_s, (stamp_ns - self._start.stamp_ns) / 1e9)
            self._adjust_interval(self._busy_s / max(duration_s, 1e-9), max_extra_interval)
        self._start = _WindowStart(now_s, stamp_ns, dropped_count)
        self._frame_count, self._busy_s = 0, 0.0

    def _adjust_interval(self, load: float, max_extra_interval: int) -> None:
        if load > MAX_LOAD:
            self.extra_interval = min(self.extra_interval + 1, max_extra_interval)
        elif self.extra_interval:
            load_at_lower_interval = load * (self.extra_interval + 1) / self.extra_interval
            if load_at_lower_interval < TARGET_LOAD:
                self.extra_interval -= 1
