"""`replay_node`'s outputs."""

from typing import Any

from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image, Imu
from tf2_msgs.msg import TFMessage

from underwater_detect.core.sensor_rig import SensorFrame, SensorRig
from underwater_detect.core.transforms import TransformTree
from underwater_detect.ros.message_types import STATIC_TF_QOS, message_builder

QOS_DEPTH, IMU_QOS_DEPTH = 5, 1000
RIGHT_FRAME_SUFFIX, IMU_FRAME_SUFFIX = "_right", "_imu"


class ReplayPublishers:
    """The right camera and the IMU get new child frames of the camera's, at `rig`'s poses.

    Those poses may come from a calibration file, so the bag's own frames may not have them.
    """

    def __init__(self, node: Any, rig: SensorRig | None, transforms: TransformTree | None) -> None:
        """`transforms` is the bag's `/tf_static`. If it is None, that topic is not published."""
        self._rig, self._pending_transforms = rig, transforms
        self._clock_publisher = node.create_publisher(Clock, "/clock", 10)
        self.image_publisher = node.create_publisher(Image, "image", QOS_DEPTH)
        if rig:
            self._info_publisher = node.create_publisher(CameraInfo, "camera_info", QOS_DEPTH)
        if rig and rig.right_camera:
            self._right_publisher = node.create_publisher(Image, "right/image", QOS_DEPTH)
            self._right_info_publisher = node.create_publisher(
                CameraInfo, "right/camera_info", QOS_DEPTH
            )
        if rig and rig.has_depth:
            self._depth_publisher = node.create_publisher(Image, "depth", QOS_DEPTH)
        if rig and rig.imu:
            self._imu_publisher = node.create_publisher(Imu, "imu", IMU_QOS_DEPTH)
        if transforms:
            self._tf_publisher = node.create_publisher(TFMessage, "/tf_static", STATIC_TF_QOS)

    def publish_frame(self, frame: SensorFrame) -> None:
        assert frame.source is not None
        builder, rig = message_builder, self._rig
        stamp_ns, frame_id = max(frame.source.header_stamp_ns, 0), frame.source.frame_id
        clock_stamp = builder.build_header(max(frame.stamp_ns, 0), "").stamp
        self._clock_publisher.publish(Clock(clock=clock_stamp))
        self._publish_transforms_once(stamp_ns, frame_id)
        for offset_s, *measurement in frame.imu_samples.tolist():
            sample_stamp_ns = max(frame.stamp_ns + round(offset_s * 1e9), 0)
            imu_header = builder.build_header(sample_stamp_ns, frame_id + IMU_FRAME_SUFFIX)
            self._imu_publisher.publish(builder.build_imu(imu_header, measurement))
        header = builder.build_header(stamp_ns, frame_id)
        if rig:
            self._info_publisher.publish(builder.build_camera_info(header, rig.camera))
        if rig and rig.right_camera and frame.right_image is not None:
            right_header = builder.build_header(stamp_ns, frame_id + RIGHT_FRAME_SUFFIX)
            right_info = builder.build_camera_info(right_header, rig.right_camera)
            self._right_info_publisher.publish(right_info)
            self._right_publisher.publish(builder.build_image(right_header, frame.right_image))
        if frame.depth is not None:
            self._depth_publisher.publish(builder.build_depth_image(header, frame.depth))
        self.image_publisher.publish(builder.build_image(header, frame.image))

    def _publish_transforms_once(self, stamp_ns: int, frame_id: str) -> None:
        if self._pending_transforms is None or self._rig is None:
            return
        rig, transforms = self._rig, self._pending_transforms.list_transforms()
        if rig.right_camera:
            transforms.append((frame_id, frame_id + RIGHT_FRAME_SUFFIX, rig.right_pose))
        if rig.imu:
            transforms.append((frame_id, frame_id + IMU_FRAME_SUFFIX, rig.imu.pose))
        self._tf_publisher.publish(message_builder.build_tf_message(stamp_ns, transforms))
        self._pending_transforms = None
