"""Video frames, interleaved timing, per-stage timing, and tables."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import cv2
import numpy as np

from underwater_detect.core.types import Image, Size
from underwater_detect.inference.backends.selection import get_cpu_count

FRAME_PERIOD_NS = 10**9 // 30
BURST_LENGTH = 30  # frames that one runner processes before the next takes over
COOLDOWN_S = 0.05  # for the previous runner's threads to stop spinning
LAUNCHER = (  # a small parent, since a child's peak memory starts from its parent's
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def get_data_path(name: str) -> Path:
    if "UNDERWATER_DETECT_DATA" not in os.environ:
        sys.exit("Set UNDERWATER_DETECT_DATA to the public data; docs/development.md describes it.")
    return Path(os.environ["UNDERWATER_DETECT_DATA"], name)


def load_video_frames(name: str, size: Size, count: int) -> list[Image]:
    """Return the first `count` BGR frames of a public video, resized to `size`."""
    path, frames = get_data_path(f"video/{name}.mp4"), []
    capture = cv2.VideoCapture(str(path))
    while len(frames) < count and (image := capture.read()[1]) is not None:
        frames.append(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    if not frames:
        raise OSError(f"No frame can be read from {path}.")
    return frames


def measure_command(executable_name: str, *arguments: object) -> tuple[float, float]:
    """Run an executable of this environment. Return its wall time in s and peak memory in MB."""
    command = Path(sys.executable).with_name(executable_name), *arguments
    start_time = time.perf_counter()
    peak_kb = subprocess.check_output([sys.executable, "-c", LAUNCHER, *map(str, command)])
    return time.perf_counter() - start_time, int(peak_kb) / 1024


class BurstRunner(NamedTuple):
    """A runner that takes a whole burst, so that it can overlap or batch its frames."""

    run: Callable[[Sequence[Image]], object]


def time_runners(
    runners: Mapping[str, Callable[[Image], object] | BurstRunner],
    frames: Sequence[Image],
    round_count: int,
    burst_length: int = BURST_LENGTH,
) -> dict[str, float]:
    """Return ms per frame: the median of interleaved bursts' means, after one warm-up round."""
    durations_s = {name: [] for name in runners}
    for round_index in range(round_count + 1):
        start = round_index * burst_length % len(frames)
        burst = frames[start : start + burst_length]
        for name, runner in runners.items():
            time.sleep(COOLDOWN_S)
            start_time = time.perf_counter()
            if isinstance(runner, BurstRunner):
                runner.run(burst)
            else:
                for frame in burst:
                    runner(frame)
            durations_s[name].append((time.perf_counter() - start_time) / len(burst))
    return {name: 1000 * float(np.median(values[1:])) for name, values in durations_s.items()}


def time_stages(
    stages: Mapping[str, tuple[object, str]],
    process_frame: Callable[[Image], object],
    frames: Sequence[Image],
) -> dict[str, float]:
    """Return the mean ms per frame that this thread spends in each stage, and the total.

    A stage is an object and the name of its function. Nested stages are not counted twice.
    """
    durations_s, active_stages = dict.fromkeys(stages, 0.0), []
    thread = threading.current_thread()

    def wrap_stage(name, function):
        def timed_function(*args, **kwargs):
            if threading.current_thread() is not thread:
                return function(*args, **kwargs)
            active_stages.append(name)
            start_time = time.perf_counter()
            value = function(*args, **kwargs)
            duration_s = time.perf_counter() - start_time
            durations_s[active_stages.pop()] += duration_s
            if active_stages:
                durations_s[active_stages[-1]] -= duration_s
            return value

        return timed_function

    with ExitStack() as stack:
        for name, (owner, attribute) in stages.items():
            timed_function = wrap_stage(name, getattr(owner, attribute))
            stack.enter_context(patch.object(owner, attribute, timed_function))
        start_time = time.perf_counter()
        for frame in frames:
            process_frame(frame)
        durations_s["total"] = time.perf_counter() - start_time
    return {name: 1000 * duration_s / len(frames) for name, duration_s in durations_s.items()}


def print_hardware() -> None:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{name[1] if name else 'Unknown processor'}, {get_cpu_count()} cores")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
