"""The CUDA path against ultralytics' YOLOv8n in fp16 on the same GPU, and our time per stage.

We return boxes, tracks and the full-size mask. The peer returns only boxes, and has random
weights, so it finds none.
"""

import argparse
from collections.abc import Callable, Sequence

import cv2
import torch

from benchmarks.common import (
    BurstRunner,
    load_video_frames,
    print_hardware,
    print_table,
    time_runners,
    time_stages,
)
from benchmarks.runners import make_cameras_runner, make_process_runner, make_stream_runner
from underwater_detect import Pipeline, Settings
from underwater_detect.core.types import Image
from underwater_detect.inference.backends.cuda_graphs import CAPTURE_MIN_CALLS, GraphRunner
from underwater_detect.inference.backends.torch_backend import TorchBackend, load_network
from underwater_detect.inference.backends.torch_frame_processor import TorchFrameProcessor
from underwater_detect.inference.detector import Detector
from underwater_detect.inference.model_file import open_model
from underwater_detect.masking.motion_evidence import MotionEvidence
from underwater_detect.pipeline import result
from underwater_detect.pipeline.pipeline import process_cameras
from underwater_detect.pipeline.stream_state import StreamState

PEER_BATCH_SIZES = (8, 32)
STAGES = {
    "validate, start the copy": (Pipeline, "_preprocess"),
    "resize for optical flow": (StreamState, "schedule_frame"),
    "stage rows in pinned memory": (TorchFrameProcessor, "stage_frame"),
    "upload, graph, download": (GraphRunner, "run"),
    "non-maximum suppression": (Detector, "detect"),
    "tracks": (StreamState, "update"),
    "independent motion": (MotionEvidence, "fuse_logits"),
    "wait for the copy, build the result": (Pipeline, "_postprocess"),
    "full-size mask": (result, "upscale_mask"),
}

Clips = dict[str, list[Image]]


def load_clips(frame_count: int) -> Clips:
    return {name: load_video_frames(name, (1920, 1080), frame_count) for name in ("reef", "fish")}


def open_detector(model_name: str, device: str) -> Detector:
    model = open_model(model_name)
    return Detector(
        model.metadata, TorchBackend(load_network(model), device, processes_frames=True)
    )


def capture_graphs(detector: Detector, frame: Image) -> None:
    """Capture every batch size before timing."""
    pipeline = Pipeline(detector=detector)
    for exponent in range(detector.max_batch_size.bit_length()):
        for _ in range(CAPTURE_MIN_CALLS):
            process_cameras([(pipeline, frame, None)] * 2**exponent)


def make_peer_runners(device: str) -> dict[str, Callable[[Image], object] | BurstRunner]:
    from ultralytics import YOLO

    cv2.setNumThreads(-1)  # importing ultralytics disabled OpenCV's threads
    model = YOLO("yolov8n.yaml")

    def predict(images: Image | list[Image]) -> object:
        return model.predict(images, device=device, quantize=16, verbose=False)

    def make_batch_runner(batch_size: int) -> BurstRunner:
        def run_burst(frames: Sequence[Image]) -> None:
            for start in range(0, len(frames), batch_size):
                predict(list(frames[start : start + batch_size]))

        return BurstRunner(run_burst)

    batched = {f"YOLOv8n, batch {size}": make_batch_runner(size) for size in PEER_BATCH_SIZES}
    return {"YOLOv8n": predict, **batched}


def print_comparison(
    detector: Detector, peer_runners: dict, clips: Clips, round_count: int
) -> None:
    def make_pipeline(**settings: object) -> Pipeline:
        return Pipeline(Settings(**settings), detector)

    columns = []
    for frames in clips.values():
        runners = {
            "`process`": make_process_runner(make_pipeline()),
            "`process`, copy=False": make_process_runner(make_pipeline(), copy=False),
            "`process`, mask.motion off": make_process_runner(
                make_pipeline(mask={"motion": False})
            ),
            "`process_cameras`, 4": make_cameras_runner(make_pipeline(), 4),
            "`stream`": make_stream_runner(make_pipeline()),
            "`stream`, copy=False": make_stream_runner(make_pipeline(), copy=False),
            **peer_runners,
        }
        times_ms = time_runners(runners, frames, round_count, burst_length=len(frames))
        if peer_runners:
            best_peer_ms = min(times_ms[name] for name in peer_runners)
            times_ms["**`process` × YOLOv8n**"] = times_ms["YOLOv8n"] / times_ms["`process`"]
            times_ms["**`stream` × its best batch**"] = best_peer_ms / times_ms["`stream`"]
        columns.append(times_ms)
    _print_columns("ms per 1080p frame", clips, columns)


def print_stage_times(detector: Detector, clips: Clips) -> None:
    columns = []
    for frames in clips.values():
        process_frame = make_process_runner(Pipeline(detector=detector))
        time_stages(STAGES, process_frame, frames)  # warm-up
        columns.append(time_stages(STAGES, process_frame, frames))
    _print_columns("ms per 1080p frame in `process`", clips, columns)


def _print_columns(title: str, clips: Clips, columns: list[dict[str, float]]) -> None:
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    print_table([title, *clips], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="reefnet")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--frames", type=int, default=192, help="a multiple of 32")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.device != "cpu" and not torch.cuda.is_available():
        parser.error(f"--device {options.device}: torch finds no CUDA device")
    detector, clips = open_detector(options.model, options.device), load_clips(options.frames)
    print_hardware()
    print(detector.backend.description)
    capture_graphs(detector, clips["reef"][0])
    print_comparison(detector, make_peer_runners(options.device), clips, options.rounds)
    print_stage_times(detector, clips)


if __name__ == "__main__":
    main()
