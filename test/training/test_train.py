"""The `train`, `export` and `explain` commands in one process."""

import json
import pickle
import subprocess
import sys
import time

import cv2
import pytest
import torch
from support import read_detection_records

from underwater_detect.inference.model_file import open_model
from underwater_detect.training.checkpoint import Checkpoint
from underwater_detect.training.heat_maps import LayerCam
from underwater_detect.training.initial_weights import build_initial_network
from underwater_detect.training.training_state import TrainingState


def test_train_voc_dataset_exports_model_that_detects_its_objects(
    run_cli, make_train_arguments, voc_directory, tmp_path
):
    run_directory, model_path, step_count = tmp_path / "run", tmp_path / "model.onnx", 120
    overrides = {"moving": "[buoy]", "optimiser.lr": 0.006}
    printed = run_cli(*make_train_arguments(run_directory, step_count, overrides))
    assert "buoy" in printed and "Starting from reefnet: transferred" in printed
    assert (run_directory / "curves.png").exists()
    assert "mAP50" in (run_directory / "history.csv").read_text()

    assert "int8" in run_cli("export", run_directory, "-o", model_path, "--int8", voc_directory)
    run_cli("export", run_directory, "-o", model_path, status=2)
    metadata = open_model(str(model_path)).metadata
    assert (metadata.classes, metadata.moving) == (["buoy", "pipe"], ["buoy"])
    shipped = open_model("reefnet").metadata.training
    assert metadata.training["steps"] == step_count
    assert metadata.training["earlier_steps"] == shipped["steps"] + shipped.get("earlier_steps", 0)

    model_option = "--model", model_path
    run_cli("evaluate", voc_directory, *model_option, "--split", "test", "-o", tmp_path / "scores")
    assert json.loads((tmp_path / "scores/scores.json").read_text())["mAP50"] > 0.8
    run_cli("run", voc_directory / "JPEGImages/0.jpg", "-o", tmp_path / "output", *model_option)
    detections = read_detection_records(tmp_path / "output")[0]["detections"]
    assert {detection["class"] for detection in detections} == {"buoy", "pipe"}


def test_train_killed_run_resumes_to_same_weights(run_cli, make_train_arguments, tmp_path):
    resumed_directory, reference_directory = tmp_path / "resumed", tmp_path / "reference"
    overrides = {"validations": 3, "box_loss": "wiou-v3", "augment.finish": 0.5}
    arguments = make_train_arguments(resumed_directory, 15, overrides)
    process = subprocess.Popen([sys.executable, "-m", "underwater_detect", *arguments])
    while process.poll() is None and not (resumed_directory / "checkpoint.pt").exists():
        time.sleep(0.01)
    process.kill()
    process.wait()
    assert "Resuming at step 5" in run_cli(*arguments)
    run_cli(*make_train_arguments(reference_directory, 15, overrides), "--workers", 2)
    actual = Checkpoint.load(resumed_directory).learner
    expected = Checkpoint.load(reference_directory).learner
    for component in ("network", "average", "loss"):
        for name, value in actual[component].items():
            assert torch.allclose(value, expected[component][name], atol=1e-5), name
    message = run_cli(*make_train_arguments(resumed_directory, 15), status=2)
    assert "differs in: box_loss" in message


def test_train_resumed_blend_interpolates_initial_and_final_weights(
    run_cli, make_train_arguments, tmp_path
):
    overrides = {"blend": 0.25, "keep_classes": "true"}
    assert "Set blend=0" in run_cli(*make_train_arguments(tmp_path, 2, overrides), status=2)
    renames = ["--rename", "buoy=echinus", "--rename", "pipe=diver"]
    for step_count in (2, 4):
        run_cli(*make_train_arguments(tmp_path, step_count, overrides), *renames)
    checkpoint, name = Checkpoint.load(tmp_path), "towers.0.0.0.weight"
    network = build_initial_network(checkpoint.recipe).network
    initial, final = network.state_dict()[name].clone(), checkpoint.learner["average"][name]
    assert not torch.allclose(initial, final, atol=1e-4)
    checkpoint.best_weights = {}
    state = TrainingState(network, checkpoint.recipe, torch.device("cpu"))
    state.load_state_dict(checkpoint.learner)
    for weights in (checkpoint.get_export_weights(), state.get_export_network().state_dict()):
        assert torch.allclose(weights[name], 0.25 * initial + 0.75 * final, atol=1e-6)


class FileCreatingPickle:
    """Creates `path` if it is unpickled without restrictions."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("name", ["yolov8n.pt", "checkpoint.pt"])
def test_export_pickle_with_code_is_rejected_unexecuted(run_cli, tmp_path, name):
    marker_path = tmp_path / "executed"
    torch.save({"model": FileCreatingPickle(marker_path)}, tmp_path / name, pickle_module=pickle)
    run_cli("export", tmp_path / name, "-o", tmp_path / "m.onnx", "--moving", "none", status=2)
    assert not marker_path.exists()


def test_layer_cam_fish_class_activates_on_fish(dive_views):
    heat_map = LayerCam("reefnet", "fish").compute_heat_map(dive_views[0].image)
    is_fish = dive_views[0].mask > 0
    assert heat_map[is_fish].mean() > 3 * heat_map[~is_fish].mean()


def test_explain_two_models_writes_three_panels(run_cli, dive_views, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), dive_views[0].image)
    models = "--model", "reefnet", "--model", "pconv-yolov8"
    run_cli("explain", tmp_path / "a.png", "-o", tmp_path, *models)
    assert cv2.imread(str(tmp_path / "a-heat.png")).shape == (360, 3 * 640, 3)


def test_train_freeze_batch_norms_fixes_statistics_in_final_fraction(
    run_cli, make_train_arguments, tmp_path
):
    name, means = "towers.0.0.1.running_mean", []
    for step_count, fraction in ((1, 0), (2, 0.5), (2, 0)):
        run_directory = tmp_path / f"{step_count}-{fraction}"
        overrides = {"optimiser.freeze_batch_norms": fraction, "validations": 0}
        run_cli(*make_train_arguments(run_directory, step_count, overrides | {"augment.finish": 0}))
        means.append(Checkpoint.load(run_directory).learner["network"][name])
    after_one_step, frozen, unfrozen = means
    assert torch.allclose(frozen, after_one_step) and not torch.allclose(unfrozen, after_one_step)
