"""Wall time and peak memory of `run` on 1080p input, against `yolo predict` on OpenVINO int8."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

import av

from benchmarks import peers
from benchmarks.common import (
    FRAME_PERIOD_NS,
    get_data_path,
    measure_command,
    print_hardware,
    print_table,
)
from underwater_detect.messages.bag_writer import BagWriter
from underwater_detect.recordings.factory import open_recording

PEER_NAMES = ("yolov8n", "yolo26n")
PEER_SHAPE = (384, 640)


def write_looped_video(source: Path, repeat_count: int, target: Path) -> Path:
    """Remux the packets of `source` `repeat_count` times, with increasing timestamps."""
    with closing(av.open(str(target), "w")) as output:
        for index in range(repeat_count):
            with av.open(str(source)) as video:
                stream = video.streams.video[0]
                if index == 0:
                    output_stream = output.add_stream_from_template(stream)
                for packet in (packet for packet in video.demux(stream) if packet.size):
                    packet.pts += index * stream.duration
                    packet.dts += index * stream.duration
                    packet.stream = output_stream
                    output.mux(packet)
    return target


def write_jpeg_inputs(video: Path, bag_path: Path, image_directory: Path) -> int:
    """Write the frames as a JPEG bag, and as files since the peer reads no bag. Count them."""
    image_directory.mkdir()
    with closing(BagWriter(bag_path)) as bag:
        builder = bag.message_builder
        for frame in open_recording(video).read_frames():
            stamp_ns = 10**9 + frame.index * FRAME_PERIOD_NS
            header = builder.build_header(stamp_ns, "optical")
            message = builder.build_compressed_image(header, frame.image)
            bag.write_message("/camera/image/compressed", message, stamp_ns)
            (image_directory / f"{frame.index:06}.jpg").write_bytes(bytes(message.data))
    return frame.index + 1


def compare_commands(our_input: Path, peer_input: Path) -> list[float]:
    """Return our seconds, the fastest peer's, their ratio, and the peak MB of both."""
    output_options = "-o", our_input.with_name(f"{our_input.stem}-output"), "--device", "cpu"
    run_s, run_mb = measure_command("underwater-detect", "run", our_input, *output_options)
    peer_options = f"source={peer_input}", f"imgsz={list(PEER_SHAPE)}", "save=False", "device=cpu"
    peer_s, peer_mb = min(
        measure_command("yolo", "detect", "predict", f"model={model_path}", *peer_options)
        for model_path in [peers.get_openvino_path(name, True, PEER_SHAPE) for name in PEER_NAMES]
    )
    return [run_s, peer_s, peer_s / run_s, round(run_mb), round(peer_mb)]


def main() -> None:
    print_hardware()
    os.environ.pop("OMP_NUM_THREADS", None)  # importing ultralytics set it
    source, rows = get_data_path("video/reef.mp4"), []
    for repeat_count in (1, 10):
        with tempfile.TemporaryDirectory() as directory:
            video = write_looped_video(source, repeat_count, Path(directory, "looped.mp4"))
            bag_path, image_directory = Path(directory, "bag"), Path(directory, "images")
            frame_count = write_jpeg_inputs(video, bag_path, image_directory)
            rows.append(["H.264", frame_count, *compare_commands(video, video)])
            rows.append(["JPEG bag", frame_count, *compare_commands(bag_path, image_directory)])
    titles = "`run`, s", "`yolo predict`, s", "×", "`run`, MB", "`yolo`, MB"
    print_table(["input", "frames", *titles], rows)


if __name__ == "__main__":
    main()
