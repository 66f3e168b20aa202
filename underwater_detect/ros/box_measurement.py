"""Metric boxes for the left camera, from whichever of depth and stereo a frame has."""

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import InputError
from underwater_detect.core.sensor_rig import SensorSource
from underwater_detect.measurement.box_geometry import MetricBoxes, measure_boxes_from_depth
from underwater_detect.measurement.stereo_matching import StereoBoxMatcher
from underwater_detect.pipeline.result import Result
from underwater_detect.ros.frame_synchronizer import SynchronizedFrame
from underwater_detect.ros.rig_input import RigInput


class BoxMeasurement:
    """The methods raise `InputError` if the calibration or an image cannot be used."""

    def __init__(
        self, rig_input: RigInput, calibration_path: str, *, image_topic: str, right_topic: str
    ) -> None:
        self.calibration_path = calibration_path  # another thread may replace it
        self._rig_input = rig_input
        self._image_topic, self._right_topic = image_topic, right_topic
        self._matcher: StereoBoxMatcher | None = None

    def measure_from_depth(
        self, frame: SynchronizedFrame, result: Result, depth_m: NDArray[np.float32]
    ) -> MetricBoxes:
        source = SensorSource(self._image_topic, frame.image.header.frame_id)
        rig = self._rig_input.get_rig(self.calibration_path, source)
        camera = rig.camera.scale_to(result.size_wh)
        return measure_boxes_from_depth(camera, result.detections.xyxy, depth_m)

    def measure_from_stereo(self, frame: SynchronizedFrame, results: list[Result]) -> MetricBoxes:
        if frame.right is None:
            raise InputError("the frame has no right/image and no usable depth image")
        rig = self._rig_input.get_rig(
            self.calibration_path,
            SensorSource(self._image_topic, frame.image.header.frame_id),
            right=SensorSource(self._right_topic, frame.right.header.frame_id),
        )
        left, right = results
        matcher = self._matcher
        if matcher is None or matcher.rig is not rig or matcher.size_wh != left.size_wh:
            self._matcher = matcher = StereoBoxMatcher(rig, left.size_wh)
        return matcher.measure_boxes(left.detections.xyxy, left.image, right.image)
