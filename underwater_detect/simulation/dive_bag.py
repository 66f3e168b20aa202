"""A rendered dive as a ROS 2 bag, with CameraInfo, depth, IMU and `/tf_static`."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np

from underwater_detect.messages.bag_writer import BagWriter
from underwater_detect.simulation.dive import Dive, View
from underwater_detect.simulation.imu import IMU_POSE

START_STAMP_NS = 1_700_000_000 * 10**9
IMAGE_TOPIC, RIGHT_TOPIC = "/camera/left/image_raw", "/camera/right/image_raw"
DEPTH_TOPIC, IMU_TOPIC = "/camera/depth/image_raw", "/imu/data"
CAMERA_FRAME, RIGHT_FRAME, IMU_FRAME = "left_optical", "right_optical", "imu_link"
BASE_FRAME = "base_link"  # coincides with the IMU's frame


def write_dive_bag(
    directory: Path, dive: Dive, views: Iterable[View], *, depth: bool = False, imu: bool = False
) -> Path:
    """Write `dive`'s `views`, stamped from `START_STAMP_NS`, and return `directory`.

    The right camera is written if `dive.baseline_m` is set. Depth is 16UC1, in millimetres.
    """
    with closing(BagWriter(directory)) as bag:
        builder = bag.message_builder
        poses = {
            IMU_FRAME: np.eye(4),
            CAMERA_FRAME: np.linalg.inv(IMU_POSE),
            RIGHT_FRAME: np.linalg.inv(IMU_POSE) @ dive.right_camera.stereo_pose,
        }
        transforms = [(BASE_FRAME, *item) for item in poses.items()]
        tf_message = builder.build_tf_message(START_STAMP_NS, transforms)
        bag.write_message("/tf_static", tf_message, START_STAMP_NS)
        for view in views:
            stamp_ns = START_STAMP_NS + view.stamp_ns
            for offset_s, *measurement in view.imu_samples.tolist() if imu else ():
                sample_stamp_ns = stamp_ns + round(offset_s * 1e9)
                header = builder.build_header(sample_stamp_ns, IMU_FRAME)
                bag.write_message(
                    IMU_TOPIC, builder.build_imu(header, measurement), sample_stamp_ns
                )
            for topic, frame_id, camera, image in (
                (IMAGE_TOPIC, CAMERA_FRAME, dive.camera, view.image),
                (RIGHT_TOPIC, RIGHT_FRAME, dive.right_camera, view.right_image),
            ):
                if image is not None:
                    header = builder.build_header(stamp_ns, frame_id)
                    info_topic = topic.replace("image_raw", "camera_info")
                    camera_info = builder.build_camera_info(header, camera)
                    bag.write_message(info_topic, camera_info, stamp_ns)
                    bag.write_message(topic, builder.build_image(header, image), stamp_ns)
            if depth:
                depth_mm = (view.depth * 1000).round().astype("<u2")
                header = builder.build_header(stamp_ns, CAMERA_FRAME)
                bag.write_message(
                    DEPTH_TOPIC, builder.build_depth_image(header, depth_mm), stamp_ns
                )
    return directory
