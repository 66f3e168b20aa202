"""Statistics and sample frames for the report, in memory that is independent of the length."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from underwater_detect.core.images import encode_image, resize_long_side
from underwater_detect.core.timing import ElapsedTime
from underwater_detect.core.types import Frame, get_size_wh
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.visualization import draw_result
from underwater_detect.processing.writers.base import ResultWriter

MAX_TIME_BINS = 400
MAX_SAMPLES = 6
SAMPLE_LONG_SIDE_PX = 480


@dataclass(kw_only=True)
class TimeBin:
    """Sums over consecutive frames."""

    start_s: float
    frame_count: int = 0
    static_count: int = 0
    dynamic_count: int = 0
    masked_fraction_sum: float = 0


class SampleFrame(NamedTuple):
    name: str
    time_s: float
    jpeg_by_caption: dict[str, bytes]


class Timeline(ResultWriter):
    """When `time_bins` or `samples` is full, its length is halved and its stride doubled."""

    def __init__(self) -> None:
        self.time_bins: list[TimeBin] = []
        self.samples: list[SampleFrame] = []
        self.frame_count = 0
        self.duration_s = 0.0
        self._pipeline_s = 0.0
        self._frames_per_bin = 1
        self._sample_stride = 1
        self._elapsed_time = ElapsedTime()  # a looped bag's timestamps step backward

    def compute_masked_fraction(self) -> float:
        fraction_sum = sum(time_bin.masked_fraction_sum for time_bin in self.time_bins)
        return fraction_sum / max(self.frame_count, 1)

    def compute_mean_pipeline_ms(self) -> float:
        return 1000 * self._pipeline_s / max(self.frame_count, 1)

    def write(self, frame: Frame, result: Result) -> None:
        self.duration_s = self._elapsed_time.add_stamp(frame.stamp_ns) / 1e9
        self._pipeline_s += result.elapsed_s
        if self.frame_count % self._frames_per_bin == 0:
            self._append_time_bin()
        self._accumulate_counts(result)
        if self.frame_count % self._sample_stride == 0:
            self._append_sample(frame, result)
        self.frame_count += 1

    def _append_time_bin(self) -> None:
        if len(self.time_bins) == MAX_TIME_BINS:
            self.time_bins = list(map(_merge_time_bins, self.time_bins[::2], self.time_bins[1::2]))
            self._frames_per_bin *= 2
        self.time_bins.append(TimeBin(start_s=self.duration_s))

    def _accumulate_counts(self, result: Result) -> None:
        dynamic_count = int(np.count_nonzero(result.detections.moving))
        time_bin = self.time_bins[-1]
        time_bin.frame_count += 1
        time_bin.dynamic_count += dynamic_count
        time_bin.static_count += len(result.detections) - dynamic_count
        if result.dynamic_mask is not None:
            mask = result.render_mask(get_size_wh(result.dynamic_mask))
            time_bin.masked_fraction_sum += cv2.countNonZero(mask) / mask.size

    def _append_sample(self, frame: Frame, result: Result) -> None:
        if len(self.samples) == MAX_SAMPLES:
            self.samples = self.samples[::2]
            self._sample_stride *= 2
        images = {
            "Raw": resize_long_side(result.resized_image, SAMPLE_LONG_SIDE_PX),
            "Enhanced": resize_long_side(result.enhanced, SAMPLE_LONG_SIDE_PX),
            "Detected and masked": draw_result(result, SAMPLE_LONG_SIDE_PX),
        }
        jpegs = {caption: encode_image(image, ".jpg") for caption, image in images.items()}
        self.samples.append(SampleFrame(frame.name, self.duration_s, jpegs))


def _merge_time_bins(first: TimeBin, second: TimeBin) -> TimeBin:
    return TimeBin(
        start_s=first.start_s,
        frame_count=first.frame_count + second.frame_count,
        static_count=first.static_count + second.static_count,
        dynamic_count=first.dynamic_count + second.dynamic_count,
        masked_fraction_sum=first.masked_fraction_sum + second.masked_fraction_sum,
    )
