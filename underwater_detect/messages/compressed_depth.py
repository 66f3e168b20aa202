"""Decoding of depth in CompressedImage messages: `compressedDepth` (PNG or RVL), or plain PNG."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import FrameError
from underwater_detect.core.images import decode_image, validate_image_size

HEADER = struct.Struct("<iff")  # unused; A and B of depth = A / (value − B), for 32FC1
RVL_HEADER = struct.Struct("<II")  # width, height
PNG_SIGNATURE = b"\x89PNG"
RVL_ERROR_MESSAGE = "the RVL depth image is damaged or truncated"


def decode_compressed_depth(message: Any) -> NDArray[np.float32]:
    """Return float32 (H, W) depth in metres; 0 where there is no measurement."""
    data, format_name = bytes(message.data), message.format.lower()
    has_header = "compresseddepth" in format_name and not data.startswith(PNG_SIGNATURE)
    payload = data[HEADER.size :] if has_header else data
    is_rvl = has_header and "rvl" in format_name
    values = _decode_rvl(payload) if is_rvl else decode_image(payload)
    is_inverse_depth = format_name.lstrip().startswith("32fc1")
    if values.dtype != np.uint16 or values.ndim != 2 or (is_inverse_depth and not has_header):
        raise FrameError(
            f"format {message.format[:40]!r} does not hold 16-bit depth; record the raw topic or "
            "its compressedDepth transport"
        )
    if not is_inverse_depth:
        return np.asarray(values * np.float32(0.001), np.float32)
    _, numerator, offset = HEADER.unpack_from(data)
    depth = np.zeros(values.shape, np.float32)
    np.divide(numerator, values - np.float32(offset), out=depth, where=values > 0)
    return depth


def _decode_rvl(data: bytes) -> NDArray[np.uint16]:
    """Decode Wilson's RVL: a zero count, a value count and that many zigzag deltas, repeated."""
    if len(data) < RVL_HEADER.size + 4:
        raise FrameError(RVL_ERROR_MESSAGE)
    width, height = RVL_HEADER.unpack_from(data)
    validate_image_size(width, height)
    numbers = _decode_variable_length_integers(data[RVL_HEADER.size :])
    is_delta, has_value = np.zeros(len(numbers), bool), np.zeros(width * height, bool)
    number_index = pixel_index = 0
    while pixel_index < len(has_value) and number_index + 2 <= len(numbers):
        zero_count, value_count = numbers[number_index : number_index + 2].tolist()
        number_index, pixel_index = number_index + 2, pixel_index + zero_count
        is_delta[number_index : number_index + value_count] = True
        has_value[pixel_index : pixel_index + value_count] = True
        number_index, pixel_index = number_index + value_count, pixel_index + value_count
    if pixel_index != len(has_value) or number_index > len(numbers):
        raise FrameError(RVL_ERROR_MESSAGE)
    zigzag_deltas = numbers[is_delta]
    values = np.zeros(len(has_value), np.uint16)
    values[has_value] = np.cumsum((zigzag_deltas >> 1) ^ -(zigzag_deltas & 1))
    return values.reshape(height, width)


def _decode_variable_length_integers(data: bytes) -> NDArray[np.int64]:
    """Each nibble has three value bits, least significant first, and a continuation bit."""
    word_bytes = np.frombuffer(data, "<u4", len(data) // 4).byteswap().view(np.uint8)
    nibbles = np.column_stack([word_bytes >> 4, word_bytes & 15]).ravel().astype(np.int64)
    start_indices = np.flatnonzero(np.r_[True, nibbles[:-1] < 8])
    lengths = np.diff(start_indices, append=len(nibbles))
    if lengths.max() > 11:  # more than 32 bits
        raise FrameError(RVL_ERROR_MESSAGE)
    shifts = 3 * (np.arange(len(nibbles)) - np.repeat(start_indices, lengths))
    numbers: NDArray[np.int64] = np.add.reduceat((nibbles & 7) << shifts, start_indices)
    return numbers
