from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from support import make_noise_image
from video_packets import encode_packets

from underwater_detect.messages.image_decoder import ImageDecoder
from underwater_detect.messages.video_decoder import VideoDecoder
from underwater_detect.recordings.factory import open_recording

TEXTURE = cv2.resize(make_noise_image(24, 6), (256, 64), interpolation=cv2.INTER_CUBIC)
TOP_FIELD_IMAGES = [TEXTURE[:, 16 * index :][:, :96].copy() for index in range(4)]


def weave_fields():
    images = [image.copy() for image in TOP_FIELD_IMAGES]
    for index, image in enumerate(images):
        image[1::2] = TEXTURE[1::2, 16 * index + 8 :][:, :96]
    return images


def decode_file(packets, directory):
    (directory / "video.h264").write_bytes(b"".join(packets))
    return [frame.image for frame in open_recording(directory / "video.h264").read_frames()]


def decode_topic(packets, _):
    decoder, images = VideoDecoder(), []
    for index, data in enumerate(packets):
        stamp = SimpleNamespace(sec=index, nanosec=0)
        message = SimpleNamespace(timestamp=stamp, frame_id="", data=data, format="h264")
        (frame,) = decoder.decode_packet(message, 0)
        images.append(ImageDecoder()(frame))
    return images


def compute_luma_error(images, expected_images):
    lumas = [
        [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in sequence]
        for sequence in (images, expected_images)
    ]
    return abs(np.subtract(*lumas, dtype=float)).mean()


@pytest.mark.parametrize("decode", [decode_file, decode_topic])
@pytest.mark.parametrize("flag", ["tff=1", "bff=1", "interlaced=0"])
def test_decode_woven_fields_are_deinterlaced_only_if_flagged(tmp_path, decode, flag):
    packets = encode_packets(weave_fields(), "h264", parameters=f"bframes=0:qp=4:{flag}")
    images = decode([data for _, data in packets], tmp_path)
    assert compute_luma_error(weave_fields(), TOP_FIELD_IMAGES) > 15
    expected_images = weave_fields() if flag == "interlaced=0" else TOP_FIELD_IMAGES
    assert compute_luma_error(images, expected_images) < 3


@pytest.mark.parametrize("color_range", [1, 2], ids=["limited", "full"])
def test_deinterlace_bt709_video_keeps_its_colors(tmp_path, color_range):
    image = np.full((64, 96, 3), (200, 160, 20), np.uint8)
    parameters = f"bframes=0:tff=1:colormatrix=bt709:fullrange={color_range - 1}"
    packets = [data for _, data in encode_packets([image] * 2, "h264", parameters=parameters)]
    actual = decode_file(packets, tmp_path)[0]
    with av.open(tmp_path / "video.h264") as container:
        frame = next(container.decode(video=0))
    assert frame.interlaced_frame
    assert np.array_equal(actual, frame.to_ndarray(format="bgr24"))
