"""Score the shipped models on the public validation images, through the pipeline that users run."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import get_data_path, print_table
from underwater_detect import Pipeline, Settings
from underwater_detect.datasets.source import SourceSpec, load_source
from underwater_detect.evaluation.image_evaluation import evaluate_images
from underwater_detect.evaluation.metrics import DetectionMetrics
from underwater_detect.recordings.factory import open_recording

BOOTSTRAP_COUNT = 100
PAPER_MODELS = {"agw-yolov8": ("urpc", "duo"), "pconv-yolov8": ("aquarium",)}


def evaluate_dataset(
    pipeline: Pipeline, name: str, *, merge_dynamic: bool = False, grayscale: bool = False
) -> DetectionMetrics:
    rename = {"*": "fish"} if name == "deepfish" else {}
    source = load_source(SourceSpec(path=get_data_path(name), rename=rename))
    samples = source.get_split("val")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for index, sample in enumerate(samples if grayscale else ()):
            image_path = Path(temporary_directory, f"{index}.png")
            cv2.imwrite(str(image_path), cv2.imread(str(sample.image_path), cv2.IMREAD_GRAYSCALE))
            samples[index] = replace(sample, image_path=image_path)
        return evaluate_images(pipeline, source, samples, merge_dynamic)


def measure_reefnet(pipeline: Pipeline) -> dict[str, float]:
    names = ("URPC", "DUO", "Aquarium", "SUIM", "DeepFish")
    metrics = {name: evaluate_dataset(pipeline, name.lower()) for name in names}
    values = {}
    for name, dataset_metrics in metrics.items():
        overall = dataset_metrics.compute_overall_metrics()
        values |= {f"{name} {key}": overall[key] for key in ("mAP50", "mAP50-95")}
        values |= {f"{name} {c} AP50": row["AP50"] for c, row in dataset_metrics.per_class.items()}
        values |= {f"{name} {key}": value for key, value in dataset_metrics.extra.items()}
        values[f"{name}, confidence of best F1"] = dataset_metrics.best_confidence
    merged = evaluate_dataset(pipeline, "aquarium", merge_dynamic=True)
    gray_suim = evaluate_dataset(pipeline, "suim", grayscale=True)
    gray_duo = evaluate_dataset(pipeline, "duo", grayscale=True)
    frames = open_recording(get_data_path("video/reef.mp4")).read_frames()
    masked_fractions = [pipeline.process(f.image, f.stamp_ns).mask.mean() / 255 for f in frames]
    return values | {
        "Aquarium, moving classes as one, AP50": merged.per_class["dynamic"]["AP50"],
        "SUIM in grayscale, mask IoU": gray_suim.extra["mask IoU"],
        "DUO in grayscale, mAP50": gray_duo.compute_overall_metrics()["mAP50"],
        "reef.mp4, masked fraction": float(np.mean(masked_fractions)),
    }


def measure_paper_model(model: str, dataset_name: str) -> list[object]:
    metrics = evaluate_dataset(Pipeline(Settings(model=model)), dataset_name)
    interval = "{:.3f} to {:.3f}".format(*metrics.bootstrap_map50_interval(BOOTSTRAP_COUNT))
    by_class = ", ".join(f"{name} {row['AP50']:.3f}" for name, row in metrics.per_class.items())
    return [model, dataset_name, metrics.compute_overall_metrics()["mAP50"], interval, by_class]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="score only this model file, which has reefnet's classes")
    model_file = parser.parse_args().model
    model = model_file or "reefnet"
    quantized, unquantized = (
        measure_reefnet(Pipeline(Settings(model=model, device="cpu", precision=precision)))
        for precision in ("int8", "float")
    )
    rows = [[name, f"{quantized[name]:.3f}", f"{unquantized[name]:.3f}"] for name in unquantized]
    print_table([model, "int8", "float"], rows)
    if not model_file:
        rows = [measure_paper_model(m, name) for m, names in PAPER_MODELS.items() for name in names]
        print_table(["model", "data", "mAP50", "95% interval", "AP50"], rows)


if __name__ == "__main__":
    main()
