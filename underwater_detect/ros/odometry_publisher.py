"""`slam_node`'s `odometry` and `/tf`."""

from typing import Any

import numpy as np
from nav_msgs.msg import Odometry
from tf2_msgs.msg import TFMessage

from underwater_detect.core.errors import FrameError
from underwater_detect.core.transforms import Transform, convert_to_position_quaternion
from underwater_detect.ros.map_localizer import Localization, MapLocalizer
from underwater_detect.ros.message_types import STATIC_TF_QOS, TF_QOS_DEPTH, message_builder
from underwater_detect.ros.slam_settings import SlamSettings
from underwater_detect.ros.transform_buffer import TransformBuffer
from underwater_detect.slam.driver import TrackingResult

UNKNOWN_VARIANCE = 1e6  # consumers read a variance of zero as an exact measurement


class OdometryPublisher:
    def __init__(self, node: Any, settings: SlamSettings) -> None:
        self._logger, self._settings = node.get_logger(), settings
        self._frames = settings.map_frame.lstrip("/"), settings.base_frame.lstrip("/")
        self._localizer, self._buffer = MapLocalizer(*self._frames), TransformBuffer()
        self._odometry_publisher = node.create_publisher(Odometry, "odometry", 10)
        self._tf_publisher = (
            node.create_publisher(TFMessage, "/tf", TF_QOS_DEPTH) if settings.publish_tf else None
        )
        node.create_subscription(TFMessage, "/tf", self._buffer.add_message, TF_QOS_DEPTH)
        node.create_subscription(
            TFMessage, "/tf_static", self._buffer.add_static_message, STATIC_TF_QOS
        )

    def publish_pose(self, tracking: TrackingResult, camera_frame: str) -> Transform:
        """Publish `camera_frame`'s pose, and return the transform from SLAM's frame to the map's.

        Raise `FrameError` if the robot's pose does not follow from the camera's.
        """
        camera_frame = camera_frame.lstrip("/")
        if not camera_frame:
            raise FrameError("the image's header.frame_id is empty; set it in the camera's driver")
        tree = self._buffer.get_tree([camera_frame, *self._frames], tracking.stamp_ns)
        localization = self._localizer.localize_body(tracking, camera_frame, tree)
        if self._tf_publisher:
            if localization.warning:
                self._logger.warning(
                    f"Not publishing the map frame on /tf: {localization.warning}.",
                    throttle_duration_sec=30,
                )
            message = message_builder.build_tf_message(tracking.stamp_ns, localization.transforms)
            if message.transforms:
                self._buffer.ignore_message(message)
                self._tf_publisher.publish(message)
        self._odometry_publisher.publish(self._build_odometry(localization, tracking.stamp_ns))
        return localization.slam_to_map

    def _build_odometry(self, localization: Localization, stamp_ns: int) -> Any:
        settings = self._settings
        header = message_builder.build_header(stamp_ns, settings.map_frame)
        odometry = Odometry(header=header, child_frame_id=localization.body_frame)
        pose = convert_to_position_quaternion(localization.body_to_map)
        odometry.pose.pose = message_builder.build_pose(pose)
        pose_variances = np.repeat([settings.position_stddev, settings.orientation_stddev], 3) ** 2
        twist_variances = np.full(6, UNKNOWN_VARIANCE)
        if twist := localization.twist:
            odometry.twist.twist.linear = message_builder.build_vector(twist.linear.tolist())
            odometry.twist.twist.angular = message_builder.build_vector(twist.angular.tolist())
            twist_variances = 2 * pose_variances / twist.period_s**2
        odometry.pose.covariance = np.diag(pose_variances).ravel()
        odometry.twist.covariance = np.diag(twist_variances).ravel()
        return odometry
