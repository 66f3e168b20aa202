"""Files that an earlier release wrote must open in this one. See fixtures/format_1/README.md."""

import csv
import json
import subprocess
from pathlib import Path

import pytest
from support import ROOT, make_set_arguments

RUN_COMMAND = [
    *("run", "frames", "dive.mp4", "-o", "results", "--model", "model.onnx"),
    *("--set", "precision=float", "--frames", "all/2"),
    *("--save", "masks,static,enhanced,video,bag,colmap,dataset"),
]
RECIPE_OVERRIDES = {
    "start": "start.onnx",
    "moving": "[buoy]",
    "input_size": 128,
    "box_loss": "wiou-v3",
    "batch": 8,
    "validations": 3,
    "budget.amount": 300,
    "budget.unit": "steps",
    "augment.crop": "[96, 96]",
    "augment.finish_crop": "[128, 96]",
    "augment.scale": "[0.9, 1.1]",
    "optimiser.lr": 0.01,
    "optimiser.freeze_stem": "false",
    "optimiser.backbone_lr_share": 1,
}


@pytest.fixture(autouse=True)
def format_1_directory(tmp_path, monkeypatch):
    """Extract the archive, with its modification times, into the working directory."""
    archive = ROOT / "test/fixtures/format_1/files.tar.xz"
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)


def read_detections(directory):
    lines = Path(directory, "detections.jsonl").read_text().splitlines()
    return [json.loads(line)["detections"] for line in lines]


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_history():
    with open("run/history.csv", newline="") as stream:
        return list(csv.DictReader(stream))


def assert_stored_boxes(directory, tolerance_px):
    expected_frames = read_detections("results/frames")
    for frame, expected_frame in zip(read_detections(directory), expected_frames, strict=True):
        boxes = {detection["class"]: detection["box"] for detection in frame}
        assert len(frame) == len(expected_frame) == 2
        for expected in expected_frame:
            assert boxes[expected["class"]] == pytest.approx(expected["box"], abs=tolerance_px)


@pytest.mark.parametrize(
    ("runtime", "precision", "tolerance_px"),
    [
        ("openvino", "float", 1),
        ("openvino", "int8", 6),
        ("onnxruntime", "float", 1),
        ("torch", "float", 1),
    ],
)
def test_model_format_1_gives_stored_boxes(run_cli, runtime, precision, tolerance_px):
    settings = make_set_arguments({"runtime": runtime, "precision": precision})
    run_cli("run", "frames", "-o", "output", "--model", "model.onnx", "--device", "cpu", *settings)
    assert precision in json.loads(Path("output/summary.json").read_text())["device"]
    assert_stored_boxes("output", tolerance_px)


def test_checkpoint_format_1_exports_model_with_stored_boxes(run_cli):
    run_cli("export", "run", "-o", "exported.onnx")
    run_cli("run", "frames", "-o", "output", "--model", "exported.onnx")
    assert_stored_boxes("output", tolerance_px=1)


def test_checkpoint_format_1_resumes_and_keeps_history(run_cli):
    stored_history = read_history()
    output = run_cli(
        "train", "voc", "-o", "run", "--threads", 1, *make_set_arguments(RECIPE_OVERRIDES)
    )
    assert "Resuming at step 296" in output
    history = read_history()
    for row, stored_row in zip(history, stored_history, strict=False):
        assert stored_row.items() <= row.items()
    assert float(history[-1]["step"]) == 300
    assert float(history[-1]["score"]) > 0.5


def test_results_format_1_are_reused_unchanged(run_cli):
    stored_files = read_files("results/frames") | read_files("results/dive")
    assert "no survey figures" in run_cli(*RUN_COMMAND)
    files = read_files("results")
    assert {path: files[path] for path in stored_files} == stored_files
    index = json.loads(Path("results/summary.json").read_text())
    assert (index["complete"], index["frames"]) == (True, 8)
    assert index["survey"] is None and index["recordings"]["dive"]["survey"] is None


def test_results_format_1_gain_survey_when_overwritten(run_cli):
    assert "1 buoy (MaxN 1)" in run_cli(*RUN_COMMAND, "--overwrite")
    index = json.loads(Path("results/summary.json").read_text())
    assert index["recordings"]["dive"]["survey"]["buoy"] == {"individuals": 1, "max_n": 1}
    assert index["survey"]["buoy"] == {"individuals": 2, "max_n": 1}
    assert "2 (1)" in Path("results/report.html").read_text()


@pytest.mark.parametrize("recording", ["annotated.mp4", "bag"])
def test_saved_recording_format_1_reads_every_frame(run_cli, recording):
    topic = ["--topic", "/image_static"] if recording == "bag" else []
    run_cli("run", f"results/frames/{recording}", "-o", "output", "--model", "model.onnx", *topic)
    assert len(read_detections("output")) == 4


def test_saved_dataset_format_1_loads_every_label(run_cli):
    options = ["--model", "model.onnx", "--split", "all"]
    run_cli("evaluate", "results/frames/dataset", "-o", "output", *options)
    classes = json.loads(Path("output/scores.json").read_text())["classes"]
    assert (classes["buoy"]["boxes"], classes["pipe"]["boxes"]) == (2, 2)
