"""The worker thread: runs the pipeline on the newest frame and publishes the results."""

import threading
import time
import traceback
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import FrameError, InputError
from underwater_detect.measurement.box_geometry import MetricBoxes
from underwater_detect.messages.image_decoder import ImageDecoder, decode_depth
from underwater_detect.pipeline.pipeline import Pipeline, process_cameras
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.topics import BOX_TOPICS, IMAGE_TOPICS
from underwater_detect.ros.box_measurement import BoxMeasurement
from underwater_detect.ros.frame_synchronizer import FrameSynchronizer, SynchronizedFrame
from underwater_detect.ros.interval_controller import IntervalController
from underwater_detect.ros.publishers import METRIC_TOPIC, ResultPublishers


@dataclass
class DiagnosticEvent:
    count: int = 0
    latest_message: str = ""

    def record(self, message: str) -> None:
        self.count += 1
        self.latest_message = message


@dataclass
class WorkerStatistics:
    published_count: int = 0
    interval: int = 1
    bad_frames: DiagnosticEvent = field(default_factory=DiagnosticEvent)
    bad_depth: DiagnosticEvent = field(default_factory=DiagnosticEvent)
    unmeasured_frames: DiagnosticEvent = field(default_factory=DiagnosticEvent)
    failures: DiagnosticEvent = field(default_factory=DiagnosticEvent)
    latencies_s: deque[float] = field(default_factory=lambda: deque(maxlen=300))
    processing_s: deque[float] = field(default_factory=lambda: deque(maxlen=300))


@dataclass
class CameraContext:
    pipeline: Pipeline
    publishers: ResultPublishers
    decode_image: ImageDecoder = field(default_factory=ImageDecoder)


class Worker:
    """Other threads may replace `requested_config`, which is read once per frame."""

    def __init__(
        self,
        *,
        synchronizer: FrameSynchronizer,
        pipeline: Pipeline,
        max_interval: int,
        publishers: list[ResultPublishers],
        box_measurement: BoxMeasurement,
        logger: Any,
    ) -> None:
        """`publishers` are the left and the right camera's."""
        self.statistics, self.requested_config = WorkerStatistics(), (pipeline, max_interval)
        self.box_measurement = box_measurement
        self._synchronizer, self._interval_controller = synchronizer, IntervalController()
        self._logger, self._applied_pipeline = logger, pipeline
        self._cameras = [CameraContext(pipeline.with_tracks_of(None), p) for p in publishers]
        self._thread = threading.Thread(target=self._process_frames, name="worker")
        self._thread.start()

    def stop(self) -> None:
        self._synchronizer.close()
        self._thread.join()

    def _process_frames(self) -> None:
        while frame := self._synchronizer.wait_for_frame():
            start_s = time.monotonic()
            pipeline, max_interval = self.requested_config
            try:
                self._apply_pipeline(pipeline)
                self._process_frame(frame)
            except FrameError as error:
                self.statistics.bad_frames.record(str(error))
            except Exception as error:  # the next frame can still succeed
                self.statistics.failures.record(f"{type(error).__name__}: {error}")
                self._logger.error(f"Processing a frame failed:\n{traceback.format_exc()}")
            else:
                self._record_timing(frame, start_s, max_interval - pipeline.settings.interval)

    def _record_timing(
        self, frame: SynchronizedFrame, start_s: float, max_extra_interval: int
    ) -> None:
        now_s = time.monotonic()
        self.statistics.published_count += 1
        self.statistics.latencies_s.append(now_s - frame.arrival_time_s)
        self.statistics.processing_s.append(now_s - start_s)
        self._interval_controller.update(
            busy_s=now_s - start_s,
            now_s=now_s,
            stamp_ns=frame.time_ns,
            dropped_count=self._synchronizer.dropped_count,
            max_extra_interval=max(max_extra_interval, 0),
        )

    def _apply_pipeline(self, pipeline: Pipeline) -> None:
        settings = pipeline.settings
        interval = settings.interval + self._interval_controller.extra_interval
        self.statistics.interval = 1 if settings.stills else interval
        settings = settings.model_copy(update={"interval": self.statistics.interval})
        for camera in self._cameras:
            if pipeline is not self._applied_pipeline:
                camera.pipeline = pipeline.with_tracks_of(camera.pipeline)
            # Not `with_settings`, which reads `mask.file`: that is slow and can fail.
            camera.pipeline.settings = settings
        self._applied_pipeline = pipeline

    def _process_frame(self, frame: SynchronizedFrame) -> None:
        images = [frame.image] if frame.right is None else [frame.image, frame.right]
        inputs = [
            (camera.pipeline, camera.decode_image(image), frame.time_ns)
            for camera, image in zip(self._cameras, images, strict=False)
        ]
        results = process_cameras(inputs, copy=False)
        outputs = list(zip(self._cameras, images, results, strict=False))
        depth_m, depth_boxes = self._read_depth(frame, results[0])
        for camera, image, result in outputs:
            metric_boxes = depth_boxes if image is frame.image else None
            camera.publishers.publish_result(BOX_TOPICS, image.header, result, metric_boxes)
        left_publishers = self._cameras[0].publishers
        if left_publishers.is_subscribed(METRIC_TOPIC) and (
            metric_boxes := depth_boxes or self._measure_from_stereo(frame, results)
        ):
            left_publishers.publish_metric_boxes(frame.image.header, results[0], metric_boxes)
        if depth_m is not None:
            left_publishers.publish_static_depth(frame.image.header, results[0], depth_m)
        for camera, image, result in outputs:
            camera.publishers.publish_result(IMAGE_TOPICS, image.header, result)

    def _read_depth(
        self, frame: SynchronizedFrame, result: Result
    ) -> tuple[NDArray[np.float32] | None, MetricBoxes | None]:
        """Return the frame's depth in metres and the boxes measured in it, as far as possible."""
        if frame.depth is None:
            return None, None
        depth_m = None
        try:
            depth_m = decode_depth(frame.depth)
            return depth_m, self.box_measurement.measure_from_depth(frame, result, depth_m)
        except InputError as error:  # boxes and masks remain valid
            self.statistics.bad_depth.record(str(error))
            return depth_m, None

    def _measure_from_stereo(
        self, frame: SynchronizedFrame, results: list[Result]
    ) -> MetricBoxes | None:
        try:
            return self.box_measurement.measure_from_stereo(frame, results)
        except InputError as error:
            self.statistics.unmeasured_frames.record(str(error))
            return None
