from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect.ros import frame_synchronizer
from underwater_detect.ros.frame_synchronizer import QUEUE_SIZE, FrameSynchronizer
from underwater_detect.ros.interval_controller import IntervalController


def build_message(second):
    return SimpleNamespace(header=SimpleNamespace(stamp=SimpleNamespace(sec=second, nanosec=0)))


@given(st.integers(1, 20))
def test_synchronizer_backlog_keeps_only_newest_frame(count):
    synchronizer = FrameSynchronizer()
    for second in range(count):
        synchronizer.add_message("image", build_message(second))
    assert (synchronizer.wait_for_frame().image, synchronizer.dropped_count) == (
        build_message(count - 1),
        count - 1,
    )


def test_synchronizer_missing_depth_stops_blocking_frames():
    synchronizer = FrameSynchronizer()
    synchronizer.depth.has_publisher = True
    for second in range(QUEUE_SIZE):
        synchronizer.add_message("image", build_message(second))
    assert synchronizer.wait_for_frame().depth is None
    synchronizer.add_message("image", build_message(50))
    assert synchronizer.wait_for_frame().image == build_message(50)
    synchronizer.add_message("depth", build_message(51))
    synchronizer.add_message("image", build_message(51))
    assert synchronizer.wait_for_frame().depth == build_message(51)


def feed_frames(synchronizer, seconds, streams):
    """Add each frame, then its matches from `streams(second)`. Return the released frames."""
    frames = []
    for second in seconds:
        for stream in ("image", *streams(second)):
            synchronizer.add_message(stream, build_message(second))
            if synchronizer._ready_frame:
                frames.append(synchronizer.wait_for_frame())
    return frames


@pytest.mark.parametrize(("stream", "other"), [("depth", "right"), ("right", "depth")])
@pytest.mark.parametrize("has_other", [False, True])
def test_synchronizer_stream_pauses_frames_continue_and_pairing_resumes(stream, other, has_other):
    synchronizer, others = FrameSynchronizer(), [other] if has_other else []
    for name in (stream, *others):
        getattr(synchronizer, name).has_publisher = True
    for start in (0, 100, 200):
        during = feed_frames(synchronizer, range(start, start + 10), lambda _: others)
        assert len(during) >= 10 - (QUEUE_SIZE - 1)
        after = feed_frames(
            synchronizer, range(start + 10, start + 20), lambda _: [stream, *others]
        )
        assert len(after) == 10
        assert all(getattr(frame, stream) == frame.image for frame in after[1:])
        assert all(
            getattr(frame, name) == frame.image for frame in during + after for name in others
        )


def test_synchronizer_sparse_late_depth_does_not_stall_frames():
    synchronizer = FrameSynchronizer()
    synchronizer.depth.has_publisher = True
    frames = feed_frames(synchronizer, range(100), lambda second: [] if second % 6 else ["depth"])
    assert len(frames) >= 100 - 2 * QUEUE_SIZE


def test_synchronizer_unmatched_frame_is_released_after_timeout(monkeypatch):
    synchronizer = FrameSynchronizer()
    synchronizer.right.has_publisher = True
    assert not feed_frames(synchronizer, [0], lambda _: [])
    monkeypatch.setattr(frame_synchronizer, "SECONDARY_TIMEOUT_S", -1)
    synchronizer.check_timeouts()
    assert synchronizer.wait_for_frame()[:2] == (build_message(0), None)


@pytest.mark.parametrize("right_second", [0, 7], ids=["same_stamp", "different_stamp"])
@pytest.mark.parametrize("lost_stream", ["image", "right"])
def test_synchronizer_frozen_stamps_pairs_and_times_by_arrival(
    monkeypatch, right_second, lost_stream
):
    clock = SimpleNamespace(monotonic=lambda: now_s)
    monkeypatch.setattr(frame_synchronizer, "time", clock)
    synchronizer, frames = FrameSynchronizer(), []
    synchronizer.right.has_publisher = True
    for index in range(10):
        for stream, second, delay_s in (("image", 0, 0), ("right", right_second, 0.01)):
            now_s, message = 100 + index / 10 + delay_s, build_message(second)
            message.index = index
            if (stream, index) != (lost_stream, 5):
                synchronizer.add_message(stream, message)
            if synchronizer._ready_frame:
                frames.append(synchronizer.wait_for_frame())
    assert [frame.image.index for frame in frames][-8:] == [1, 2, 3, 4, 6, 7, 8, 9]
    assert all(frame.right.index == frame.image.index for frame in frames)
    assert all(frame.time_ns == frame.image.index * 10**8 for frame in frames)


@pytest.mark.parametrize(
    ("busy_s", "period_s", "stamp_step_s", "expected_interval"),
    [(0.01, 0.033, 0.033, 0), (0.031, 0.033, 0.033, 3), (0.01, 0.0101, 0.033, 0)],
    ids=["idle", "near_overload", "synchronous_publisher"],
)
def test_interval_controller_load_changes_interval_follows(
    busy_s, period_s, stamp_step_s, expected_interval
):
    controller = IntervalController()
    for frame in range(100):
        controller.update(
            busy_s=busy_s,
            now_s=frame * period_s,
            stamp_ns=int(frame * stamp_step_s * 1e9),
            dropped_count=0,
            max_extra_interval=3,
        )
    assert controller.extra_interval == expected_interval
    for frame in range(100, 200):
        controller.update(
            busy_s=0.005,
            now_s=frame * 0.033,
            stamp_ns=frame * 33_000_000,
            dropped_count=0,
            max_extra_interval=3,
        )
    assert controller.extra_interval == 0
