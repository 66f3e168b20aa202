"""SLAM on one rig's frames. The `slam` and `reconstruct` commands and `slam_node` use this."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import InputError, StoppedError
from underwater_detect.core.images import compute_resized_size
from underwater_detect.core.sensor_rig import SensorFrame, SensorRig
from underwater_detect.core.timing import ElapsedTime
from underwater_detect.core.transforms import (
    Transform,
    convert_to_position_quaternion,
    convert_to_transform,
)
from underwater_detect.core.types import Size, get_size_wh
from underwater_detect.slam.inertial_scale import (
    ScaleEstimate,
    estimate_scale,
    integrate_specific_force,
)
from underwater_detect.slam.initialization import Action, InitializationGate
from underwater_detect.slam.orbslam import OrbSlamProcess, TrackingResponse
from underwater_detect.slam.orbslam_settings import NOMINAL_FPS
from underwater_detect.slam.preprocessing import ImagePreprocessor, ImuPreprocessor
from underwater_detect.slam.trajectory import MapPoints, Trajectory

DEFAULT_LONG_SIDE = 640
MIN_LONG_SIDE = 320
MIN_FRAME_PERIOD_NS = 100_000
MAX_FRAME_PERIOD_NS = 24 * 3600 * 10**9  # a longer interval means that the clock was set
MAP_POINT_INTERVAL = 5  # tracked frames between two updates of `map_points`
SCALE_CHECK_INTERVAL = 30  # tracked frames between two live checks of an inertial scale
SCALE_CHECK_DURATION_S = 15


class TrackingResult(NamedTuple):
    frame_index: int  # counts the calls to `SlamDriver.track_frame`
    stamp_ns: int
    pose: NDArray[np.float64] | None  # 4×4, optical frame to map; None if tracking failed
    points: NDArray[np.float32]  # N×3 in the map: the points that this frame matched
    map_index: int  # from 1; each map has its own origin and scale
    is_new_map: bool  # this is the first pose of map `map_index`
    is_metric: bool = False  # the map's unit is the metre
    # The IMU is initialized, so the map's z is up. Until then, it has the first camera's axes.
    is_gravity_aligned: bool = False
    is_map_corrected: bool = False  # a loop closure or its bundle adjustment has moved the map


class Keyframe(NamedTuple):
    frame_index: int
    stamp_ns: int  # as it was passed to the driver
    pose: Transform  # optical frame to map


@dataclass(frozen=True)
class OptimizedMap:
    """The largest map at the end of a run."""

    poses: Trajectory = field(default_factory=dict)
    keyframes: list[Keyframe] = field(default_factory=list)  # in order
    is_metric: bool = False
    is_gravity_aligned: bool = False
    scale_estimate: ScaleEstimate | None = (
        None  # of a monocular inertial map, before it was applied
    )


class SlamClock:
    """Converts frame timestamps to ORB-SLAM3's time, which is zero at the first frame.

    Intervals are preserved. ORB-SLAM3 abandons its map if time steps backward, and identifies
    frames by time, so an interval outside the valid range becomes the nominal frame period.
    """

    def __init__(self) -> None:
        self._times_ns = array("q")  # by frame index; strictly increasing
        self._elapsed_time = ElapsedTime(
            MIN_FRAME_PERIOD_NS, MAX_FRAME_PERIOD_NS, 10**9 // NOMINAL_FPS
        )

    @property
    def frame_count(self) -> int:
        return len(self._times_ns)

    def add_frame(self, stamp_ns: int) -> float:
        """Return the next frame's time in seconds."""
        self._times_ns.append(self._elapsed_time.add_stamp(stamp_ns))
        return self._times_ns[-1] / 1e9

    def get_times_s(self) -> NDArray[np.float64]:
        return np.array(self._times_ns, np.float64) / 1e9

    def find_frame_index(self, time_ns: float) -> int:
        """Return the index of the frame at `time_ns`, which may have a rounding error."""
        return bisect_left(self._times_ns, time_ns - MIN_FRAME_PERIOD_NS / 2)


