"""`slam_node`'s outputs."""

from typing import Any

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from sensor_msgs.msg import PointCloud2

from underwater_detect.core.transforms import (
    Transform,
    build_transform,
    convert_to_position_quaternion,
)
from underwater_detect.ros.message_types import message_builder
from underwater_detect.ros.odometry_publisher import OdometryPublisher
from underwater_detect.ros.slam_settings import SlamSettings
from underwater_detect.slam.driver import TrackingResult
from underwater_detect.slam.trajectory import MapPoints

MAX_PATH_POSES = 1000  # a longer `path` is subsampled by two
MAP_PUBLISH_INTERVAL = 10  # tracked frames between two `path` and `points` messages


class SlamPublishers:
    def __init__(self, node: Any, settings: SlamSettings) -> None:
        self._logger, self._settings = node.get_logger(), settings
        self._pose_publisher = node.create_publisher(PoseStamped, "pose", 10)
        self._path_publisher = node.create_publisher(Path, "path", 1)
        self._points_publisher = node.create_publisher(PointCloud2, "points", 1)
        self._odometry = OdometryPublisher(node, settings) if settings.has_odometry else None
        self._path_poses: list[Any] = []
        self._pose_count = 0

    def publish_result(
        self, tracking: TrackingResult, camera_frame: str, map_points: MapPoints
    ) -> None:
        """`tracking.pose` is `camera_frame`'s. Raise `FrameError` if it cannot be published."""
        assert tracking.pose is not None
        if tracking.is_new_map:
            scale = "a metric" if tracking.is_metric else "an arbitrary"
            self._logger.info(f"Started map {tracking.map_index}, with {scale} scale.")
            self._path_poses = []
        slam_to_map = build_transform()
        if self._odometry:
            if reason := self._describe_unusable_pose(tracking):
                self._logger.info(f"Not publishing poses yet: {reason}.", throttle_duration_sec=10)
                return
            slam_to_map = self._odometry.publish_pose(tracking, camera_frame)
        header = message_builder.build_header(tracking.stamp_ns, self._settings.map_frame)
        pose = convert_to_position_quaternion(slam_to_map @ tracking.pose)
        pose_message = PoseStamped(header=header, pose=message_builder.build_pose(pose))
        self._pose_publisher.publish(pose_message)
        if self._pose_count % MAP_PUBLISH_INTERVAL == 0:
            self._publish_map(pose_message, map_points, slam_to_map)
        self._pose_count += 1

    def _describe_unusable_pose(self, tracking: TrackingResult) -> str:
        # Before its IMU is initialized, ORB-SLAM3's poses can jump by decimetres.
        if self._settings.has_imu and not tracking.is_gravity_aligned:
            return "the IMU's initialization needs a few seconds of motion"
        if not (tracking.is_metric or self._settings.allow_arbitrary_scale):
            return (
                "the IMU has not confirmed a metric scale, which needs changes of velocity. "
                "Set allow_arbitrary_scale to publish in the map's own unit"
            )
        return ""

    def _publish_map(self, pose_message: Any, points: MapPoints, slam_to_map: Transform) -> None:
        header = pose_message.header
        if len(self._path_poses) >= MAX_PATH_POSES:
            self._path_poses = self._path_poses[::2]
        self._path_poses.append(pose_message)
        if self._path_publisher.get_subscription_count():
            self._path_publisher.publish(Path(header=header, poses=self._path_poses))
        if self._points_publisher.get_subscription_count():
            xyz = points.get_xyz() @ slam_to_map[:3, :3].T + slam_to_map[:3, 3]
            self._points_publisher.publish(message_builder.build_point_cloud(header, xyz))
