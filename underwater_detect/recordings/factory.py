"""Selects the `Recording` class for a path or URL."""

import re
from collections.abc import Collection
from pathlib import Path

from underwater_detect.core.errors import InputError
from underwater_detect.core.images import is_image_file, list_image_files
from underwater_detect.recordings.bags.bag import Bag, list_bag_files
from underwater_detect.recordings.bags.bag_recording import CAMERA_TYPES, BagRecording
from underwater_detect.recordings.image_directory import ImageSequenceRecording
from underwater_detect.recordings.recording import Recording
from underwater_detect.recordings.streams.source import StreamUrl
from underwater_detect.recordings.streams.stream_recording import StreamRecording
from underwater_detect.recordings.video import VideoRecording


def parse_source(text: str) -> Path | StreamUrl:
    """Interpret a command-line argument or parameter as a stream URL or a path."""
    is_url = re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", text)
    return StreamUrl.parse(text) if is_url else Path(text)


def open_recording(
    path: Path | StreamUrl,
    topic: str | None = None,
    fps: float = 30,
    excluded_topics: Collection[str] = (),
) -> Recording:
    """Open a bag, video, images or stream. `fps` is the rate of frames without a timestamp.

    `excluded_topics` are not candidates for a bag's default `topic`.
    """
    if isinstance(path, StreamUrl):
        return StreamRecording(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Pass a bag, a video, an image or a directory.")
    if not 0 < fps < 1e6:
        raise InputError(f"--fps must be a positive number, not {fps}.")
    if path.name == "metadata.yaml":
        path = path.parent
    try:
        if list_bag_files(path):
            bag = Bag(path)
            return BagRecording(
                bag, bag.select_topic(topic, CAMERA_TYPES, "--topic", excluded_topics)
            )
        image_files = list_image_files(path) if path.is_dir() else []
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if image_files:
        return ImageSequenceRecording(path, image_files, fps)
    if path.is_dir():
        raise InputError(
            f"{path} contains no images and no bag. For the recordings inside it, pass {path}/*"
        )
    if is_image_file(path):
        return ImageSequenceRecording(path, [path], fps)
    return VideoRecording(path, fps)
