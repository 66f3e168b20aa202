"""Matching a bag's detection messages to its frames, by header stamp and then by log time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

STAMP_TOLERANCE_NS = 5_000_000
LATENCY_OFFSETS = np.arange(17) / 4  # candidate minimum latencies, in frame periods


class MessageTime(NamedTuple):
    stamp_ns: int
    log_time_ns: int


class MessageMatches(NamedTuple):
    message_by_frame: dict[int, int]  # indices into the arguments of `match_messages`
    uses_log_time: bool  # whether some stamps were too ambiguous to match by


class _StampGroup(NamedTuple):
    """Indices of the frames that share a stamp and of the messages for it, in log time order."""

    frames: list[int]
    messages: list[int]


def match_messages(
    frames: Sequence[MessageTime], messages: Sequence[MessageTime], *, is_ground_truth: bool
) -> MessageMatches:
    """Match each message to at most one frame, and each frame to at most one message.

    A node's message is logged after its frame; ground truth may be logged slightly before it.
    """
    message_by_frame: dict[int, int] = {}
    ambiguous_groups = []
    for group in _group_by_stamp(frames, messages):
        if len(group.frames) == 1:
            stamp_ns = frames[group.frames[0]].stamp_ns
            errors_ns = [abs(messages[index].stamp_ns - stamp_ns) for index in group.messages]
            message_by_frame[group.frames[0]] = group.messages[int(np.argmin(errors_ns))]
        elif is_ground_truth and len(group.frames) == len(group.messages):
            message_by_frame.update(zip(group.frames, group.messages, strict=True))
        else:
            ambiguous_groups.append(group)
    if ambiguous_groups:
        min_latency_ns = -STAMP_TOLERANCE_NS if is_ground_truth else 0
        message_by_frame |= _match_by_log_time(ambiguous_groups, frames, messages, min_latency_ns)
    return MessageMatches(message_by_frame, uses_log_time=bool(ambiguous_groups))


def _group_by_stamp(
    frames: Sequence[MessageTime], messages: Sequence[MessageTime]
) -> list[_StampGroup]:
    frame_order, message_order = _sort_by_log_time(frames), _sort_by_log_time(messages)
    frames_by_stamp = defaultdict(list)
    for index in frame_order:
        frames_by_stamp[frames[index].stamp_ns].append(index)
    # A publisher that finds a frame's stamp unusable may stamp its message with the arrival time.
    frame_by_log_time = {
        frames[index].log_time_ns: index
        for stamp_ns, indices in frames_by_stamp.items()
        for index in indices
        if len(indices) > 1 or stamp_ns == 0
    }
    stamps, log_times = sorted(frames_by_stamp), sorted(frame_by_log_time)
    groups: dict[tuple[str, int], _StampGroup] = {}
    for index in message_order:
        if (time_ns := _find_nearest(stamps, messages[index].stamp_ns)) is not None:
            key, candidates = ("stamp", time_ns), frames_by_stamp[time_ns]
        elif (time_ns := _find_nearest(log_times, messages[index].stamp_ns)) is not None:
            key, candidates = ("log time", time_ns), [frame_by_log_time[time_ns]]
        else:
            continue
        groups.setdefault(key, _StampGroup(candidates, [])).messages.append(index)
    matched_count = sum(min(len(group.frames), len(group.messages)) for group in groups.values())
    has_frozen_messages = len(messages) > 1 and len({item.stamp_ns for item in messages}) == 1
    has_frozen_frames = len(frames) > 1 and len(stamps) == 1
    if (has_frozen_messages and matched_count <= 1) or (has_frozen_frames and not groups):
        return [_StampGroup(frame_order, message_order)]
    return list(groups.values())


def _sort_by_log_time(times: Sequence[MessageTime]) -> list[int]:
    return sorted(range(len(times)), key=lambda index: times[index].log_time_ns)


def _find_nearest(sorted_times_ns: Sequence[int], time_ns: int) -> int | None:
    """Return the element nearest to `time_ns`, if it is within `STAMP_TOLERANCE_NS`."""
    index = bisect_left(sorted_times_ns, time_ns)
    neighbors = sorted_times_ns[max(index - 1, 0) : index + 1]
    candidates = [value for value in neighbors if abs(value - time_ns) <= STAMP_TOLERANCE_NS]
    return min(candidates, key=lambda value: abs(value - time_ns), default=None)


def _match_by_log_time(
    groups: Sequence[_StampGroup],
    frames: Sequence[MessageTime],
    messages: Sequence[MessageTime],
    min_latency_ns: int,
) -> dict[int, int]:
    """Match each message to the latest frame before it, keeping their order.

    If the latency exceeds the frame period, that frame is too recent. A larger minimum latency is
    therefore used where it matches as many messages and at least halves the latency's deviation.
    """
    period_ns = np.median(
        np.diff(sorted(frame.log_time_ns for frame in frames)) if frames[1:] else 0
    )
    best_matches: dict[int, int] = {}
    best_deviation_ns = np.inf
    for offset in LATENCY_OFFSETS:
        matches = {}
        latency_ns = min_latency_ns + round(offset * float(period_ns))
        for group in groups:
            remaining_frames = list(group.frames)
            for index in reversed(group.messages):
                deadline_ns = messages[index].log_time_ns - latency_ns
                while remaining_frames and frames[remaining_frames[-1]].log_time_ns > deadline_ns:
                    remaining_frames.pop()
                if remaining_frames:
                    matches[remaining_frames.pop()] = index
        if not matches or len(matches) < len(best_matches):
            break
        latencies_ns = [messages[m].log_time_ns - frames[f].log_time_ns for f, m in matches.items()]
        if (deviation_ns := float(np.std(latencies_ns))) < best_deviation_ns / 2:
            best_matches, best_deviation_ns = matches, deviation_ns
    return best_matches
