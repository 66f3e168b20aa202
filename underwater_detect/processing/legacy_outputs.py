"""Identify the files of results that predate manifests.

Such a result has no checksums. A file counts as unmodified if the result's own metadata predicts
its name and its mtime is not later than the end of the run; labels are compared by content too.
Copying resets mtimes, so `open_output` moves these files to a backup and never deletes them.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from underwater_detect.core.errors import InputError
from underwater_detect.core.images import read_image_size
from underwater_detect.core.output_directory.ownership import (
    get_top_level_entry,
    list_files,
    select_not_newer,
)
from underwater_detect.datasets.yolo import read_label_file, read_names
from underwater_detect.processing.summary import SUMMARY_FILE, Summary

COPY_TOLERANCE_S = 0.1  # accepts a small result that was copied without its mtimes
LATE_WRITE_TOLERANCE_S = 10.0  # for files that were written after the reference file
BOX_TOLERANCE_PX = 0.02  # detections.jsonl has two decimals
SLAM_FILES = ("slam.json", "trajectory.tum", "live.tum", "map.ply", "orbslam3.log")


def find_run_files(directory: Path) -> set[str]:
    summary = Summary.load(directory)
    if summary is None:
        return set()
    detections = _read_detections(directory / "detections.jsonl")
    names = {"report.html", "detections.jsonl", "tracks.csv", "annotated.mp4", "dataset/data.yaml"}
    names |= {"bag/bag.mcap", "bag/metadata.yaml"}
    for frame_name, boxes in detections.items():
        parents = ("masks", "static", "enhanced", "colmap/images", "dataset/images")
        names.update(f"{parent}/{frame_name}.png" for parent in parents)
        if _is_model_label(directory / "dataset", frame_name, boxes):
            names.add(f"dataset/labels/{frame_name}.txt")
    for name in list_files(directory, "colmap/masks"):  # <frame name>[.<extension>].png
        image_name = Path(Path(name).stem)
        if image_name.name in detections or image_name.stem in detections:
            names.add(name)
    expected_names = [name for name in names if get_top_level_entry(name) in summary.outputs]
    if summary.seconds or summary.frames:
        reference, tolerance_s = SUMMARY_FILE, COPY_TOLERANCE_S
    else:  # killed: summary.json dates from the start of the run
        reference, tolerance_s = "detections.jsonl", LATE_WRITE_TOLERANCE_S
    return {SUMMARY_FILE} | select_not_newer(
        directory, expected_names, directory / reference, tolerance_s
    )


def find_batch_files(directory: Path) -> set[str]:
    index_path = directory / SUMMARY_FILE
    if not _has_key(index_path, "recordings"):
        return set()
    return select_not_newer(
        directory, [SUMMARY_FILE, "report.html"], index_path, LATE_WRITE_TOLERANCE_S
    )


def find_evaluate_files(directory: Path) -> set[str]:
    names = ["scores.json", "precision_recall.png", "confusion.png"]
    if not _has_key(directory / names[0], "confusion"):
        return set()
    return select_not_newer(directory, names, directory / names[-1], COPY_TOLERANCE_S)


def find_slam_files(directory: Path) -> set[str]:
    unmodified_names: set[str] = set()
    for prefix in ("", "unmasked/"):
        reference = directory / f"{prefix}slam.json"
        if _has_key(reference, "tracked_in_largest_map"):
            names = [prefix + name for name in SLAM_FILES]
            unmodified_names |= select_not_newer(directory, names, reference, COPY_TOLERANCE_S)
    reference = directory / "unmasked/slam.json"
    return unmodified_names | select_not_newer(
        directory, ["comparison.png"], reference, LATE_WRITE_TOLERANCE_S
    )


def find_demo_files(directory: Path) -> set[str]:
    summary = Summary.load(directory)
    names = {"simulated-dive.mp4"} & {Path(summary.input).name} if summary else set()
    return select_not_newer(directory, names, directory / SUMMARY_FILE, COPY_TOLERANCE_S)


def _has_key(path: Path, key: str) -> bool:
    try:
        return {"format_version", key} <= set(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return False


def _read_detections(path: Path) -> dict[str, list[dict[str, Any]]]:
    """Return the detections by frame name; none if the file is missing or invalid."""
    try:
        with path.open("rb") as stream:
            return {record["name"]: record["detections"] for record in map(json.loads, stream)}
    except (OSError, ValueError, TypeError, KeyError):
        return {}


def _is_model_label(dataset: Path, frame_name: str, detections: list[dict[str, Any]]) -> bool:
    """Return whether a frame's label file holds exactly its `detections`."""
    label_path = dataset / f"labels/{frame_name}.txt"
    if not label_path.exists():
        return False
    try:
        boxes = read_label_file(label_path, read_names(dataset / "data.yaml"))
        size_wh = read_image_size(dataset / f"images/{frame_name}.png")
    except InputError:
        return False
    if [box.label for box in boxes] != [detection["class"] for detection in detections]:
        return False
    actual_xyxy = np.reshape([box.xyxy for box in boxes], (-1, 4)) * (size_wh * 2)
    expected_xyxy = np.reshape([detection["box"] for detection in detections], (-1, 4))
    return bool(np.allclose(actual_xyxy, expected_xyxy, rtol=0, atol=BOX_TOLERANCE_PX))
