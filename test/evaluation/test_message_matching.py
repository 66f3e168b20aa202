import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FRAME_PERIOD_NS

from underwater_detect.evaluation.message_matching import MessageTime, match_messages

MILLISECOND_NS, START_NS, FRAME_COUNT = 10**6, 1_700_000_000 * 10**9, 40
STAMP_FUNCTIONS = {
    "distinct": lambda index: 10**9 + index * FRAME_PERIOD_NS,
    "zero": lambda index: 0,
    "frozen": lambda index: 10**9,
    "freezes midway": lambda index: 10**9 + min(index, 15) * FRAME_PERIOD_NS,
    "repeated": lambda index: 10**9 + index // 3 * 3 * FRAME_PERIOD_NS,
    "looped": lambda index: 10**9 + index % 10 * FRAME_PERIOD_NS,
}


def make_frames(stamps):
    return [
        MessageTime(STAMP_FUNCTIONS[stamps](index), START_NS + index * FRAME_PERIOD_NS)
        for index in range(FRAME_COUNT)
    ]


def get_matched_frames(frames, messages, is_ground_truth=False):
    """Return the frame index of each matched message, in message order."""
    matches = match_messages(frames, messages, is_ground_truth=is_ground_truth).message_by_frame
    return sorted(matches, key=matches.get)


@given(
    st.sampled_from(list(STAMP_FUNCTIONS)),
    st.sets(st.integers(0, FRAME_COUNT - 1), min_size=1).map(sorted),
    st.integers(0, 32),
)
def test_match_messages_latency_below_frame_period_finds_each_frame(stamps, indices, latency_ms):
    frames = make_frames(stamps)
    messages = [
        MessageTime(frames[i].stamp_ns, frames[i].log_time_ns + latency_ms * MILLISECOND_NS)
        for i in indices
    ]
    assert get_matched_frames(frames, messages) == indices


@pytest.mark.parametrize("stamps", STAMP_FUNCTIONS)
@pytest.mark.parametrize("latency_ms", [33, 50, 80])
def test_match_messages_latency_above_frame_period_finds_each_frame(stamps, latency_ms):
    frames, indices = make_frames(stamps), [i for i in range(FRAME_COUNT) if i % 5 != 2]
    latencies_ns = np.random.default_rng(0).normal(latency_ms, 1, FRAME_COUNT) * MILLISECOND_NS
    messages = [
        MessageTime(frames[i].stamp_ns, frames[i].log_time_ns + int(latencies_ns[i]))
        for i in indices
    ]
    assert get_matched_frames(frames, messages) == indices


@pytest.mark.parametrize("stamps", STAMP_FUNCTIONS)
@pytest.mark.parametrize("offset_ns", [-MILLISECOND_NS, MILLISECOND_NS])
def test_match_messages_truth_one_millisecond_off_finds_each_frame(stamps, offset_ns):
    frames, indices = make_frames(stamps), [0, 7, 8, 20, 39]
    messages = [MessageTime(*(time + offset_ns for time in frames[i])) for i in indices]
    assert get_matched_frames(frames, messages, is_ground_truth=True) == indices


@pytest.mark.parametrize(("stamps", "uses_arrival_time"), [("zero", True), ("distinct", False)])
def test_match_messages_one_topic_has_zero_stamps_uses_log_time(stamps, uses_arrival_time):
    frames, indices = make_frames(stamps), [3, 4, 30]
    log_times = [frames[i].log_time_ns for i in indices]
    messages = [MessageTime(t if uses_arrival_time else 0, t + MILLISECOND_NS) for t in log_times]
    assert get_matched_frames(frames, messages) == indices


def test_match_messages_frame_missing_from_bag_leaves_message_unmatched():
    frames = make_frames("distinct")
    assert get_matched_frames(frames[:5] + frames[6:], [frames[5], frames[7]]) == [6]
