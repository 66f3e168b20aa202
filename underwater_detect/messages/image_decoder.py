"""Decoding of Image and CompressedImage messages, and of decoded video frames, to arrays."""

import re
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import FrameError
from underwater_detect.core.images import BitDepthScaler, decode_image, validate_image_size
from underwater_detect.core.memory import is_out_of_memory
from underwater_detect.core.types import Image
from underwater_detect.messages.compressed_depth import decode_compressed_depth

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"


class PixelFormat(NamedTuple):
    channel_count: int
    conversion: int | None  # the cv2.cvtColor code that gives BGR; None for BGR and grayscale
    bytes_per_channel: int = 1


# ROS names a Bayer pattern by its first row, OpenCV by its second.
BAYER_CONVERSIONS = {
    "bayer_rggb": cv2.COLOR_BayerBG2BGR,
    "bayer_bggr": cv2.COLOR_BayerRG2BGR,
    "bayer_gbrg": cv2.COLOR_BayerGR2BGR,
    "bayer_grbg": cv2.COLOR_BayerGB2BGR,
}
CHANNEL_LAYOUTS = {
    "mono": PixelFormat(1, None),
    "bgr": PixelFormat(3, None),
    "rgb": PixelFormat(3, cv2.COLOR_RGB2BGR),
    "bgra": PixelFormat(4, cv2.COLOR_BGRA2BGR),
    "rgba": PixelFormat(4, cv2.COLOR_RGBA2BGR),
    **{name: PixelFormat(1, conversion) for name, conversion in BAYER_CONVERSIONS.items()},
}
ENCODINGS = {
    **{
        f"{name}{8 * byte_count}": layout._replace(bytes_per_channel=byte_count)
        for name, layout in CHANNEL_LAYOUTS.items()
        for byte_count in (1, 2)
    },
    **{
        f"{8 * byte_count}uc{layout.channel_count}": layout._replace(bytes_per_channel=byte_count)
        for layout in (CHANNEL_LAYOUTS[name] for name in ("mono", "bgr", "bgra"))
        for byte_count in (1, 2)
    },
    **dict.fromkeys(("yuv422", "uyvy"), PixelFormat(2, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), PixelFormat(2, cv2.COLOR_YUV2BGR_YUYV)),
}
PLANAR_ENCODINGS = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21, "nv24": None}
DEPTH_ENCODINGS = {"16uc1": ("u2", 0.001), "mono16": ("u2", 0.001), "32fc1": ("f4", 1.0)}


class ImageDecoder:
    """Decodes one topic's messages to uint8 BGR (H, W, 3) or grayscale (H, W)."""

    def __init__(self) -> None:
        self._scaler = BitDepthScaler()

    def __call__(self, message: Any) -> Image:
        """`message` is an Image, CompressedImage or `DecodedFrame`. Its memory may be shared."""
        if hasattr(message, "video_frame"):
            return np.ascontiguousarray(message.convert_to_bgr())
        read_pixels = _read_raw_pixels if hasattr(message, "encoding") else _decompress_pixels
        pixels, conversion = read_pixels(message)
        pixels = self._scaler.convert_to_uint8(pixels)
        try:
            return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
        except cv2.error as error:
            if is_out_of_memory(error):
                raise
            raise FrameError(f"shape {pixels.shape} is invalid for the image's encoding") from error


