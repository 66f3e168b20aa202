"""A camera topic's callback: forwards images, and decodes video packets to frames."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from underwater_detect.core.errors import FrameError
from underwater_detect.messages.image_decoder import COMPRESSED_IMAGE, IMAGE
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.messages.video_decoder import VIDEO_TYPES, VideoDecoder, is_video_packet
from underwater_detect.ros.message_types import message_builder

CAMERA_TYPES = (IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES)


class CameraInput:
    """Runs in the executor thread, before any frame is dropped: video needs every packet."""

    def __init__(self, on_frame: Callable[[Any], None]) -> None:
        """`on_frame` receives messages and `DecodedFrame`s, which `ImageDecoder` accepts."""
        self.discarded_count = 0  # video packets
        self.discard_reason = ""
        self._on_frame, self._decoder = on_frame, VideoDecoder()

    def handle_message(self, message: Any) -> None:
        if not is_video_packet(message):
            self._on_frame(message)
            return
        try:
            frames = self._decoder.decode_packet(message, time.monotonic_ns())
        except FrameError as error:
            self.discarded_count += 1
            self.discard_reason = str(error)
            return
        for frame in frames:
            # CompressedVideo has no Header, and the outputs need one.
            header = message_builder.build_header(get_stamp_ns(frame), frame.header.frame_id)
            self._on_frame(replace(frame, header=header))
