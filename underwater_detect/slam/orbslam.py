"""The client of `orbslam_worker.py`. ORB-SLAM3 runs in a subprocess, because it can crash."""

import multiprocessing
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import StoppedError
from underwater_detect.core.sensor_rig import ImuSamples
from underwater_detect.core.types import Image
from underwater_detect.slam.install import get_worker_interpreter

RESPONSE_TIMEOUT_S = 180  # loading ORBvoc.txt takes tens of seconds on a slow CPU
EXIT_TIMEOUT_S = 5
LOG_TAIL_LENGTH = 300
WORKER_SCRIPT = Path(__file__).with_name("orbslam_worker.py")

PoseRows = list[list[float]]  # time_ns, x, y, z, qx, qy, qz, qw


class TrackingResponse(NamedTuple):
    pose: NDArray[np.float64] | None  # 4×4
    points: NDArray[np.float32]  # N×3
    map_count: int
    has_map: bool  # false while a map is being initialized
    is_imu_initialized: bool  # in the current map
    is_map_corrected: bool  # by a loop closure or a global bundle adjustment, since the last frame


class OrbSlamProcess:
    """Each request raises `StoppedError` if the worker has crashed or does not respond."""

    def __init__(self, vocabulary_path: Path, log_path: Path) -> None:
        interpreter = get_worker_interpreter()
        self._log_path = log_path
        self._connection, worker_connection = multiprocessing.Pipe()
        with worker_connection, log_path.open("wb") as log_stream:
            self._process = subprocess.Popen(
                [*interpreter, WORKER_SCRIPT, str(worker_connection.fileno()), vocabulary_path],
                stdin=subprocess.DEVNULL,
                stdout=log_stream,
                stderr=log_stream,
                pass_fds=[worker_connection.fileno()],
                start_new_session=True,  # Ctrl-C reaches only the parent
            )

    def initialize(self, mode: str, settings_yaml: str) -> bool:
        """Call once, before `track`. Return whether the binding has the mask patch."""
        return bool(self._send_request((mode, settings_yaml)))

    def track(
        self,
        images: list[NDArray[Any]],
        masks: list[Image],
        time_s: float,
        imu_samples: ImuSamples | None,
        wait_for_mapping: bool,
    ) -> TrackingResponse:
        """The arrays are `preprocessing.py`'s. `masks` must be empty without the mask patch."""
        request = images, masks, time_s, imu_samples, wait_for_mapping
        return TrackingResponse(*self._send_request(request))

    def finish_mapping(self) -> tuple[PoseRows, PoseRows]:
        """Shut down. Return the largest map's poses, which are the IMU's if there is one.

        They are those of the frames, relative to the first keyframe, and those of the keyframes.
        """
        frame_rows, keyframe_rows = self._send_request(None)
        return frame_rows, keyframe_rows

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _send_request(self, request: Any) -> Any:
        try:
            self._connection.send(request)
            if self._connection.poll(RESPONSE_TIMEOUT_S):
                return self._connection.recv()
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(EXIT_TIMEOUT_S)
        status = self._process.poll()
        failure = "stopped responding" if status is None else f"crashed with status {status}"
        log_text = self._log_path.read_text(errors="replace") if self._log_path.exists() else ""
        raise StoppedError(
            f"ORB-SLAM3 {failure}. Check the calibration and the vocabulary, and try again. "
            f"Its log ends with:\n{log_text[-LOG_TAIL_LENGTH:].strip()}"
        )
