import av
import cv2
import numpy as np
import pytest
from PIL import Image
from support import make_noise_image, write_video

from underwater_detect.core.types import Frame
from underwater_detect.recordings.factory import open_recording


def test_video_variable_frame_rate_keeps_timestamps(tmp_path):
    stamps = [0, 40_000_000, 50_000_000, 900_000_000]
    video = write_video(tmp_path / "a: b%d.mp4", [make_noise_image(65, 49)] * 4, stamps)
    assert [frame.stamp_ns for frame in open_recording(video).read_frames()] == pytest.approx(
        stamps, abs=1e5
    )


def test_video_non_utf8_metadata_reads_all_frames(tmp_path):
    video = write_video(tmp_path / "a.mp4", [make_noise_image()] * 3)
    video.write_bytes(video.read_bytes().replace(b"VideoHandler", b"\xffideoHandl\xe9r"))
    assert len(list(open_recording(video).read_frames())) == 3


def test_video_truncated_mp4_returns_complete_frames(tmp_path):
    video = write_video(tmp_path / "a.mp4", [make_noise_image(seed=seed) for seed in range(130)])
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    assert (
        60 <= sum(isinstance(frame, Frame) for frame in open_recording(video).read_frames()) < 130
    )


def test_image_directory_mixed_files_reads_images_in_natural_order(tmp_path):
    for name in ("10.png", "2.png", "2.JPG", "1.png"):
        cv2.imwrite(str(tmp_path / name), make_noise_image())
    for name in ("Thumbs.db", "._2.png", "notes.txt", "3.png"):
        (tmp_path / name).write_text("not an image")
    frames = list(open_recording(tmp_path, fps=10).read_frames())
    assert [frame.name for frame in frames] == ["1", "2.JPG", "2.png", "3", "10"]
    assert [isinstance(frame, Frame) for frame in frames] == [True, True, True, False, True]
    assert frames[-1].stamp_ns == 400_000_000


def test_image_directory_lossless_formats_decode_identically(tmp_path):
    bgr = make_noise_image()
    cv2.imwrite(str(tmp_path / "16_bit.png"), bgr * np.uint16(257))
    cv2.imwrite(str(tmp_path / "12_bit.tif"), bgr.astype(np.uint16) << 4)
    Image.fromarray(bgr[..., ::-1]).convert("RGBA").save(tmp_path / "älpha.png")
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(bgr[..., ::-1])).save(tmp_path / "rotated.png", exif=exif)
    assert [
        np.array_equal(frame.image, bgr) for frame in open_recording(tmp_path).read_frames()
    ] == [True] * 4


@pytest.mark.parametrize(
    "stems",
    [
        ["9.95", "10.0", "10.05", "10.1", "10.15"],
        ["9.5", "10", "10.25", "10.5", "11"],
        ["left_1700000000.25", "left_1700000000.3", "left_1700000001.125", "right_0.5"],
        ["1305031102.075304", "1305031102.211210", "1305031103.011215"],
        ["dive1.1", "dive1.2", "dive1.9", "dive1.10", "dive1.11", "dive2.1"],
        ["10.50000000", "10.100000000", "10.150000001"],  # seconds and unpadded nanoseconds
        ["2024.1.5_0.25", "2024.1.5_0.5", "2024.1.12_0.1"],
    ],
)
def test_image_directory_dotted_names_reads_in_time_order(tmp_path, stems):
    for stem in stems:
        cv2.imwrite(str(tmp_path / f"{stem}.png"), make_noise_image())
    assert [frame.name for frame in open_recording(tmp_path).read_frames()] == stems


@pytest.mark.parametrize("bit_depth", [10, 12, 16])
@pytest.mark.parametrize(
    ("codec", "pixel_format"),
    [("ffv1", "gray16le"), ("png", "gray16be"), ("png", "rgb48be"), ("ffv1", "gbrp16le")],
)
def test_video_16_bit_container_scales_by_used_bit_depth(tmp_path, codec, pixel_format, bit_depth):
    is_gray = pixel_format.startswith("gray")
    bright = make_noise_image()[..., 0] if is_gray else make_noise_image()
    images = [bright, bright // 16]  # the dark frame must not be amplified
    path = tmp_path / ("a.mov" if codec == "png" else "a.mkv")
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, width=64, height=48, pix_fmt=pixel_format)
        for image in images:
            pixels = (image if is_gray else image[..., ::-1]).astype(np.uint16) << bit_depth - 8
            frame = av.VideoFrame.from_ndarray(pixels, "gray16le" if is_gray else "rgb48le")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    frames = open_recording(path).read_frames()
    for frame, expected in zip(frames, images, strict=True):
        np.testing.assert_array_equal(frame.image, expected)