def _read_raw_pixels(message: Any) -> tuple[Image, int | None]:
    """Return an Image message's pixels and the cv2.cvtColor code that they still need."""
    encoding = message.encoding.strip().lower()
    validate_image_size(message.width, message.height)
    if encoding == "nv24":
        return _decode_nv24(message), None
    if encoding in PLANAR_ENCODINGS:
        if message.height % 2:
            raise FrameError(f"{encoding} requires an even height, got height={message.height}")
        return _read_planes(message, message.height * 3 // 2), PLANAR_ENCODINGS[encoding]
    if encoding not in ENCODINGS:
        raise FrameError(
            f"encoding {message.encoding[:40]!r} is not supported; publish bgr8, rgb8, mono8, "
            "their alpha or 16-bit variants, Bayer, UYVY, YUYV, NV12, NV21 or NV24"
        )
    channel_count, conversion, bytes_per_channel = ENCODINGS[encoding]
    dtype = np.dtype(f"u{bytes_per_channel}")
    return _read_rows(message, message.height, message.step, dtype, channel_count), conversion


def _get_luma_step(message: Any, row_count: int) -> int:
    """Drivers set `step` to the luma plane's stride, or to the data size divided by the height."""
    if len(message.data) >= message.step * row_count:
        return int(message.step)
    return int(message.step * message.height // row_count)


def _read_planes(message: Any, row_count: int) -> Image:
    return _read_rows(message, row_count, _get_luma_step(message, row_count), np.dtype(np.uint8), 1)


def _decode_nv24(message: Any) -> Image:
    """Convert limited-range BT.601, as OpenCV does for the other YUV encodings."""
    width, height = message.width, message.height
    luma = _read_planes(message, 3 * height)[:height]
    step = _get_luma_step(message, 3 * height)
    chroma_rows = np.frombuffer(message.data, np.uint8, 2 * step * height, offset=step * height)
    chroma = chroma_rows.reshape(height, step, 2)[:, :width]
    # OpenCV has no limited-range 4:4:4 conversion: expand each pixel to a YUYV pair.
    yuyv = np.dstack([luma, chroma[..., 0], luma, chroma[..., 1]]).reshape(height, 2 * width, 2)
    return np.ascontiguousarray(cv2.cvtColor(yuyv, cv2.COLOR_YUV2BGR_YUYV)[:, ::2], np.uint8)


def _read_rows(
    message: Any, row_count: int, step: int, dtype: np.dtype[Any], channel_count: int
) -> NDArray[Any]:
    """Return (row_count, width[, channel_count]) of `dtype`, in native byte order, unpadded."""
    data = np.frombuffer(message.data, np.uint8)
    row_byte_count = message.width * channel_count * dtype.itemsize
    if step < row_byte_count or len(data) < row_count * step:
        raise FrameError(
            f"{len(data)} bytes with step={message.step} are too few for a "
            f"{message.width}×{message.height} {message.encoding} image"
        )
    padded_rows = data[: row_count * step].reshape(row_count, step)
    rows = np.ascontiguousarray(padded_rows[:, :row_byte_count])
    values = rows.view(dtype.newbyteorder(">" if message.is_bigendian else "<"))
    pixels = values.astype(dtype, copy=False)
    return pixels if channel_count == 1 else pixels.reshape(row_count, message.width, channel_count)


def _decompress_pixels(message: Any) -> tuple[Image, int | None]:
    """The data identifies the codec; `format` gives only the Bayer pattern and channel order."""
    format_name = message.format.lower()
    if "compresseddepth" in format_name:
        raise FrameError(
            f"format {message.format[:40]!r} is a compressed depth image; use a camera image topic"
        )
    pixels = decode_image(memoryview(message.data))
    if (bayer_match := re.match(r"\s*(bayer_[rgb]{4})", format_name)) and pixels.ndim == 2:
        return pixels, BAYER_CONVERSIONS.get(bayer_match[1])
    is_rgb = "compressed rgb" in format_name and pixels.ndim == 3  # as image_transport reads it
    return pixels, cv2.COLOR_RGB2BGR if is_rgb else None


def decode_depth(message: Any) -> NDArray[np.float32]:
    """Return float32 (H, W) depth in metres; 0 or NaN where there is no measurement."""
    if not hasattr(message, "encoding"):
        return decode_compressed_depth(message)
    validate_image_size(message.width, message.height)
    encoding = message.encoding.lower()
    if encoding not in DEPTH_ENCODINGS:
        raise FrameError(f"depth must be 16UC1 (mm) or 32FC1 (m), not {message.encoding[:40]!r}")
    dtype, metres_per_unit = DEPTH_ENCODINGS[encoding]
    depth = _read_rows(message, message.height, message.step, np.dtype(dtype), 1)
    return np.asarray(depth * np.float32(metres_per_unit), np.float32)
