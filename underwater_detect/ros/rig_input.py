"""The newest `camera_info`, `right/camera_info` and `/tf_static`, as a `SensorRig`."""

import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tf2_msgs.msg import TFMessage

from underwater_detect.core.calibration import CAMERA_INFO, CameraCalibration, is_rectified_topic
from underwater_detect.core.errors import InputError
from underwater_detect.core.sensor_rig import SensorRig, SensorSource, build_sensor_rig
from underwater_detect.core.transforms import TransformTree
from underwater_detect.ros.message_types import STATIC_TF_QOS
from underwater_detect.ros.subscription import MatchingSubscription

RIG_CACHE_SIZE = 4
CAMERA_INFO_TOPICS = ("camera_info", "right/camera_info")


class RigInput:
    """The executor thread receives the messages, and one other thread calls `get_rig`."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._lock = threading.Lock()
        self._transforms = TransformTree()
        self._camera_infos: dict[str, Any] = {}
        self._cached_rigs: dict[tuple[Any, ...], SensorRig | InputError] = {}
        self._subscriptions = [
            MatchingSubscription(node, topic, [CAMERA_INFO], partial(self._store_info, topic))
            for topic in CAMERA_INFO_TOPICS
        ]
        self._tf_subscription = node.create_subscription(
            TFMessage, "/tf_static", self._store_transforms, STATIC_TF_QOS
        )

    def match_publishers(self, reliability: str = "auto", *, has_right: bool) -> None:
        """Match the subscriptions to their publishers. Call it a few times a second."""
        for subscription in self._subscriptions[: 2 if has_right else 1]:
            subscription.match_publishers(reliability)

    def get_rig(
        self,
        calibration_path: str,
        camera: SensorSource,
        *,
        right: SensorSource | None = None,
        has_depth: bool = False,
        imu_frame_id: str | None = None,
    ) -> SensorRig:
        """Return the same object until an input changes. None omits a sensor.

        A camera's `topic` is its driver's, whose name tells whether the images are rectified.
        Raise `InputError` if the inputs so far do not determine the rig.
        """
        arguments = calibration_path, camera, right, has_depth, imu_frame_id
        with self._lock:
            if arguments not in self._cached_rigs:
                if len(self._cached_rigs) >= RIG_CACHE_SIZE:
                    self._cached_rigs = {}
                try:
                    self._cached_rigs[arguments] = self._build_rig(*arguments)
                except InputError as error:
                    self._cached_rigs[arguments] = error
            rig = self._cached_rigs[arguments]
        if isinstance(rig, InputError):
            raise rig.with_traceback(None)
        return rig

    def close(self) -> None:
        for subscription in self._subscriptions:
            subscription.close()
        self._node.destroy_subscription(self._tf_subscription)

    def _build_rig(
        self,
        calibration_path: str,
        camera: SensorSource,
        right: SensorSource | None,
        has_depth: bool,
        imu_frame_id: str | None,
    ) -> SensorRig:
        def add_camera_info(source: SensorSource, info_topic: str) -> SensorSource:
            if calibration_path:
                return source
            if info_topic not in self._camera_infos:
                raise InputError(
                    f"no {info_topic} has been received; remap that topic, or set `calibration`"
                )
            info = self._camera_infos[info_topic]
            calibration = CameraCalibration.from_message(info, is_rectified_topic(source.topic))
            return replace(source, calibration=calibration)

        return build_sensor_rig(
            add_camera_info(camera, "camera_info"),
            right=add_camera_info(right, "right/camera_info") if right else None,
            has_depth=has_depth,
            imu=None if imu_frame_id is None else SensorSource(frame_id=imu_frame_id),
            transforms=self._transforms,
            calibration_path=Path(calibration_path).expanduser() if calibration_path else None,
        )

    def _store_info(self, topic: str, message: Any) -> None:
        previous = self._camera_infos.get(topic)
        if previous is None or _get_calibration_fields(previous) != _get_calibration_fields(
            message
        ):
            with self._lock:
                self._camera_infos[topic] = message
                self._cached_rigs = {}

    def _store_transforms(self, message: Any) -> None:
        with self._lock:
            self._transforms.add_message(message)
            self._cached_rigs = {}


def validate_calibration_file(path: str) -> None:
    """Raise `InputError` for an unusable file, before the first frame needs it."""
    if path:
        CameraCalibration.from_yaml(Path(path).expanduser())


def _get_calibration_fields(info: Any) -> tuple[Any, ...]:
    coefficients = np.concatenate([info.k, info.d, info.r, info.p]).tobytes()
    sizes = info.width, info.height, info.binning_x, info.binning_y
    return coefficients, sizes, info.distortion_model, info.roi
