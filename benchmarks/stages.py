"""Time each stage at 1080p, LCAHE-WT against a naive version, and every model and runtime."""

import itertools
from functools import partial

import cv2
import numpy as np
import pywt

from benchmarks.common import (
    FRAME_PERIOD_NS,
    load_video_frames,
    print_hardware,
    print_table,
    time_runners,
    time_stages,
)
from underwater_detect import Pipeline, Settings
from underwater_detect.core.types import Image
from underwater_detect.enhance import Enhancement, enhance
from underwater_detect.inference import detector, source_image
from underwater_detect.inference.backends.openvino_backend import OpenVinoBackend
from underwater_detect.inference.detector import Detector
from underwater_detect.masking.motion_evidence import MotionEvidence
from underwater_detect.masking.motion_measurement import MotionSampler
from underwater_detect.pipeline import result
from underwater_detect.pipeline.stream_state import StreamState

CPU_STAGES = {
    "validate, schedule and copy": (Pipeline, "_preprocess"),
    "resize": (source_image, "resize_long_side"),
    "LCAHE-WT": (detector, "enhance"),
    "network": (OpenVinoBackend, "run"),
    "select boxes": (Detector, "detect"),
    "tracks, and thresholding the mask": (StreamState, "update"),
    "independent motion: flow": (MotionSampler, "schedule_frame"),
    "independent motion: evidence": (MotionEvidence, "fuse_logits"),
    "full-size mask": (result, "upscale_mask"),
    "inpainting, if requested": (result, "inpaint_masked_regions"),
}


def time_cpu_stages(frames: list[Image]) -> dict[str, float]:
    pipeline, stamps = Pipeline(Settings(device="cpu")), itertools.count(0, FRAME_PERIOD_NS)
    pipeline.process(frames[0])
    return time_stages(
        CPU_STAGES, lambda frame: pipeline.process(frame, next(stamps)).static_image, frames
    )


def enhance_naively(image: Image) -> Image:
    planes = []
    for channel, plane in enumerate(cv2.split(image / 255)):
        ll, (lh, hl, hh) = pywt.dwt2(plane, "haar")
        ll = 1.2 * ll - 0.2 * ll.mean()
        planes.append(pywt.idwt2((ll, (lh, hl * (0.7 if channel == 1 else 1), hh)), "haar"))
    corrected = (cv2.merge(planes) * 255).round().clip(0, 255).astype(np.uint8)
    y, cr, cb = cv2.split(cv2.cvtColor(corrected, cv2.COLOR_BGR2YCrCb))
    return cv2.cvtColor(
        cv2.merge([cv2.createCLAHE(2, (8, 8)).apply(y), cr, cb]), cv2.COLOR_YCrCb2BGR
    )


def main() -> None:
    print_hardware()
    reef, fish = (
        time_cpu_stages(load_video_frames(clip, (1920, 1080), 210)) for clip in ("reef", "fish")
    )
    print_table(
        ["ms per 1080p frame", "reef", "fish"],
        ([name, reef[name], fish[name]] for name in CPU_STAGES),
    )

    rows = []
    for size in ((640, 360), (1920, 1080)):
        runners = {
            "naive": enhance_naively,
            "ours": partial(enhance, config=Enhancement(mode="deep")),
        }
        naive, ours = time_runners(runners, load_video_frames("reef", size, 30), 3).values()
        rows.append(["{}×{}".format(*size), naive, ours, naive / ours])
    print_table(["LCAHE-WT, ms", "PyWavelets and OpenCV", "ours", "×"], rows)

    runtimes = [
        ("openvino", "int8"),
        ("openvino", "float"),
        ("onnxruntime", "float"),
        ("torch", "float"),
    ]
    models = "reefnet", "agw-yolov8", "pconv-yolov8"
    frames, rows = load_video_frames("fish", (640, 360), 60), []
    for runtime, precision in runtimes:
        runners = {
            model: Pipeline(
                Settings(model=model, device="cpu", runtime=runtime, precision=precision)
            ).process
            for model in itertools.islice(models, 1 if precision == "int8" else None)
        }
        times_ms = time_runners(runners, frames, 3)
        rows.append([f"{runtime}, {precision}", *(times_ms.get(model, "") for model in models)])
    print_table(["ms per 640×360 image", *models], rows)


if __name__ == "__main__":
    main()
