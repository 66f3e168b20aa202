"""Imu messages, grouped by the camera frame that follows them."""

from collections import deque
from typing import Any

import numpy as np

from underwater_detect.core.sensor_rig import ImuSamples
from underwater_detect.messages.timestamps import get_stamp_ns

MAX_SAMPLE_COUNT = 20_000


class ImuBuffer:
    """One thread may add messages while another takes samples."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, list[float]]] = deque(maxlen=MAX_SAMPLE_COUNT)

    def add_message(self, message: Any) -> None:
        vectors = message.angular_velocity, message.linear_acceleration
        values = [getattr(vector, axis) for vector in vectors for axis in "xyz"]
        self._samples.append((get_stamp_ns(message), values))

    def take_samples(self, stamp_ns: int) -> ImuSamples:
        """Remove the samples up to `stamp_ns` on the IMU's clock; their times are relative to it.

        Samples from before a backward step of the clock are discarded.
        """
        rows = []
        while self._samples:
            sample_stamp_ns, values = self._samples[0]
            if stamp_ns < sample_stamp_ns <= self._samples[-1][0]:
                break
            self._samples.popleft()
            if sample_stamp_ns <= stamp_ns:
                rows.append([(sample_stamp_ns - stamp_ns) / 1e9, *values])
        return np.array(rows, np.float64).reshape(-1, 7)
