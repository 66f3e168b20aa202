"""Run SLAM on a recording's frames, and write the trajectory and the map."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from underwater_detect.core.concurrency import catch_stop_signals
from underwater_detect.core.errors import StoppedError
from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.core.sensor_rig import SensorFrame, SensorRig
from underwater_detect.core.timing import FrameRateLimiter
from underwater_detect.core.transforms import convert_to_position_quaternion
from underwater_detect.slam.driver import (
    DEFAULT_LONG_SIDE,
    OptimizedMap,
    SlamDriver,
    TrackingResult,
)
from underwater_detect.slam.trajectory import (
    MapPoints,
    Trajectory,
    format_tum_line,
)

TRAJECTORY_FILE = "trajectory.tum"
LIVE_TRAJECTORY_FILE = "live.tum"
MAP_FILE = "map.ply"
SUMMARY_FILE = "slam.json"
LOG_FILE = "orbslam3.log"
OUTPUT_FILES = (TRAJECTORY_FILE, LIVE_TRAJECTORY_FILE, MAP_FILE, SUMMARY_FILE, LOG_FILE)
MAX_FRAME_DELAY_S = 0.1  # frames are delayed by their period, for the local mapping thread


@dataclass
class SlamResult:
    mode: str = "monocular"  # `SensorRig.mode`
    stamps_ns: list[int] = field(default_factory=list)  # by frame index
    live_poses: dict[int, Trajectory] = field(default_factory=dict)  # by map index, as tracked
    points: dict[int, MapPoints] = field(default_factory=dict)  # by map index
    optimized: OptimizedMap = field(default_factory=OptimizedMap)
    # The frames that were tracked after an IMU's initialization had rotated their map.
    aligned_indices: set[int] = field(default_factory=set)
    complete: bool = False

    def find_largest_map(self) -> int:
        """Return the index of the map that has the optimized poses, or else the most poses."""

        def count_poses(map_index: int) -> tuple[int, int]:
            poses = self.live_poses[map_index]
            return len(poses.keys() & self.optimized.poses.keys()), len(poses)

        return max(self.live_poses, key=count_poses, default=0)

    def get_trajectory(self) -> Trajectory:
        """Return the largest map's optimized poses, or its live poses after a crash."""
        live_poses = self.live_poses.get(self.find_largest_map(), {})
        optimized_poses = {
            index: pose for index, pose in self.optimized.poses.items() if index in live_poses
        }
        aligned_poses = {
            index: pose for index, pose in live_poses.items() if index in self.aligned_indices
        }
        return optimized_poses or aligned_poses or live_poses

    @property
    def is_gravity_aligned(self) -> bool:
        return not self.aligned_indices.isdisjoint(self.get_trajectory())

    @property
    def is_metric(self) -> bool:
        """Whether `get_trajectory` is in metres. Live monocular poses change their scale."""
        has_measured_depth = not self.mode.startswith("monocular")
        return self.optimized.is_metric or (has_measured_depth and bool(self.live_poses))

    def get_map_points(self) -> MapPoints:
        """Return the points of `get_trajectory`'s map, in its frame."""
        map_index = self.find_largest_map()
        points = self.points.get(map_index, MapPoints())
        return points.apply_corrections(
            self.live_poses.get(map_index, {}),
            self.get_trajectory(),
            with_scale=self.mode == "monocular-inertial",
        )

    def describe_scale(self) -> str:
        if self.is_metric:
            return f"The scale is metric ({self.mode})."
        if self.mode == "monocular":
            return (
                "The scale is arbitrary. For metres, pass --right-topic, --depth-topic or "
                "--imu-topic."
            )
        problem = "did not initialize"
        if self.is_gravity_aligned:
            problem = "does not confirm it"
        return (
            f"The scale is arbitrary: the IMU {problem}. That needs 20 s of tracking with changes "
            "of velocity, a correct IMU pose, and timestamps on the camera's clock."
        )

    def describe_missing_map(self) -> str:
        requirement = {
            "monocular": "sideways camera translation",
            "stereo": "a scene that both cameras see",
            "rgbd": "valid depth",
        }[self.mode.partition("-")[0]]
        return (
            f"ORB-SLAM3 never started a map. It needs texture, {requirement}, and a correct "
            "calibration."
        )

    def build_summary(self) -> dict[str, Any]:
        return {
            "format_version": 1,
            "complete": self.complete,
            "frames": len(self.stamps_ns),
            "maps": len(self.live_poses),
            "tracked_in_largest_map": len(self.get_trajectory()),
            "refined": bool(self.optimized.poses),
            "mode": self.mode,
            "scale": "metric" if self.is_metric else "arbitrary",
            "gravity_aligned": self.is_gravity_aligned,
        }


def run_slam(
    frames: Iterable[SensorFrame],
    *,
    rig: SensorRig,
    vocabulary_path: Path,
    output: OutputWriter,
    on_frame: Callable[[TrackingResult], None],
    long_side: int = DEFAULT_LONG_SIDE,
    prefix: str = "",
) -> SlamResult:
    """Track `frames`, and write `OUTPUT_FILES` with `prefix` before each name.

    On SIGINT, SIGTERM or a crash of ORB-SLAM3, the files hold every pose tracked so far, and
    `StoppedError` is raised.
    """
    result = SlamResult(rig.mode)
    rate_limiter = FrameRateLimiter(MAX_FRAME_DELAY_S, catch_up=False)
    log_path = output.directory / (prefix + LOG_FILE)
    output.write_json(prefix + SUMMARY_FILE, result.build_summary())
    with catch_stop_signals() as stop_event:
        try:
            with (
                output.track_external(prefix + LOG_FILE),
                closing(
                    SlamDriver(vocabulary_path, log_path, long_side, is_offline=True)
                ) as driver,
                closing(output.open_stream(prefix + LIVE_TRAJECTORY_FILE)) as live_stream,
            ):
                for frame in frames:
                    stamp_ns = frame.stamp_ns
                    time.sleep(rate_limiter.schedule_frame(stamp_ns))
                    if stop_event.is_set():
                        break
                    result.stamps_ns.append(stamp_ns)
                    tracking = driver.track_frame(frame, rig)
                    if tracking.is_new_map:
                        live_stream.write(f"# map {tracking.map_index}\n")
                        result.live_poses[tracking.map_index] = {}
                        result.points[tracking.map_index] = driver.map_points
                    if tracking.pose is not None:
                        pose = convert_to_position_quaternion(tracking.pose)
                        live_stream.write(format_tum_line(stamp_ns, pose))
                        result.live_poses[tracking.map_index][tracking.frame_index] = pose
                        if tracking.is_gravity_aligned:
                            result.aligned_indices.add(tracking.frame_index)
                    on_frame(tracking)
                result.optimized = driver.finish_mapping()
                if stop_event.is_set():
                    raise StoppedError(
                        "The run was interrupted. The output is marked as incomplete."
                    )
                result.complete = bool(result.live_poses)
        finally:
            _write_result(result, output, prefix)
    return result


def _write_result(result: SlamResult, output: OutputWriter, prefix: str) -> None:
    tum_lines = (
        format_tum_line(result.stamps_ns[frame_index], pose)
        for frame_index, pose in result.get_trajectory().items()
    )
    output.write_bytes(prefix + TRAJECTORY_FILE, "".join(tum_lines).encode())
    output.write_bytes(prefix + MAP_FILE, result.get_map_points().encode_ply())
    output.write_json(prefix + SUMMARY_FILE, result.build_summary())
