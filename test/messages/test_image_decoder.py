import pickle
import random
import subprocess
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from support import make_noise_image

from tools.malformed_messages import generate_malformed_fields
from underwater_detect.core.errors import FrameError
from underwater_detect.core.images import encode_image
from underwater_detect.messages.builder import MessageBuilder
from underwater_detect.messages.image_decoder import ImageDecoder

BGR = make_noise_image(32, 24)
GRAYSCALE = BGR[..., 0]
ALPHA = np.full_like(GRAYSCALE, 255)
PATTERNS = ["rggb", "bggr", "gbrg", "grbg"]
CV_BRIDGE_SCRIPT = """
import pickle, sys, cv_bridge
from sensor_msgs.msg import Image
bridge, serialized = cv_bridge.CvBridge(), pickle.load(sys.stdin.buffer)
images = [bridge.imgmsg_to_cv2(Image(**f), "bgr8").tolist() for f in serialized]
pickle.dump(images, sys.stdout.buffer)
"""


def build_raw_message(pixels, encoding, padding=0, is_big_endian=False):
    rows = np.ascontiguousarray(
        pixels.astype(pixels.dtype.newbyteorder(">" if is_big_endian else "<"))
    )
    rows = np.pad(
        rows.reshape(len(rows), -1).view(np.uint8), ((0, 0), (0, padding)), constant_values=255
    )
    shape = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    return SimpleNamespace(
        encoding=encoding, is_bigendian=int(is_big_endian), data=rows.tobytes(), **shape
    )


def build_bayer_mosaic(bgr, pattern):
    mosaic = np.empty(bgr.shape[:2], np.uint8)
    for index, colour in enumerate(pattern):
        mosaic[index // 2 :: 2, index % 2 :: 2] = bgr[
            index // 2 :: 2, index % 2 :: 2, "bgr".index(colour)
        ]
    return mosaic


LOSSLESS_CASES = {
    "bgr": (BGR, BGR),
    "rgb": (BGR[..., ::-1], BGR),
    "bgra": (np.dstack([BGR, ALPHA]), BGR),
    "rgba": (np.dstack([BGR[..., ::-1], ALPHA]), BGR),
    "mono": (GRAYSCALE, GRAYSCALE),
}


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("bits", "is_big_endian"), [(8, False), (10, False), (12, True), (16, False), (16, True)]
)
@pytest.mark.parametrize("name", LOSSLESS_CASES)
def test_image_decoder_lossless_encoding_returns_source_image(name, bits, is_big_endian, padding):
    pixels, expected = LOSSLESS_CASES[name]
    if bits > 8:
        pixels = pixels.astype(np.uint16) << (bits - 8)
        pixels[..., 3:4] |= np.uint16(65535 * name.endswith("a"))  # opaque, at any bit depth
    message = build_raw_message(pixels, f"{name}{8 * pixels.itemsize}", padding, is_big_endian)
    assert np.array_equal(ImageDecoder()(message), expected)


def test_image_decoder_dark_16_bit_frame_keeps_previous_scale():
    decode = ImageDecoder()
    assert decode(build_raw_message(np.full((4, 4), 4095, np.uint16), "16UC1")).max() == 255
    assert decode(build_raw_message(np.full((4, 4), 160, np.uint16), "16UC1")).max() == 10


@pytest.mark.parametrize("pattern", PATTERNS)
def test_image_decoder_raw_or_png_bayer_is_demosaiced(pattern):
    uniform_image = np.full((24, 32, 3), (30, 120, 220), np.uint8)
    mosaic, name = build_bayer_mosaic(uniform_image, pattern), f"bayer_{pattern}8"
    packed = SimpleNamespace(
        format=f"{name}; png compressed {name}", data=encode_image(mosaic, ".png")
    )
    for message in (
        build_raw_message(mosaic, name),
        build_raw_message(mosaic * np.uint16(257), f"bayer_{pattern}16"),
        packed,
    ):
        assert np.array_equal(ImageDecoder()(message), uniform_image)


