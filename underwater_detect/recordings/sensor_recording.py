"""A recording's frames, synchronized with its right camera, depth and IMU topics."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.depth_registration import DepthRegistration
from underwater_detect.core.errors import InputError
from underwater_detect.core.sensor_rig import IMU, SensorFrame, SensorSource, build_sensor_rig
from underwater_detect.core.transforms import TF_MESSAGE, TransformTree, build_transform
from underwater_detect.core.types import Frame
from underwater_detect.messages.imu_buffer import ImuBuffer
from underwater_detect.messages.timestamps import get_header, get_stamp_ns
from underwater_detect.recordings.bags.bag_recording import BagRecording, DepthRecording
from underwater_detect.recordings.factory import open_recording
from underwater_detect.recordings.recording import Recording

T = TypeVar("T")
MAX_RIGHT_OFFSET_NS = 5 * 10**6  # the camera's motion in this time adds to the baseline
MAX_DEPTH_OFFSET_NS = 20 * 10**6
MAX_IMU_OFFSET_S = 0.25
MIN_CLOCK_STEP_NS = 10**9  # a smaller step backward is a message out of order


class SensorRecording:
    """`rig` is the calibration. With no other topic, any kind of recording is accepted."""

    def __init__(
        self,
        recording: Recording,
        calibration_path: Path | None = None,
        *,
        right_topic: str | None = None,
        depth_topic: str | None = None,
        imu_topic: str | None = None,
    ) -> None:
        self.recording = recording
        self.transforms: TransformTree | None = None  # `/tf_static`, if there is a second sensor
        self._right: BagRecording | None = None
        self._depth: BagRecording | None = None
        self._imu_topic: str | None = None
        self._depth_registration: DepthRegistration | None = None
        calibration = None if calibration_path else recording.read_calibration()
        if not (right_topic or depth_topic or imu_topic):
            camera = SensorSource(recording.topic, calibration=calibration)
            self.rig = build_sensor_rig(camera, calibration_path=calibration_path)
            return
        if not isinstance(recording, BagRecording):
            raise InputError(
                f"--right-topic, --depth-topic and --imu-topic need a bag; {recording.path} is "
                "not one."
            )
        if right_topic and depth_topic:
            raise InputError("Pass --right-topic or --depth-topic, not both.")
        self._bag = bag = recording.bag
        right = imu = None
        if right_topic:
            self._right = BagRecording(bag, right_topic, "--right-topic")
            right_calibration = None if calibration_path else self._read_own_info(self._right)
            right = self._describe_source(self._right.topic, right_calibration)
        if depth_topic:
            self._depth = DepthRecording(bag, depth_topic, "--depth-topic")
        if (other := self._right or self._depth) and other.topic == recording.topic:
            raise InputError(f"{other.topic} is also the image topic. Select that with --topic.")
        if imu_topic:
            self._imu_topic = bag.select_topic(imu_topic, [IMU], "--imu-topic")
            imu = self._describe_source(self._imu_topic)
        camera, transforms = self._describe_source(recording.topic, calibration), self._read_tf()
        self.transforms = transforms
        self.rig = build_sensor_rig(
            camera,
            right=right,
            has_depth=self._depth is not None,
            imu=imu,
            transforms=transforms,
            calibration_path=calibration_path,
        )
        if self._depth:
            self._depth_registration = self._create_registration(self._depth, camera, transforms)

    def read_frames(self, log_warning: Callable[[str], object]) -> Iterator[SensorFrame]:
        """Yield each readable frame that has its right or depth image, if `rig` has those."""
        frames = self.recording.read_valid_frames(log_warning)
        imu_buffer, clock = ImuBuffer(), _ClockSegments()
        imu_messages = _Cursor(self._read_contents(self._imu_topic), get_stamp_ns)
        sample_count = 0
        for frame, paired_image in self._pair_frames(frames, log_warning):
            imu_stamp_ns = frame.stamp_ns + (self.rig.imu.time_offset_ns if self.rig.imu else 0)
            for message in imu_messages.take_until(clock.add_stamp(imu_stamp_ns)):
                imu_buffer.add_message(message)
            if self._depth_registration:
                paired_image = self._depth_registration.register_depth(paired_image)
            imu_samples = imu_buffer.take_samples(imu_stamp_ns)
            sample_count += int(np.count_nonzero(imu_samples[:, 0] > -MAX_IMU_OFFSET_S))
            yield SensorFrame(
                image=frame.image,
                stamp_ns=frame.stamp_ns,
                right_image=paired_image if self._right else None,
                depth=paired_image if self._depth else None,
                imu_samples=imu_samples,
                source=frame,
            )
        if self._imu_topic and not sample_count:
            raise InputError(
                f"No message on {self._imu_topic} is stamped in the {MAX_IMU_OFFSET_S} s before a "
                "frame. Stamp the IMU and the camera with one clock."
            )

    def _pair_frames(
        self, frames: Iterator[Frame], log_warning: Callable[[str], object]
    ) -> Iterator[tuple[Frame, Any]]:
        """Yield each frame with the right or depth image that is nearest in time."""
        other = self._right or self._depth
        if other is None:
            yield from ((frame, None) for frame in frames)
            return
        tolerance_ns = MAX_RIGHT_OFFSET_NS if self._right else MAX_DEPTH_OFFSET_NS
        problem = f"no image on {other.topic} within {tolerance_ns // 10**6} ms"
        cursor = _Cursor(other.read_valid_frames(log_warning), lambda frame: frame.stamp_ns)
        clock, unmatched_count, has_match = _ClockSegments(), 0, False
        for frame in frames:
            segment, stamp_ns = clock.add_stamp(frame.stamp_ns)
            for _ in cursor.take_until((segment, stamp_ns - tolerance_ns - 1)):
                pass
            candidates = cursor.take_until((segment, stamp_ns + tolerance_ns))
            offsets = {abs(item.stamp_ns - stamp_ns): item for item in candidates}
            if offsets:
                has_match = True
                yield frame, offsets[min(offsets)].image
            else:
                unmatched_count += 1
        if not has_match:
            raise InputError(
                f"Every frame of {self.recording.topic} has {problem} of its timestamp. "
                "Synchronize the sensors, and stamp them with one clock."
            )
        if unmatched_count:
            log_warning(f"Skipped {unmatched_count} frames that have {problem}.")

    def _read_contents(self, topic: str | None) -> Iterator[Any]:
        messages = self._bag.read_messages([topic]) if topic else ()
        return (message.content for message in messages if message.content is not None)

    def _describe_source(
        self, topic: str, calibration: CameraCalibration | None = None
    ) -> SensorSource:
        message = next(self._read_contents(topic), None)
        return SensorSource(topic, get_header(message).frame_id if message else "", calibration)

    def _read_tf(self) -> TransformTree:
        transforms = TransformTree()
        for name, topic in self._bag.topics.items():
            if topic.type == TF_MESSAGE and name.rpartition("/")[2] == "tf_static":
                for message in self._read_contents(name):
                    transforms.add_message(message)
        return transforms

    def _read_own_info(self, other: BagRecording) -> CameraCalibration | None:
        """Return `other`'s calibration, unless its CameraInfo is the image topic's."""
        assert isinstance(self.recording, BagRecording)
        is_shared = other.find_info_topic() == self.recording.find_info_topic()
        return None if is_shared else other.read_calibration()

    def _create_registration(
        self, depth: BagRecording, camera: SensorSource, transforms: TransformTree
    ) -> DepthRegistration | None:
        """Return None if the depth images are already registered to `camera`'s."""
        frame_id = self._describe_source(depth.topic).frame_id
        pose = transforms.find_transform(camera.frame_id, frame_id)
        if not frame_id or (pose is not None and np.allclose(pose, np.eye(4), atol=1e-4)):
            return None
        depth_camera = self._read_own_info(depth)
        if pose is not None and depth_camera:
            pose = build_transform(self.rig.camera.rectification) @ pose
            pose = pose @ build_transform(depth_camera.rectification.T)
            return DepthRegistration(depth_camera, self.rig.camera, pose)
        if pose is None and (not depth_camera or _has_same_view(depth_camera, self.rig.camera)):
            return None
        raise InputError(
            f"{depth.topic} is in the frame '{frame_id}', and {camera.topic} in "
            f"'{camera.frame_id}'. Registering them needs the depth camera's CameraInfo and "
            "/tf_static. Record those, or a depth topic that is aligned to the image."
        )


