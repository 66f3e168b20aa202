import pytest

from underwater_detect.core import timing
from underwater_detect.core.timing import ElapsedTime, FrameRateLimiter


def test_elapsed_time_invalid_periods_use_default_period():
    elapsed_time = ElapsedTime(min_period_ns=2, max_period_ns=50, default_period_ns=7)
    stamps_ns = [100, 110, 110, 30, 80, 500]
    assert list(map(elapsed_time.add_stamp, stamps_ns)) == [0, 10, 17, 24, 74, 81]


@pytest.mark.parametrize(
    ("catch_up", "expected_delays_s"),
    [(True, [0, 0.5, 0, 0, 0, 1]), (False, [0, 0.5, 0, 0.5, 0.5, 1.5])],
)
def test_frame_rate_limiter_late_frame_follows_catch_up(monkeypatch, catch_up, expected_delays_s):
    limiter = FrameRateLimiter(max_period_s=2, speed=2, catch_up=catch_up)
    delays_s = []
    for now_s, stamp_s in [(10, 5), (10, 6), (11.5, 7), (11.5, 8), (11.5, 0), (11.5, 60)]:
        monkeypatch.setattr(timing.time, "monotonic", lambda now_s=now_s: now_s)
        delays_s.append(limiter.schedule_frame(stamp_s * 10**9))
    assert delays_s == expected_delays_s
