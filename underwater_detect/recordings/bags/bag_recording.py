"""One image or video topic of a bag as a recording."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from underwater_detect.core.calibration import CAMERA_INFO, CameraCalibration, is_rectified_topic
from underwater_detect.core.errors import FrameError
from underwater_detect.core.types import Frame, Image
from underwater_detect.messages.image_decoder import (
    COMPRESSED_IMAGE,
    IMAGE,
    ImageDecoder,
    decode_depth,
)
from underwater_detect.messages.timestamps import FrameClock, get_header, get_stamp_ns
from underwater_detect.messages.video_decoder import VIDEO_TYPES, VideoDecoder, is_video_packet
from underwater_detect.recordings.bags.bag import Bag, Message
from underwater_detect.recordings.recording import Recording, SkippedFrame, format_frame_name

CAMERA_TYPES = (IMAGE, COMPRESSED_IMAGE, *VIDEO_TYPES)
STAMP_LOOKAHEAD_COUNT = 4  # initial messages that show whether the header stamps are frozen


class BagRecording(Recording):
    topic: str

    def __init__(self, bag: Bag, topic: str | None, option: str = "--topic") -> None:
        """`option` is the command-line option that selects `topic`, for error messages."""
        super().__init__(bag.path)
        self.bag = bag
        self.topic = self.bag.select_topic(topic, CAMERA_TYPES, option)
        self.expected_frame_count = self.bag.topics[self.topic].message_count
        self.damage = self.bag.damage

    def read_frames(self) -> Iterator[Frame | SkippedFrame]:
        messages = self.bag.read_messages([self.topic])
        initial = list(itertools.islice(messages, STAMP_LOOKAHEAD_COUNT))
        clock = FrameClock([get_stamp_ns(item.content) for item in initial if item.content])
        decode_image = self._create_decoder()
        for index, item in enumerate(_decode_video_packets(itertools.chain(initial, messages))):
            name = format_frame_name(index)
            try:
                if isinstance(item, FrameError):
                    raise item
                message, log_time_ns = item
                header_stamp_ns = get_stamp_ns(message)
                stamp_ns = clock.assign_time_ns(header_stamp_ns, log_time_ns)
                yield Frame(
                    image=decode_image(message),
                    stamp_ns=stamp_ns,
                    index=index,
                    name=name,
                    frame_id=get_header(message).frame_id,
                    original_stamp_ns=header_stamp_ns,
                )
            except FrameError as error:
                yield SkippedFrame(name, str(error))

    def read_frame_times(self) -> Iterator[tuple[int, int] | None]:
        """Yield (header stamp, log time) in ns per frame of `read_frames`; None if unreadable."""
        for item in _decode_video_packets(self.bag.read_messages([self.topic])):
            yield None if isinstance(item, FrameError) else (get_stamp_ns(item[0]), item[1])

    def find_info_topic(self) -> str | None:
        """Return the `camera_info` in the image topic's namespace, or else the bag's only one."""
        info_topics = [name for name, topic in self.bag.topics.items() if topic.type == CAMERA_INFO]
        in_namespace = [
            name for name in info_topics if self.topic.startswith(name.removesuffix("camera_info"))
        ]
        if not in_namespace and len(info_topics) != 1:
            return None
        return max(in_namespace or info_topics, key=len)

    def read_calibration(self) -> CameraCalibration | None:
        info_topic = self.find_info_topic()
        for _, _, info in self.bag.read_messages([info_topic]) if info_topic else ():
            if info is not None:
                return CameraCalibration.from_message(info, is_rectified_topic(self.topic))
        return None

    def _create_decoder(self) -> Callable[[Any], Image]:
        return ImageDecoder()


class DepthRecording(BagRecording):
    """Each frame's `image` is float32 depth in metres."""

    def _create_decoder(self) -> Callable[[Any], Image]:
        return decode_depth


def _decode_video_packets(messages: Iterable[Message]) -> Iterator[tuple[Any, int] | FrameError]:
    """Yield (`ImageDecoder` input, log time in ns) or an error per frame, in display order."""
    decoder = VideoDecoder()

    def flush_frames() -> Iterator[tuple[Any, int]]:
        return ((frame, frame.receive_time_ns) for frame in decoder.flush_frames())

    for _, log_time_ns, message in messages:
        if message is None:
            yield from flush_frames()  # the decoder then waits for a keyframe
            yield FrameError("the message cannot be deserialized")
        elif is_video_packet(message):
            try:
                for frame in decoder.decode_packet(message, log_time_ns):
                    yield frame, frame.receive_time_ns
            except FrameError as error:
                yield error
        else:
            yield message, log_time_ns
    yield from flush_frames()
