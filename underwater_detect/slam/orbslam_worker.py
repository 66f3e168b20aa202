"""The ORB-SLAM3 worker process: `python orbslam_worker.py SOCKET_FD VOCABULARY`.

It can run under another interpreter than its parent, so it imports only numpy and pyorbslam3.
It receives the sensor mode and the settings, then one request per frame, then None, and sends one
response to each. `orbslam.py` describes them.
"""

import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pyorbslam3

SENSORS = {  # by `SensorRig.mode`: the binding's sensor and tracking method
    "monocular": ("MONOCULAR", "track_monocular"),
    "stereo": ("STEREO", "track_stereo"),
    "rgbd": ("RGBD", "track_rgbd"),
    "monocular-inertial": ("IMU_MONOCULAR", "track_monocular"),
    "stereo-inertial": ("IMU_STEREO", "track_stereo"),
    "rgbd-inertial": ("IMU_RGBD", "track_rgbd"),
}
MIN_IMU_POSE_COUNT = 10  # the keyframes that the IMU's initialization needs
IDLE_POLL_INTERVAL_S = 0.002
IDLE_POLL_COUNT = 3  # longer than the 3 ms for which the mapping thread sleeps
IDLE_TIMEOUT_S = 120


class Tracker:
    def __init__(self, vocabulary: str, mode: str, settings: str) -> None:
        sensor_name, method_name = SENSORS[mode]
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as settings_file:
            print(settings, file=settings_file, flush=True)
            sensor = getattr(pyorbslam3.Sensor, sensor_name)
            self._system = pyorbslam3.Slam(vocabulary, settings_file.name, sensor)
        self.supports_masks = hasattr(self._system, "set_dynamic_masks")
        self._track = getattr(self._system, method_name)
        self._is_monocular = mode.startswith("monocular")
        self._map_count = self._map_pose_count = 0
        self._was_tracked = self._has_imu_estimate = False

    def track_frame(
        self, images: list[Any], masks: list[Any], time_s: float, imu_samples: Any, wait: bool
    ) -> tuple[Any, ...]:
        system, states = self._system, pyorbslam3.TrackingState
        if masks:
            system.set_dynamic_masks(*masks)
        if wait:
            wait_until_idle()
        result = self._track(*images, time_s, imu_samples)
        # A frame that resets an inertial map has the state OK, but no points and no valid pose.
        points = system.tracked_map_points() if result.ok else np.empty((0, 3), np.float32)
        pose = np.array(result.pose_wc, float) if len(points) else None
        if result.state in (states.NOT_INITIALIZED, states.NO_IMAGES_YET):
            self._map_pose_count = 0
        if pose is not None:
            # With depth, a map is reset and initialized within one call, at the identity.
            is_origin = not self._is_monocular and np.allclose(pose, np.eye(4), atol=1e-6)
            if not self._map_pose_count or (is_origin and not self._was_tracked):
                self._map_count += 1
                self._map_pose_count, self._has_imu_estimate = 0, False
            self._map_pose_count += 1
            # The binding reads an invalid pointer until the first keyframe has been mapped.
            if self._map_pose_count >= MIN_IMU_POSE_COUNT and not self._has_imu_estimate:
                self._has_imu_estimate = system.imu_initialized()
        self._was_tracked = pose is not None
        has_map = self._map_pose_count > 0
        return pose, points, self._map_count, has_map, self._has_imu_estimate, system.map_changed()

    def finish_mapping(self) -> tuple[list[list[float]], list[list[float]]]:
        wait_until_idle()  # `shutdown` does not wait for a loop closure or a bundle adjustment
        self._system.shutdown()
        # The TUM writers refuse monocular runs.
        frame_rows = read_rows(self._system.save_trajectory_euroc)
        return frame_rows, read_rows(self._system.save_keyframe_trajectory_euroc)


def wait_until_idle() -> None:
    """Wait until the mapping and loop closing threads sleep, which the binding does not report."""
    deadline_s, idle_count = time.monotonic() + IDLE_TIMEOUT_S, 0
    while idle_count < IDLE_POLL_COUNT and time.monotonic() < deadline_s:
        time.sleep(IDLE_POLL_INTERVAL_S)
        idle_count = 0 if has_running_thread() else idle_count + 1


def has_running_thread() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread has exited
            state = (task / "stat").read_text().rpartition(") ")[2][:1]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def read_rows(save_trajectory: Callable[[str], None]) -> list[list[float]]:
    with tempfile.NamedTemporaryFile("r") as trajectory_file:
        save_trajectory(trajectory_file.name)
        return [list(map(float, line.split())) for line in trajectory_file]


def main() -> None:
    # A service manager signals every process of a unit. The parent still needs the trajectory.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    connection = Connection(int(sys.argv[1]))
    try:
        tracker = Tracker(sys.argv[2], *connection.recv())
        connection.send(tracker.supports_masks)
        while (request := connection.recv()) is not None:
            connection.send(tracker.track_frame(*request))
        connection.send(tracker.finish_mapping())
    except (EOFError, ConnectionError):
        os._exit(1)  # the parent has exited; do not wait for ORB-SLAM3's threads


if __name__ == "__main__":
    main()
