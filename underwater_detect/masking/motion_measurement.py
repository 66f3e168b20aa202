"""Optical flow between sampled frames, and how well a flow field predicts an image.

Results are on the grid of the mask logits, h×w, and displacements are in that grid's pixels.
"""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Image, Size, get_size_wh
from underwater_detect.tracking.optical_flow import OpticalFlow, resize_flow, warp_layer

SAMPLE_PERIOD_NS = 125_000_000  # slow objects need this long to show, and it limits the cost
HIGH_PASS_SIZE = (9, 9)  # pixels of the flow image
DETAIL_GAIN = 2  # so that rounding to uint8 keeps faint texture
MATCH_WINDOW = (3, 3)
MIN_CONTRAST = 1.0 * DETAIL_GAIN  # mean absolute detail, below which a window has no texture
NOISE_LEVEL = 0.25 * DETAIL_GAIN  # so that two blank windows count as neither equal nor different
MAX_FLOW_ERROR = 0.42


class MotionSample(NamedTuple):
    """One sampled frame."""

    detail: Image  # the flow image's high frequencies; 128 is zero
    brightness: NDArray[np.float32]  # h×w gray levels
    contrast: NDArray[np.float32]  # h×w mean absolute `detail`


class MotionMeasurement(NamedTuple):
    """The flow between two samples. It depends on no detection."""

    previous: MotionSample
    current: MotionSample
    gap_ns: int
    flow: NDArray[np.float32]  # h×w×2, backward
    flow_error: NDArray[np.float32]  # h×w, from `compute_prediction_error`
    is_reliable: NDArray[np.bool_]  # h×w: textured, and well predicted by `flow`


class MotionStep(NamedTuple):
    measurement: Future[MotionMeasurement] | None  # None between samples
    sample_age_ns: int  # from the last sampled frame to this one


class MotionSampler:
    """Starts a measurement on `executor` every SAMPLE_PERIOD_NS."""

    def __init__(self, executor: Executor, grid_size: Size) -> None:
        self._executor, self._grid_size = executor, grid_size
        self._previous: MotionSample | None = None
        self._previous_stamp_ns = 0

    def schedule_frame(self, get_flow_image: Callable[[], Image], stamp_ns: int) -> MotionStep:
        gap_ns = stamp_ns - self._previous_stamp_ns
        if self._previous is not None and gap_ns < SAMPLE_PERIOD_NS:
            return MotionStep(None, gap_ns)
        current, measurement = _make_sample(get_flow_image(), self._grid_size), None
        if self._previous is not None:
            measurement = self._executor.submit(measure_motion, self._previous, current, gap_ns)
        self._previous, self._previous_stamp_ns = current, stamp_ns
        return MotionStep(measurement, 0)


def measure_motion(previous: MotionSample, current: MotionSample, gap_ns: int) -> MotionMeasurement:
    optical_flow = OpticalFlow(previous.detail, current.detail)
    flow_error = compute_prediction_error(previous, current, optical_flow.backward)
    return MotionMeasurement(
        previous=previous,
        current=current,
        gap_ns=gap_ns,
        flow=optical_flow.resize_to(get_size_wh(flow_error)),
        flow_error=flow_error,
        is_reliable=(flow_error < MAX_FLOW_ERROR) & (current.contrast > MIN_CONTRAST),
    )


def compute_prediction_error(
    previous: MotionSample, current: MotionSample, backward_flow: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Compare `current` with `previous` warped by `backward_flow`, which may have any size.

    The h×w result is mean|a − b| / (mean|a| + mean|b|) in each window: 0 for equal detail, and
    about 0.7 for unrelated detail.
    """
    size = get_size_wh(current.contrast)
    predicted = warp_layer(previous.detail, resize_flow(backward_flow, get_size_wh(current.detail)))
    difference = _average_windows(cv2.absdiff(current.detail, predicted), size)
    total_contrast = current.contrast + _measure_contrast(predicted, size)
    error: NDArray[np.float32] = (difference + NOISE_LEVEL) / (total_contrast + 2 * NOISE_LEVEL)
    return error


def _make_sample(flow_image: Image, grid_size: Size) -> MotionSample:
    """The high-pass filter removes the slow gradients of lamps and caustics."""
    low_pass = cv2.blur(flow_image, HIGH_PASS_SIZE)
    detail = cv2.addWeighted(flow_image, DETAIL_GAIN, low_pass, -DETAIL_GAIN, 128)
    brightness = cv2.resize(flow_image, grid_size).astype(np.float32)
    return MotionSample(detail, brightness, _measure_contrast(detail, grid_size))


def _measure_contrast(detail: Image, size: Size) -> NDArray[np.float32]:
    return _average_windows(cv2.convertScaleAbs(detail, beta=-128), size)


def _average_windows(layer: Image, size: Size) -> NDArray[Any]:
    return cv2.boxFilter(cv2.resize(layer, size), cv2.CV_32F, MATCH_WINDOW)
