"""H.264 in MP4, which browsers play."""

from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av

from underwater_detect.core.output_directory.manifest import OutputStream
from underwater_detect.core.timing import ElapsedTime
from underwater_detect.core.types import Frame, Image
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.visualization import draw_result
from underwater_detect.processing.writers.base import ResultWriter

TIME_BASE = Fraction(1, 90_000)
DEFAULT_FRAME_PERIOD_NS = 33_333_333
MIN_FRAME_PERIOD_NS = 10**5
MAX_FRAME_PERIOD_NS = 10 * 10**9
# A killed process leaves a playable file: the encoder buffers no frames, and each fragment
# reaches the file in one write. `frag_duration` is in microseconds.
CONTAINER_OPTIONS = {
    "movflags": "frag_keyframe+empty_moov+delay_moov+default_base_moof",
    "frag_duration": "200000",
    "flush_packets": "1",
}
CODEC_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "crf": "22", "g": "60"}
BUFFER_BYTES = 2**23


class VideoWriter:
    """Preserves frame periods. One outside the valid range is replaced by the default period."""

    def __init__(self, target: Path | OutputStream) -> None:
        """Takes ownership of `target` if it is a stream."""
        self._file = target.open("wb", buffering=0) if isinstance(target, Path) else target
        self._container = av.open(
            self._file, "w", format="mp4", options=CONTAINER_OPTIONS, buffer_size=BUFFER_BYTES
        )
        self._stream = self._container.add_stream("libx264", 30, options=CODEC_OPTIONS)
        self._stream.codec_context.time_base = self._stream.time_base = TIME_BASE
        self._elapsed_time = ElapsedTime(
            MIN_FRAME_PERIOD_NS, MAX_FRAME_PERIOD_NS, DEFAULT_FRAME_PERIOD_NS
        )
        self._is_empty = True

    def write_image(self, bgr: Image, stamp_ns: int) -> None:
        """Encode an H×W×3 uint8 image, resized to the first image's size rounded up to even."""
        codec = self._stream.codec_context
        if self._is_empty:
            codec.height, codec.width = (side + side % 2 for side in bgr.shape[:2])
            self._is_empty = False
        frame = av.VideoFrame.from_ndarray(bgr, "bgr24")
        frame = frame.reformat(codec.width, codec.height, "yuv420p")
        frame.pts = round(self._elapsed_time.add_stamp(stamp_ns) / 10**9 / TIME_BASE)
        frame.time_base = TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with closing(self._file), self._container:
            if not self._is_empty:
                self._container.mux(self._stream.encode())


class AnnotatedVideoWriter(VideoWriter, ResultWriter):
    def write(self, frame: Frame, result: Result) -> None:
        self.write_image(draw_result(result), frame.stamp_ns)
