"""`replay_node`: publishes a recording's camera, and a bag's other sensors, with `/clock`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from underwater_detect.core.concurrency import prefetch_items
from underwater_detect.core.errors import InputError
from underwater_detect.core.schema import Schema
from underwater_detect.core.sensor_rig import SensorFrame, SensorRig
from underwater_detect.core.timing import FrameRateLimiter
from underwater_detect.recordings.factory import open_recording, parse_source
from underwater_detect.recordings.sensor_recording import SensorRecording
from underwater_detect.recordings.streams.stream_recording import StreamRecording
from underwater_detect.ros.parameters import NodeParameters
from underwater_detect.ros.replay_publishers import ReplayPublishers
from underwater_detect.ros.threaded_node import ThreadedNode

MAX_FRAME_GAP_S = 2.0
MAX_STREAM_BACKLOG_FRAMES = 30
RECONNECT_DELAY_S = 1.0
DDS_DELAY_S = 0.5  # for DDS discovery before the first frame, and for delivery after the last


class ReplaySettings(Schema):
    recording: str = Field(min_length=1, description="A bag, video, image directory or stream URL.")
    topic: str = Field("", description="A bag's image topic, if it has several.")
    right_topic: str = Field("", description="A bag's right image topic, for `right/image`.")
    depth_topic: str = Field("", description="A bag's depth topic, for `depth`.")
    imu_topic: str = Field("", description="A bag's Imu topic, for `imu`.")
    calibration: str = Field("", description="A calibration file. Empty: the bag's CameraInfo.")
    rate: float = Field(1.0, ge=0.01, le=100, description="Playback speed; 1 is real time.")
    loop: bool = Field(False, description="Restart at the end of the recording.")


class ReplayNode(ThreadedNode):
    def __init__(self) -> None:
        super().__init__("replay")
        self._settings = NodeParameters(self, ReplaySettings).current
        settings = self._settings
        self._recording = open_recording(
            parse_source(os.path.expanduser(settings.recording)),
            settings.topic or None,
            excluded_topics=[settings.right_topic, settings.depth_topic],
        )
        self._sensors, rig = None, None
        if (
            settings.right_topic
            or settings.depth_topic
            or settings.imu_topic
            or settings.calibration
        ):
            self._sensors = SensorRecording(
                self._recording,
                Path(settings.calibration).expanduser() if settings.calibration else None,
                right_topic=settings.right_topic or None,
                depth_topic=settings.depth_topic or None,
                imu_topic=settings.imu_topic or None,
            )
            rig = self._sensors.rig
        else:
            with suppress(InputError):  # drivers publish zeros for a camera that is not calibrated
                calibration = self._recording.read_calibration()
                rig = SensorRig(calibration) if calibration else None
        self._outputs = ReplayPublishers(
            self, rig, self._sensors.transforms if self._sensors else None
        )
        self._start_thread()

    def _run_thread(self) -> None:
        self.get_logger().info(
            f"Waiting for a subscriber to {self._outputs.image_publisher.topic_name}."
        )
        while not self._outputs.image_publisher.get_subscription_count():
            if self._stop_event.wait(0.05):
                return
        self._stop_event.wait(DDS_DELAY_S)
        if isinstance(self._recording, StreamRecording):
            self._relay_stream(self._recording)
            return
        while (
            (frame_count := self._publish_frames())
            and self._settings.loop
            and not self._stop_event.is_set()
        ):
            pass
        self._stop_event.wait(DDS_DELAY_S)
        self.get_logger().info(" ".join([f"Played {frame_count} frames.", *self._recording.damage]))

    def _relay_stream(self, stream: StreamRecording) -> None:
        """Publish until shutdown, and reconnect after each error or timeout."""
        stream.stop_event = self._stop_event
        stream.max_backlog_frames = MAX_STREAM_BACKLOG_FRAMES
        while not self._stop_event.is_set():
            try:
                self._publish_frames()
            except InputError as error:
                self.get_logger().warning(f"{error} Retrying.", throttle_duration_sec=10)
            self._stop_event.wait(RECONNECT_DELAY_S)

    def _publish_frames(self) -> int:
        rate_limiter = FrameRateLimiter(MAX_FRAME_GAP_S, self._settings.rate, catch_up=True)
        frame_count = 0
        with prefetch_items(self._read_frames()) as frames:
            for frame in frames:
                is_live = self._recording.is_live
                delay_s = 0 if is_live else rate_limiter.schedule_frame(frame.stamp_ns)
                if self._stop_event.wait(delay_s):
                    break
                frame_count += 1
                self._outputs.publish_frame(frame)
        return frame_count

    def _read_frames(self) -> Iterator[SensorFrame]:
        log_warning = self.get_logger().warning
        if self._sensors:
            return self._sensors.read_frames(log_warning)
        frames = self._recording.read_valid_frames(log_warning)
        return (SensorFrame(frame.image, frame.stamp_ns, source=frame) for frame in frames)
