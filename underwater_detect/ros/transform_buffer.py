"""The transforms that other nodes publish on `/tf` and `/tf_static`, by time."""

import threading
from bisect import bisect_left
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from underwater_detect.core.transforms import (
    StampedTransform,
    Transform,
    TransformTree,
    convert_to_transform,
    read_transforms,
)

HISTORY_NS = 10 * 10**9  # as in tf2
MAX_SAMPLE_COUNT = 10_000  # per frame; bounds the history if stamps do not advance
MAX_EXTRAPOLATION_NS = 10**8  # for which the nearest sample is used
OWN_TRANSFORM_COUNT = 400  # more than the subscription's queue can delay


class _History(NamedTuple):
    parent: str
    samples: deque[StampedTransform]  # in ascending order of time


class TransformBuffer:
    """One thread may add messages while another reads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._static_transforms: dict[str, StampedTransform] = {}  # by child frame
        self._histories: dict[str, _History] = {}  # likewise
        self._own_transforms: deque[StampedTransform] = deque(maxlen=OWN_TRANSFORM_COUNT)

    def add_static_message(self, message: Any) -> None:
        with self._lock:
            self._static_transforms.update((item.child, item) for item in read_transforms(message))

    def add_message(self, message: Any) -> None:
        with self._lock:
            for transform in read_transforms(message):
                if transform not in self._own_transforms:
                    self._add_sample(transform)

    def ignore_message(self, message: Any) -> None:
        """Call this before publishing `message`, which `/tf` also delivers to its publisher."""
        with self._lock:
            self._own_transforms.extend(read_transforms(message))

    def get_tree(self, frames: list[str], stamp_ns: int) -> TransformTree:
        """Return the tree of `frames` and their ancestors at `stamp_ns`.

        A frame without a sample near that time keeps its parent, with a transform of NaN.
        """
        tree, pending_frames, visited_frames = TransformTree(), list(frames), set()
        with self._lock:
            while pending_frames:
                frame = pending_frames.pop()
                if frame not in visited_frames and (edge := self._find_edge(frame, stamp_ns)):
                    tree.add_transform(edge[0], frame, edge[1])
                    pending_frames.append(edge[0])
                visited_frames.add(frame)
        return tree

    def _add_sample(self, transform: StampedTransform) -> None:
        history = self._histories.get(transform.child)
        # A step backward is a restarted clock, as in a looped bag.
        if (
            history is None
            or history.parent != transform.parent
            or transform.stamp_ns < history.samples[-1].stamp_ns
        ):
            history = _History(transform.parent, deque(maxlen=MAX_SAMPLE_COUNT))
            self._histories[transform.child] = history
        history.samples.append(transform)
        while history.samples[0].stamp_ns < transform.stamp_ns - HISTORY_NS:
            history.samples.popleft()

    def _find_edge(self, frame: str, stamp_ns: int) -> tuple[str, Transform] | None:
        """Return `frame`'s parent, and the transform to it."""
        if static := self._static_transforms.get(frame):
            return static.parent, convert_to_transform(static.position_quaternion)
        if history := self._histories.get(frame):
            return history.parent, _interpolate_samples(history.samples, stamp_ns)
        return None


def _interpolate_samples(samples: deque[StampedTransform], stamp_ns: int) -> Transform:
    index = bisect_left(samples, stamp_ns, key=lambda sample: sample.stamp_ns)
    if index in (0, len(samples)):
        nearest = samples[min(index, len(samples) - 1)]
        if abs(nearest.stamp_ns - stamp_ns) > MAX_EXTRAPOLATION_NS:
            return np.full((4, 4), np.nan)
        return convert_to_transform(nearest.position_quaternion)
    before, after = samples[index - 1], samples[index]
    start, end = np.array(before.position_quaternion), np.array(after.position_quaternion)
    if start[3:] @ end[3:] < 0:  # q and −q are the same rotation
        end[3:] *= -1
    weight = (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
    return convert_to_transform((start + weight * (end - start)).tolist())
