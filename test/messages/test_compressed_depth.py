import itertools
import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from underwater_detect.core.errors import FrameError
from underwater_detect.messages.image_decoder import decode_depth

DEPTH_MM = np.array([[0, 1500, 1501], [0, 0, 65000]], np.uint16)
PNG = cv2.imencode(".png", DEPTH_MM)[1].tobytes()


def decode_message(format_name, data):
    return decode_depth(SimpleNamespace(format=format_name, data=np.frombuffer(data, np.uint8)))


def encode_rvl(depth):
    numbers, previous = [], 0
    for has_value, group in itertools.groupby(depth.ravel().tolist(), bool):
        values = list(group)
        if has_value and not numbers:
            numbers.append(0)
        numbers.append(len(values))
        for value in values if has_value else ():
            numbers.append(
                2 * (value - previous) if value >= previous else 2 * (previous - value) - 1
            )
            previous = value
    if not has_value:
        numbers.append(0)
    digits = ""
    for number in numbers:
        *lower_digits, highest_digit = reversed(f"{number:o}")
        digits += "".join(f"{int(digit) + 8:x}" for digit in lower_digits) + highest_digit
    words = [int(digits[index : index + 8].ljust(8, "0"), 16) for index in range(0, len(digits), 8)]
    return struct.pack(f"<II{len(words)}I", *depth.shape[::-1], *words)


@pytest.mark.parametrize(
    ("format_name", "data"),
    [
        ("16UC1; compressedDepth", bytes(12) + PNG),
        ("16UC1; compressedDepth png", b"\xff" * 12 + PNG),  # the header is not initialized
        ("16UC1; png compressed ", PNG),
    ],
)
def test_decode_depth_millimetre_png_gives_metres(format_name, data):
    np.testing.assert_allclose(decode_message(format_name, data), DEPTH_MM / 1000, rtol=1e-6)


def test_decode_depth_inverse_depth_png_gives_metres():
    expected, numerator = np.array([[0.5, 2, 9, np.inf]]), 100 * 101
    offset = 1 - numerator / 10
    quantized = np.maximum(numerator / expected + offset, 0).astype(np.uint16)
    data = struct.pack("<iff", 0, numerator, offset) + cv2.imencode(".png", quantized)[1].tobytes()
    actual = decode_message("32FC1; compressedDepth png", data)
    np.testing.assert_allclose(actual, [[0.5, 2, 9, 0]], rtol=1e-3)


@given(arrays(np.uint16, (5, 7), elements=st.just(0) | st.integers(0, 65535)))
def test_decode_depth_any_rvl_image_round_trips(depth_mm):
    actual = decode_message("16UC1; compressedDepth rvl", bytes(12) + encode_rvl(depth_mm))
    np.testing.assert_allclose(actual, depth_mm / 1000, rtol=1e-6)


@pytest.mark.parametrize(
    ("format_name", "data"),
    [
        ("16UC1; compressedDepth rvl", bytes(12) + encode_rvl(DEPTH_MM)[:-4]),
        ("16UC1; compressedDepth", bytes(12) + PNG[:40]),
        ("32FC1; compressedDepth", b""),
        (
            "16UC1; jpeg compressed mono8",
            cv2.imencode(".jpg", np.zeros((8, 8), np.uint8))[1].tobytes(),
        ),
    ],
)
def test_decode_depth_truncated_or_8_bit_data_raises(format_name, data):
    with pytest.raises(FrameError):
        decode_message(format_name, data)
