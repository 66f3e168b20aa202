"""`slam_node`'s subscriptions, synchronized to one `SensorFrame` per image."""

import threading
from dataclasses import replace
from functools import partial
from typing import Any

from std_msgs.msg import String

from underwater_detect.core.errors import FrameError
from underwater_detect.core.sensor_rig import IMU, ImuSamples, SensorFrame, SensorRig, SensorSource
from underwater_detect.messages.image_decoder import IMAGE, ImageDecoder, decode_depth
from underwater_detect.messages.imu_buffer import ImuBuffer
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.ros.frame_synchronizer import (
    FrameSynchronizer,
    StreamName,
    SynchronizedFrame,
)
from underwater_detect.ros.message_types import (
    LATCHED_QOS,
    SOURCE_TOPIC_SUFFIX,
    create_steady_clock,
)
from underwater_detect.ros.rig_input import RigInput
from underwater_detect.ros.slam_settings import SlamSettings
from underwater_detect.ros.subscription import MatchingSubscription

REFRESH_PERIOD_S = 0.1
IMU_QOS_DEPTH = 1000
IMU_TIMEOUT_S = 0.05  # for the samples up to a frame's stamp to arrive
MAX_IMU_OFFSET_S = 0.25  # between a frame and its newest sample
TOPICS: dict[StreamName, str] = {
    "image": "image_static",
    "right": "right/image_static",
    "depth": "depth_static",
}


class CameraTopicName:
    """The name of the camera's topic that the images on `topic` were made from."""

    def __init__(self, node: Any, topic: str, override: str) -> None:
        self._node, self._name = node, override
        self._input_topic: str = node.resolve_topic_name(topic)
        self._name_topic = self._input_topic + SOURCE_TOPIC_SUFFIX
        if not override:
            node.create_subscription(String, self._name_topic, self._store_name, LATCHED_QOS)

    def describe_source(self, image_message: Any) -> SensorSource:
        """Without a detector, the input is taken to be the camera's own topic."""
        if not self._name and self._node.count_publishers(self._name_topic):
            raise FrameError(f"no message on {self._name_topic} has been received")
        return SensorSource(self._name or self._input_topic, image_message.header.frame_id)

    def _store_name(self, message: Any) -> None:
        self._name = message.data


class SlamInputs:
    """The executor thread receives the messages, and one other thread reads the frames."""

    def __init__(self, node: Any, settings: SlamSettings) -> None:
        self.synchronizer = synchronizer = FrameSynchronizer()
        self._calibration_path = settings.calibration
        self._has_right = synchronizer.right.has_publisher = settings.mode.startswith("stereo")
        self._has_depth = synchronizer.depth.has_publisher = settings.mode.startswith("rgbd")
        self._has_imu = settings.has_imu
        synchronizer.tolerance_s = settings.sync_tolerance
        self._decoders = ImageDecoder(), ImageDecoder()
        self._imu_buffer, self._imu_condition = ImuBuffer(), threading.Condition()
        self._newest_imu_message: Any = None
        self._camera_topic = CameraTopicName(node, TOPICS["image"], settings.source_topic)
        self._right_topic = CameraTopicName(node, TOPICS["right"], settings.right_source_topic)
        self._rig_input = RigInput(node)
        is_used = {"image": True, "right": self._has_right, "depth": self._has_depth}
        self._subscriptions: dict[str, MatchingSubscription] = {
            stream: MatchingSubscription(
                node, topic, [IMAGE], partial(synchronizer.add_message, stream)
            )
            for stream, topic in TOPICS.items()
            if is_used[stream]
        }
        if self._has_imu:
            self._subscriptions["imu"] = MatchingSubscription(
                node, "imu", [IMU], self._add_imu_message, IMU_QOS_DEPTH
            )
        node.create_timer(
            REFRESH_PERIOD_S, self._refresh_subscriptions, clock=create_steady_clock()
        )

    def read_frame(self, frame: SynchronizedFrame) -> tuple[SensorFrame, SensorRig]:
        """Decode `frame`. Raise `InputError` if a measurement or the calibration is missing."""
        for stream, message in (("right", frame.right), ("depth", frame.depth)):
            if stream in self._subscriptions and message is None:
                topic = self._subscriptions[stream].name
                raise FrameError(f"no message on {topic} has a stamp within sync_tolerance of it")
        if self._has_imu and self._newest_imu_message is None:
            raise FrameError(f"no message on {self._subscriptions['imu'].name} has been received")
        rig = self._rig_input.get_rig(
            self._calibration_path,
            self._camera_topic.describe_source(frame.image),
            right=self._right_topic.describe_source(frame.right) if self._has_right else None,
            has_depth=self._has_depth,
            imu_frame_id=self._newest_imu_message.header.frame_id if self._has_imu else None,
        )
        sensor_frame = SensorFrame(
            image=self._decoders[0](frame.image),
            stamp_ns=frame.time_ns,
            right_image=self._decoders[1](frame.right) if self._has_right else None,
            depth=decode_depth(frame.depth) if self._has_depth else None,
        )
        if rig.imu:
            imu_samples = self._take_imu_samples(frame.time_ns + rig.imu.time_offset_ns)
            sensor_frame = replace(sensor_frame, imu_samples=imu_samples)
        return sensor_frame, rig

    def _take_imu_samples(self, stamp_ns: int) -> ImuSamples:
        def get_lag_s() -> float:
            return (stamp_ns - get_stamp_ns(self._newest_imu_message)) / 1e9

        with self._imu_condition:
            self._imu_condition.wait_for(lambda: get_lag_s() <= 0, IMU_TIMEOUT_S)
        samples = self._imu_buffer.take_samples(stamp_ns)
        if not (samples[:, 0] > -MAX_IMU_OFFSET_S).any():
            raise FrameError(
                f"no new message on {self._subscriptions['imu'].name} is stamped in the "
                f"{MAX_IMU_OFFSET_S} s before it (the newest differs by {get_lag_s():.2f} s); "
                "stamp the IMU and the camera with one clock"
            )
        return samples

    def _add_imu_message(self, message: Any) -> None:
        self._imu_buffer.add_message(message)
        with self._imu_condition:
            self._newest_imu_message = message
            self._imu_condition.notify()

    def _refresh_subscriptions(self) -> None:
        self._rig_input.match_publishers(has_right=self._has_right)
        for subscription in self._subscriptions.values():
            subscription.match_publishers()
        self.synchronizer.check_timeouts()