class SlamDriver:
    """Prepares a rig's measurements for ORB-SLAM3, and converts its results to the rig's frame."""

    def __init__(
        self,
        vocabulary_path: Path,
        log_path: Path,
        long_side: int = DEFAULT_LONG_SIDE,
        *,
        is_offline: bool = False,
    ) -> None:
        """Start the worker process. Images are downscaled to at most `long_side` pixels.

        With `is_offline`, an inertial frame waits until the previous keyframe is mapped.
        """
        self.map_points = MapPoints()  # of the current map; a new map gets a new object
        self.supports_masks = False  # known after the first frame
        self._long_side, self._is_offline = long_side, is_offline
        self._clock = SlamClock()
        self._stamps_ns = array("q")  # by frame index
        self._rig: SensorRig | None = None
        self._images: ImagePreprocessor | None = None
        self._gate: InitializationGate | None = InitializationGate()  # None while there is a map
        self._imu = ImuPreprocessor()
        self._forces: dict[int, NDArray[np.float64]] = {}  # by frame index; for the scale check
        self._recent_poses: dict[int, Transform] = {}
        self._previous_time_s = -1.0
        self._map_pose_count = 0
        self._gravity_aligned_indices: set[int] = set()  # the frame at each IMU initialization
        self._result = TrackingResult(-1, 0, None, np.empty((0, 3), np.float32), 0, False)
        self._process = OrbSlamProcess(vocabulary_path, log_path)

    def track_frame(self, frame: SensorFrame, rig: SensorRig) -> TrackingResult:
        """Track one frame in `rig.mode`. `rig` may be calibrated at another resolution."""
        images = self._configure_rig(rig, get_size_wh(frame.image))
        inputs = images.prepare_images(frame)
        frame_index, time_s = self._clock.frame_count, self._clock.add_frame(frame.stamp_ns)
        self._stamps_ns.append(frame.stamp_ns)
        self._result = self._result._replace(
            frame_index=frame_index,
            stamp_ns=frame.stamp_ns,
            pose=None,
            points=np.empty((0, 3), np.float32),
            is_new_map=False,
            is_map_corrected=False,
        )
        imu_samples = None
        if rig.imu:
            imu_samples = self._imu.prepare_samples(frame.imu_samples, time_s)
            if imu_samples is None:
                return self._result
            self._forces[frame_index] = integrate_specific_force(imu_samples, self._previous_time_s)
        elif self._gate and not rig.measures_depth:
            action = self._gate.select_action(inputs[0])
            if action is Action.SKIP:
                return self._result
            if action is Action.RESTART:  # a frame without features discards the reference frame
                blank_time_s = time_s - MIN_FRAME_PERIOD_NS / 2e9
                self._process.track([np.zeros_like(inputs[0])], [], blank_time_s, None, False)
        self._previous_time_s = time_s
        masks = images.prepare_masks(frame) if self.supports_masks else []
        wait_for_mapping = self._is_offline and rig.imu is not None
        response = self._process.track(inputs, masks, time_s, imu_samples, wait_for_mapping)
        self._result = self._result._replace(is_map_corrected=response.is_map_corrected)
        self._gate = None if response.has_map else self._gate or InitializationGate()
        if response.pose is not None:
            self._add_pose(response, rig, images.rectification)
        return self._result

    def finish_mapping(self) -> OptimizedMap:
        """Stop tracking, and return the largest map's optimized poses."""
        rig, images = self._rig, self._images
        if not (rig and images and self._result.map_index):
            return OptimizedMap()
        try:
            frame_rows, keyframe_rows = self._process.finish_mapping()
        except StoppedError:
            if self._result.pose is not None:
                raise
            return OptimizedMap()  # ORB-SLAM3 crashes on saving if it has discarded its only map
        if not keyframe_rows:
            return OptimizedMap()
        keyframe_poses, frame_poses = map(self._parse_rows, (keyframe_rows, frame_rows))
        origin = next(iter(keyframe_poses.values()))
        aligned_index = min(self._gravity_aligned_indices & frame_poses.keys(), default=None)
        is_aligned = aligned_index is not None
        if aligned_index is not None and not rig.measures_depth:
            # Earlier frames keep offsets from their keyframes at an outdated scale.
            frame_poses = {
                index: pose
                for index, pose in frame_poses.items()
                if index >= aligned_index or index in keyframe_poses
            }
        to_map = np.eye(4) if is_aligned else images.rectification.T
        from_camera = np.linalg.inv(rig.imu.pose) if rig.imu else images.rectification
        poses = {index: to_map @ origin @ pose @ from_camera for index, pose in frame_poses.items()}
        keyframe_poses = {
            index: to_map @ pose @ from_camera for index, pose in keyframe_poses.items()
        }
        is_metric, estimate = rig.measures_depth, None
        if is_aligned and not is_metric:
            estimate = self._estimate_scale(poses, keyframe_poses, rig)
        if estimate and estimate.is_precise:
            is_metric = True
            for pose in (*poses.values(), *keyframe_poses.values()):
                pose[:3, 3] *= estimate.scale
        return OptimizedMap(
            poses={index: convert_to_position_quaternion(pose) for index, pose in poses.items()},
            keyframes=[
                Keyframe(index, self._stamps_ns[index], pose)
                for index, pose in keyframe_poses.items()
            ],
            is_metric=is_metric,
            is_gravity_aligned=is_aligned,
            scale_estimate=estimate,
        )

    def close(self) -> None:
        self._process.close()

    def _configure_rig(self, rig: SensorRig, image_size_wh: Size) -> ImagePreprocessor:
        size_wh = compute_resized_size(image_size_wh, min(self._long_side, max(image_size_wh)))
        if self._images is None:
            self._rig, self._images = rig, ImagePreprocessor(rig, size_wh)
            self.supports_masks = self._process.initialize(rig.mode, self._images.settings_yaml)
        elif not self._images.is_configured_for(rig, size_wh):
            raise InputError(
                f"The image size or the calibration changed at frame {self._clock.frame_count}. "
                "Run SLAM on each part separately."
            )
        return self._images

    def _add_pose(self, response: TrackingResponse, rig: SensorRig, rotation: Transform) -> None:
        """Update `_result` and `map_points`. `rotation` is the left camera's rectification."""
        assert response.pose is not None
        previous, frame_index = self._result, self._result.frame_index
        is_new_map = response.map_count != previous.map_index
        to_map = np.eye(4) if response.is_imu_initialized else rotation.T
        pose = to_map @ response.pose @ rotation
        points = response.points @ to_map[:3, :3].T.astype(np.float32)
        if is_new_map:
            self.map_points, self._map_pose_count, self._recent_poses = MapPoints(), 0, {}
        elif response.is_imu_initialized and not previous.is_gravity_aligned:
            self.map_points.clear()  # the map has been rotated and scaled
            self._gravity_aligned_indices.add(frame_index)
        if self._map_pose_count % MAP_POINT_INTERVAL == 0:
            self.map_points.add(points, frame_index)
        self._map_pose_count += 1
        is_metric = rig.measures_depth or (previous.is_metric and not is_new_map)
        if response.is_imu_initialized and not is_metric:
            is_metric = self._check_live_scale(frame_index, pose, rig)
        self._result = previous._replace(
            pose=pose,
            points=points,
            map_index=response.map_count,
            is_new_map=is_new_map,
            is_metric=is_metric,
            is_gravity_aligned=response.is_imu_initialized,
        )

    def _check_live_scale(self, frame_index: int, pose: Transform, rig: SensorRig) -> bool:
        self._recent_poses[frame_index] = pose
        if self._map_pose_count % SCALE_CHECK_INTERVAL:
            return False
        start_time_s = self._previous_time_s - SCALE_CHECK_DURATION_S
        start_index = self._clock.find_frame_index(1e9 * start_time_s)
        self._recent_poses = {
            index: pose for index, pose in self._recent_poses.items() if index >= start_index
        }
        estimate = self._estimate_scale(self._recent_poses, self._recent_poses, rig)
        return estimate is not None and estimate.confirms_metres

    def _estimate_scale(
        self, poses: dict[int, Transform], accurate_indices: Iterable[int], rig: SensorRig
    ) -> ScaleEstimate | None:
        assert rig.imu is not None
        return estimate_scale(
            self._clock.get_times_s(), poses, self._forces, rig.imu.pose, accurate_indices
        )

    def _parse_rows(self, rows: list[list[float]]) -> dict[int, Transform]:
        return {
            self._clock.find_frame_index(time_ns): convert_to_transform(pose)
            for time_ns, *pose in rows
        }
