"""A recording with whatever calibration it has: none, one camera's, or a rig's."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from underwater_detect.core.errors import InputError
from underwater_detect.core.sensor_rig import SensorFrame, SensorRig
from underwater_detect.recordings.factory import open_recording
from underwater_detect.recordings.sensor_recording import SensorRecording

log = logging.getLogger(__name__)


class Sensors:
    """`rig` is None for an uncalibrated camera."""

    def __init__(
        self,
        source: Path,
        calibration_path: Path | None = None,
        *,
        topic: str | None = None,
        right_topic: str | None = None,
        depth_topic: str | None = None,
        imu_topic: str | None = None,
        fps: float = 30,
    ) -> None:
        excluded_topics = [right_topic or "", depth_topic or ""]
        self.recording = open_recording(source, topic, fps, excluded_topics=excluded_topics)
        self.rig: SensorRig | None = None
        self._calibrated: SensorRecording | None = None
        if calibration_path or right_topic or depth_topic or imu_topic or self._has_camera_info():
            self._calibrated = SensorRecording(
                self.recording,
                calibration_path,
                right_topic=right_topic,
                depth_topic=depth_topic,
                imu_topic=imu_topic,
            )
            self.rig = self._calibrated.rig

    def read_frames(self, log_warning: Callable[[str], object]) -> Iterator[SensorFrame]:
        if self._calibrated:
            return self._calibrated.read_frames(log_warning)
        frames = self.recording.read_valid_frames(log_warning)
        return (SensorFrame(frame.image, frame.stamp_ns, source=frame) for frame in frames)

    def _has_camera_info(self) -> bool:
        try:
            return self.recording.read_calibration() is not None
        except InputError as error:  # an uncalibrated driver publishes zeros
            log.warning("The CameraInfo is ignored, and the camera self-calibrated. %s", error)
            return False
