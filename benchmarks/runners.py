"""Our pipeline as runners for `time_runners`. Each reads boxes, tracks and the full-size mask."""

import itertools
from collections.abc import Callable, Sequence

from benchmarks.common import FRAME_PERIOD_NS, BurstRunner
from underwater_detect import Pipeline
from underwater_detect.core.types import Image
from underwater_detect.pipeline.pipeline import process_cameras


def make_process_runner(pipeline: Pipeline, copy: bool = True) -> Callable[[Image], object]:
    stamps = itertools.count(0, FRAME_PERIOD_NS)
    return lambda frame: pipeline.process(frame, next(stamps), copy=copy).mask


def make_stream_runner(pipeline: Pipeline, copy: bool = True) -> BurstRunner:
    stamps = itertools.count(0, FRAME_PERIOD_NS)

    def run_burst(frames: Sequence[Image]) -> None:
        for result in pipeline.stream(zip(frames, stamps, strict=False), copy=copy):
            _ = result.mask

    return BurstRunner(run_burst)


def make_cameras_runner(pipeline: Pipeline, camera_count: int) -> BurstRunner:
    """Each camera plays one consecutive part of the burst."""
    cameras = [Pipeline(pipeline.settings, pipeline.detector) for _ in range(camera_count)]
    stamps = itertools.count(0, FRAME_PERIOD_NS)

    def run_burst(frames: Sequence[Image]) -> None:
        part_length = len(frames) // camera_count
        for index in range(part_length):
            batch = zip(cameras, frames[index::part_length], itertools.repeat(next(stamps)))
            for result in process_cameras(list(batch)):
                _ = result.mask

    return BurstRunner(run_burst)
