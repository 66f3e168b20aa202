"""`slam_node`: ORB-SLAM3 on `image_static`, with an optional right camera, depth and IMU."""

import tempfile
from contextlib import closing
from pathlib import Path

from underwater_detect.core.errors import FrameError, InputError
from underwater_detect.core.transforms import build_transform
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.ros.frame_synchronizer import SynchronizedFrame
from underwater_detect.ros.parameters import NodeParameters
from underwater_detect.ros.rig_input import validate_calibration_file
from underwater_detect.ros.slam_inputs import SlamInputs
from underwater_detect.ros.slam_publishers import SlamPublishers
from underwater_detect.ros.slam_settings import SlamSettings
from underwater_detect.ros.threaded_node import ThreadedNode
from underwater_detect.slam.driver import SlamDriver
from underwater_detect.slam.install import check_installed
from underwater_detect.slam.vocabulary import open_vocabulary

WARNING_PERIOD_S = 5


class SlamNode(ThreadedNode):
    def __init__(self) -> None:
        super().__init__("slam")
        self._settings = settings = NodeParameters(self, SlamSettings).current
        check_installed()
        validate_calibration_file(settings.calibration)
        self._vocabulary_path = self._resources.enter_context(
            open_vocabulary(Path(settings.vocabulary) if settings.vocabulary else None)
        )
        log_directory = self._resources.enter_context(tempfile.TemporaryDirectory())
        self._log_path = Path(log_directory, "orbslam3.log")
        self._outputs, self._inputs = SlamPublishers(self, settings), SlamInputs(self, settings)
        if not settings.has_odometry:
            self.get_logger().info(
                "Monocular SLAM has no metric scale, so odometry and tf are not published. "
                "Set `mode` to use a second sensor, or set `allow_arbitrary_scale`."
            )
        self._start_thread()

    def close(self) -> None:
        self._inputs.synchronizer.close()
        super().close()

    def _run_thread(self) -> None:
        driver = SlamDriver(self._vocabulary_path, self._log_path, self._settings.long_side)
        with closing(driver):
            while frame := self._inputs.synchronizer.wait_for_frame():
                self._process_frame(frame, driver)

    def _process_frame(self, frame: SynchronizedFrame, driver: SlamDriver) -> None:
        try:
            sensor_frame, rig = self._inputs.read_frame(frame)
        except InputError as error:  # a later message can supply what is missing
            self._log_dropped_frame(error)
            return
        tracking = driver.track_frame(sensor_frame, rig)
        if tracking.pose is None:
            return
        stamp_ns = get_stamp_ns(frame.image)
        if self._settings.has_odometry and stamp_ns != frame.time_ns:  # tf needs a valid time
            stamp_ns = self.get_clock().now().nanoseconds
        tf_frame_pose = tracking.pose @ build_transform(rig.camera.rectification)
        tracking = tracking._replace(stamp_ns=stamp_ns, pose=tf_frame_pose)
        try:
            self._outputs.publish_result(tracking, frame.image.header.frame_id, driver.map_points)
        except FrameError as error:
            self._log_dropped_frame(error)

    def _log_dropped_frame(self, error: InputError) -> None:
        self.get_logger().warning(
            f"Dropped a frame: {error}", throttle_duration_sec=WARNING_PERIOD_S
        )
