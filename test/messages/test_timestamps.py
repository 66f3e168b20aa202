import random
from itertools import accumulate, pairwise

import pytest

from underwater_detect.messages.timestamps import FrameClock

FALLBACK_TIMES_NS = [1000, 1010, 1020, 1030, 1040]


@pytest.mark.parametrize(
    ("stamps_ns", "expected_ns", "fallback_count"),
    [
        pytest.param([5, 16, 24, 35, 46], [5, 16, 24, 35, 46], 0, id="valid"),
        pytest.param([50, 60, 5, 15, 25], [50, 60, 5, 15, 25], 0, id="backward_jump"),
        pytest.param([0, 0, 0, 0, 0], FALLBACK_TIMES_NS, 5, id="zero"),
        pytest.param([5, 0, 26, 35, 46], [5, 15, 26, 35, 46], 1, id="one_zero"),
        pytest.param([7, 7, 7, 7, 7], [7, 17, 27, 37, 47], 4, id="frozen"),
        pytest.param([5, 5, 26, 26, 44], [5, 15, 26, 36, 44], 2, id="repeated"),
        pytest.param([5, 5, 5, 24, 24], [5, 15, 25, 35, 45], 4, id="overtaken"),
    ],
)
def test_frame_clock_stamp_pattern_returns_expected_times(stamps_ns, expected_ns, fallback_count):
    clock = FrameClock()
    assert list(map(clock.assign_time_ns, stamps_ns, FALLBACK_TIMES_NS)) == expected_ns
    assert clock.fallback_count == fallback_count


def test_frame_clock_frozen_initial_stamps_returns_fallback_times():
    clock = FrameClock(initial_stamps_ns=[7, 7, 7])
    assert list(map(clock.assign_time_ns, [7] * 5, FALLBACK_TIMES_NS)) == FALLBACK_TIMES_NS


def test_frame_clock_loop_from_zero_returns_stamps():
    stamps_ns = [0, 9, 21, 0, 9, 21, 0]
    assert list(map(FrameClock().assign_time_ns, stamps_ns, range(0, 70, 10))) == stamps_ns


@pytest.mark.parametrize("resolution_ns", [100, 1000])
def test_frame_clock_coarse_stamps_with_jitter_strictly_increases(resolution_ns):
    rng, clock = random.Random(0), FrameClock()
    capture_times_ns = accumulate([33] * 500, initial=5000)
    times_ns = [
        clock.assign_time_ns(time_ns - time_ns % resolution_ns, time_ns + rng.randrange(30))
        for time_ns in capture_times_ns
    ]
    assert all(earlier < later for earlier, later in pairwise(times_ns))