def test_image_decoder_subsampled_yuv_matches_bt601():
    y, u, v = 120, 90, 170
    plane = np.vstack([np.full((4, 8), y), np.tile([u, v], (2, 4))]).astype(np.uint8)
    nv12 = build_raw_message(plane, "nv12", padding=3)
    nv12.height = 4
    packed = [
        build_raw_message(np.tile(np.uint8(order), (4, 4)).reshape(4, 8, 2), name)
        for name, order in [
            ("yuv422", [u, y, v, y]),
            ("uyvy", [u, y, v, y]),
            ("yuv422_yuy2", [y, u, y, v]),
        ]
    ]
    for message in (nv12, *packed):  # BT.601, computed from its matrix
        assert abs(ImageDecoder()(message).astype(int) - (44, 102, 188)).max() <= 1


@pytest.mark.parametrize(
    "format_name", ["png", "", "PNG", "image/png", "rgb8; png compressed bgr8", "jpg"]
)
def test_image_decoder_any_format_string_decodes_png(format_name):
    assert np.array_equal(
        ImageDecoder()(SimpleNamespace(format=format_name, data=encode_image(BGR, ".png"))), BGR
    )


def test_image_decoder_oversized_jpeg_is_rejected_from_header():
    data = bytearray(encode_image(BGR, ".jpg"))
    offset = data.index(b"\xff\xc0") + 5
    data[offset : offset + 4] = (9000).to_bytes(2, "big") * 2
    with pytest.raises(FrameError, match="64 megapixels"):
        ImageDecoder()(SimpleNamespace(format="jpeg", data=bytes(data)))


def test_image_decoder_malformed_messages_returns_image_or_frame_error():
    rng, decode, error_count = random.Random(1), ImageDecoder(), 0
    valid_files = [encode_image(BGR, suffix) for suffix in (".png", ".jpg")]
    for index in range(10_000):
        data = bytearray(rng.choice(valid_files)[: rng.randrange(1, 3000)])
        data[rng.randrange(len(data))] = rng.randrange(256)
        fields = (
            generate_malformed_fields(rng) if index % 4 else {"format": "jpeg", "data": bytes(data)}
        )
        try:
            image = decode(SimpleNamespace(**fields))
            assert image.dtype == np.uint8 and image.shape[2:] in ((), (3,)) and image.size
        except FrameError:
            error_count += 1
    assert error_count > 6000


def test_image_decoder_common_encodings_matches_cv_bridge():
    python = Path("/usr/bin/python3")
    if (
        not python.exists()
        or subprocess.run([python, "-I", "-c", "import cv_bridge, sensor_msgs"]).returncode
    ):
        pytest.skip("needs Debian's python3-cv-bridge and python3-sensor-msgs")
    messages = [
        build_raw_message(pixels, f"{name}8") for name, (pixels, _) in LOSSLESS_CASES.items()
    ]
    messages += [build_raw_message(GRAYSCALE, f"bayer_{pattern}8") for pattern in PATTERNS]
    messages += [
        build_raw_message(BGR * np.uint16(257), "bgr16", is_big_endian=True),
        build_raw_message(BGR[..., :2], "yuv422"),
    ]
    builder = MessageBuilder(lambda _: SimpleNamespace, bytes)
    messages += [builder.build_image(None, image) for image in (BGR, GRAYSCALE)]
    serialized = pickle.dumps([vars(message) for message in messages])
    expected_images = pickle.loads(
        subprocess.check_output([python, "-I", "-c", CV_BRIDGE_SCRIPT], input=serialized)
    )
    for message, expected in zip(messages, expected_images, strict=True):
        actual = ImageDecoder()(message)
        actual = cv2.cvtColor(actual, cv2.COLOR_GRAY2BGR) if actual.ndim == 2 else actual
        assert abs(actual - np.array(expected)).max() <= 1, message.encoding


@pytest.mark.parametrize(("padding", "step_factor"), [(0, 1), (3, 1), (0, 3)])
def test_image_decoder_nv24_matches_ffmpeg(padding, step_factor):
    planes = av.VideoFrame.from_ndarray(BGR, format="bgr24").to_ndarray(format="yuv444p")
    planes = np.pad(planes, ((0, 0), (0, 0), (0, padding)))
    data = planes[0].tobytes() + np.dstack(planes[1:]).tobytes()
    step = (32 + padding) * step_factor
    message = SimpleNamespace(
        encoding="nv24", width=32, height=24, step=step, is_bigendian=0, data=data
    )
    assert cv2.absdiff(ImageDecoder()(message), BGR).max() <= 3
