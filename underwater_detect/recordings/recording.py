"""The base class of all frame sources."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.types import Frame
from underwater_detect.recordings.streams.source import StreamUrl


class SkippedFrame(NamedTuple):
    """An unreadable frame. It occupies an index, so the indices of later frames do not shift."""

    name: str
    reason: str


class Recording:
    def __init__(self, path: Path | StreamUrl) -> None:
        self.path = path
        self.is_live = isinstance(path, StreamUrl)
        self.stop_event = threading.Event()  # ends a live stream; callers may assign their own
        self.expected_frame_count: int | None = None
        self.topic: str | None = None
        self.damage: list[str] = []  # truncation and corruption; complete after `read_frames`

    def read_frames(self) -> Iterator[Frame | SkippedFrame]:
        """Yield the frames in order, as uint8 (H, W, 3) BGR or (H, W) grayscale images."""
        raise NotImplementedError

    def read_valid_frames(self, log_warning: Callable[[str], object]) -> Iterator[Frame]:
        """Yield the readable frames, and call `log_warning` for each of the others."""
        for frame in self.read_frames():
            if isinstance(frame, Frame):
                yield frame
            else:
                log_warning(f"Skipped frame {frame.name}: {frame.reason}")

    def read_calibration(self) -> CameraCalibration | None:
        """Return the camera calibration stored in the recording, if there is one."""
        return None

    def record_damage(self, description: str) -> None:
        if description not in self.damage:
            self.damage.append(description)


def format_frame_name(index: int) -> str:
    return f"{index:06d}"
