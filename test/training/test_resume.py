"""Resuming a run, and the files in its directory."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from support import ROOT, TINY_RECIPE_OVERRIDES, make_set_arguments, write_voc

from underwater_detect.datasets.source import SourceSpec, load_source
from underwater_detect.training.checkpoint import Checkpoint
from underwater_detect.training.run import open_run


@pytest.fixture
def dataset(tmp_path):
    (tmp_path / "voc").mkdir()
    return write_voc(tmp_path / "voc")


@pytest.fixture
def train(run_cli, dataset, tmp_path):
    def run_training(step_count, status=0, **overrides):
        values = (
            TINY_RECIPE_OVERRIDES
            | {"budget.amount": step_count, "keep_classes": "false"}
            | overrides
        )
        return run_cli(
            "train", dataset, "-o", tmp_path / "run", *make_set_arguments(values), status=status
        )

    return run_training


def correct_label(dataset):
    label_path = next(dataset.rglob("*.xml"))
    label_path.write_text(label_path.read_text().replace("buoy", "pipe"))


def test_train_foreign_history_file_is_refused(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/history.csv").write_text("dive,depth\n")
    assert "history.csv" in train(2, status=2)
    assert (tmp_path / "run/history.csv").read_text() == "dive,depth\n"


def test_train_edited_history_file_is_refused(train, tmp_path):
    train(2)
    train(3)
    with (tmp_path / "run/history.csv").open("a") as stream:
        stream.write("a note\n")
    assert "history.csv" in train(4, status=2)
    assert (tmp_path / "run/history.csv").read_text().endswith("a note\n")


def test_train_finished_run_with_corrected_labels_needs_more_budget(train, dataset, tmp_path):
    train(2)
    os.utime(next(dataset.rglob("*.xml")))
    assert "Resuming at step 2" in train(2)
    correct_label(dataset)
    assert "budget.amount above 2" in train(2, status=2)
    assert "earlier scores no longer select" in train(3)
    assert Checkpoint.load(tmp_path / "run").step == 3


def test_train_finished_unscored_run_is_scored_on_request(train, tmp_path):
    train(2, validations=0)
    assert not Checkpoint.load(tmp_path / "run").best_scores
    train(2, validations=1)
    checkpoint = Checkpoint.load(tmp_path / "run")
    assert checkpoint.step == 2 and "score" in checkpoint.best_scores


def test_open_run_format_1_checkpoint_keeps_its_split(tmp_path, monkeypatch):
    archive = ROOT / "test/fixtures/format_1/files.tar.xz"
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)
    stored_splits = json.loads((tmp_path / "split.json").read_text())
    expected = {name: split for split, names in stored_splits.items() for name in names}

    def get_splits(source):
        return {sample.image_path.name: sample.split for sample in source.samples}

    source = load_source(SourceSpec(path=tmp_path / "voc"))
    assert get_splits(source) != expected
    recipe = Checkpoint.load(tmp_path / "run").recipe.model_copy(update={"keep_classes": True})
    for stored_format in (1, 2):
        content = torch.load(tmp_path / "run/checkpoint.pt", weights_only=True)
        assert content["format_version"] == stored_format
        with open_run(tmp_path / "run", recipe, [source], torch.device("cpu")) as run:
            assert get_splits(run.sources[0]) == expected
            assert run.checkpoint.recipe.classes == ["buoy", "pipe"]
            run.checkpoint.save(tmp_path / "run")


def test_train_extended_without_validation_exports_latest_weights(train, tmp_path):
    train(2, validations=1)
    train(2, validations=0)
    assert Checkpoint.load(tmp_path / "run").best_weights
    train(4, validations=0)
    checkpoint, name = Checkpoint.load(tmp_path / "run"), "towers.0.0.0.weight"
    assert torch.equal(checkpoint.get_export_weights()[name], checkpoint.learner["average"][name])
    assert not checkpoint.best_scores


def test_train_sigterm_to_process_group_saves_checkpoint(make_train_arguments, tmp_path):
    arguments = make_train_arguments(tmp_path, 10_000, {"validations": 5_000, "batch": 2})
    command = [sys.executable, "-m", "underwater_detect", *arguments, "--workers", "1"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        next(line for line in process.stderr if line.startswith("Step "))
        os.killpg(process.pid, signal.SIGTERM)
        printed = process.stderr.read()
    assert f"Stopped and saved at step {Checkpoint.load(tmp_path).step}." in printed
    assert process.returncode == 1 and "Traceback" not in printed


def test_train_start_model_removed_resumes_with_stored_teacher(train, tmp_path):
    start_path = shutil.copy(ROOT / "models/reefnet.onnx", tmp_path / "start.onnx")
    train(2, start=start_path, keep_classes="true", validations=0)
    start_path.unlink()
    train(4, start=start_path, keep_classes="true", validations=0)
    checkpoint = Checkpoint.load(tmp_path / "run")
    assert checkpoint.step == 4
    assert checkpoint.history[-1]["teacher logit loss"] > 0
