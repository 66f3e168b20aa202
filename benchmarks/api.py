"""Time the Python API, from a frame to boxes, tracks and the mask, against ultralytics."""

import argparse
import itertools

import cv2

from benchmarks import peers
from benchmarks.common import load_video_frames, print_hardware, print_table, time_runners
from benchmarks.runners import make_process_runner, make_stream_runner
from underwater_detect import Pipeline, Settings
from underwater_detect.inference.backends.selection import get_cpu_count

SIZES = {"480p": (640, 480), "1080p": (1920, 1080), "4K": (3840, 2160)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--clips", nargs="+", choices=["reef", "fish"], default=["reef", "fish"])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print_hardware()
    torch_runners = {
        "YOLOv8n, torch as installed": peers.make_torch_runner(),
        "YOLOv8n, torch, all cores": peers.make_torch_runner(get_cpu_count()),
    }
    columns = {}
    for size, clip in itertools.product(options.sizes, options.clips):
        shape = (480 if size == "480p" else 384, 640)
        runners = {
            "ours": make_process_runner(Pipeline()),
            "ours, `stream`": make_stream_runner(Pipeline()),
            "ours, mask.motion off": make_process_runner(
                Pipeline(Settings(mask={"motion": False}))
            ),
            **torch_runners,
        }
        for name, int8 in itertools.product(("yolov8n", "yolo26n"), (False, True)):
            title = f"{name.replace('yolo', 'YOLO')}, OpenVINO {'int8' if int8 else 'float'}"
            runners[title] = peers.make_openvino_runner(name, int8, shape)
        cv2.setNumThreads(-1)  # importing ultralytics disabled OpenCV's threads
        frames = load_video_frames(clip, SIZES[size], 90 if size == "4K" else 210)
        times_ms = columns[f"{size} {clip}"] = time_runners(runners, frames, options.rounds)
        best_ms = min(ms for name, ms in times_ms.items() if "OpenVINO" in name)
        times_ms["**× torch as installed**"] = (
            times_ms["YOLOv8n, torch as installed"] / times_ms["ours"]
        )
        times_ms["**× the best on OpenVINO**"] = best_ms / times_ms["ours"]
    rows = ([name, *(column[name] for column in columns.values())] for name in times_ms)
    print_table(["ms per frame", *columns], rows)


if __name__ == "__main__":
    main()