def open_sensor_recording(
    path: Path,
    calibration_path: Path | None,
    *,
    topic: str | None = None,
    right_topic: str | None = None,
    depth_topic: str | None = None,
    imu_topic: str | None = None,
    fps: float = 30,
) -> SensorRecording:
    """Open `path`. The default `topic` is the only image topic besides the right or depth one."""
    return SensorRecording(
        open_recording(path, topic, fps, excluded_topics=[right_topic or "", depth_topic or ""]),
        calibration_path,
        right_topic=right_topic,
        depth_topic=depth_topic,
        imu_topic=imu_topic,
    )


class _ClockSegments:
    """Makes timestamps comparable across backward steps of a clock, by counting the steps."""

    def __init__(self) -> None:
        self._segment, self._previous_stamp_ns = 0, 0

    def add_stamp(self, stamp_ns: int) -> tuple[int, int]:
        if stamp_ns < self._previous_stamp_ns - MIN_CLOCK_STEP_NS:
            self._segment += 1
        self._previous_stamp_ns = stamp_ns
        return self._segment, stamp_ns


class _Cursor(Generic[T]):
    """Reads one topic's items in step with another topic."""

    def __init__(self, items: Iterable[T], get_item_stamp_ns: Callable[[T], int]) -> None:
        clock = _ClockSegments()
        self._items = ((clock.add_stamp(get_item_stamp_ns(item)), item) for item in items)
        self._next_entry = next(self._items, None)

    def take_until(self, segment_and_stamp_ns: tuple[int, int]) -> Iterator[T]:
        while self._next_entry and self._next_entry[0] <= segment_and_stamp_ns:
            item = self._next_entry[1]
            self._next_entry = next(self._items, None)
            yield item


def _has_same_view(first: CameraCalibration, second: CameraCalibration) -> bool:
    """Return whether the intrinsics agree to 1% of the image's size."""
    first_matrix, second_matrix = (
        camera.matrix[:2] / np.array(camera.size_wh)[:, None] for camera in (first, second)
    )
    return np.allclose(first_matrix, second_matrix, atol=0.01)
