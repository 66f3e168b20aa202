"""Users' own ultralytics files. These have random weights, so the outputs are compared raw."""

import numpy as np
import pytest
import torch
from support import TINY_RECIPE_OVERRIDES, make_noise_image, make_set_arguments, write_voc
from ultralytics import YOLO

from underwater_detect import Pipeline, Settings
from underwater_detect.inference.backends.openvino_backend import OpenVinoBackend
from underwater_detect.inference.model_file import open_model
from underwater_detect.networks.base import convert_to_network_input


def save_random_model(directory, name):
    torch.manual_seed(0)
    model = YOLO(f"{name}.yaml")
    for _ in range(40):  # initializes the batch norm statistics
        model.model.train()(torch.rand(2, 3, 64, 64))
    model.save(directory / f"{name}.pt")
    return directory / f"{name}.pt"


@pytest.mark.parametrize("name", ["yolov8n", "yolo11n-seg", "yolo26n", "yolo26n-seg"])
def test_export_ultralytics_model_matches_its_outputs(run_cli, tmp_path, name):
    weights_path, model_path = save_random_model(tmp_path, name), tmp_path / "m.onnx"
    image = make_noise_image(160, 96)
    assert "--moving" in run_cli("export", weights_path, "-o", model_path, status=2)
    options = ["--moving", ",".join(map(str, range(80)))]
    if name == "yolov8n":
        options += ["--int8", write_voc(tmp_path / "v", 3) / "JPEGImages"]
    run_cli("export", weights_path, "-o", model_path, *options)
    reference = YOLO(weights_path).model.float().eval()
    reference.end2end = False
    expected = reference(convert_to_network_input(torch.from_numpy(image[None])))[0]
    expected = (expected[0] if isinstance(expected, tuple) else expected)[0].T.detach().numpy()
    outputs = OpenVinoBackend(open_model(str(model_path)), 1).run(image)
    assert np.allclose(
        outputs["boxes"][:, 2:] - outputs["boxes"][:, :2], expected[:, 2:4], rtol=0.01, atol=0.1
    )
    assert np.allclose(outputs["scores"], expected[:, 4:84], rtol=0.02, atol=1e-6)
    assert ("prototypes" in outputs) == name.endswith("-seg")
    result = Pipeline(Settings(model=model_path, confidence=0)).process(image)
    assert len(result.detections) and result.mask.any()


def test_train_pconv_recipe_transfers_yolov8n_weights(run_cli, tmp_path):
    options = make_set_arguments(TINY_RECIPE_OVERRIDES | {"budget.amount": 2})
    arguments = (
        "train",
        write_voc(tmp_path / "v"),
        "-o",
        tmp_path / "run",
        "--recipe",
        "pconv-yolov8",
        *options,
    )
    assert "There is no file yolov8n.pt" in run_cli(*arguments, "--rename", "*=fish", status=2)
    printed = run_cli(
        *arguments, "--rename", "*=fish", "--set", f"start={save_random_model(tmp_path, 'yolov8n')}"
    )
    assert 75 < int(printed.split("parameters (")[1].split("%")[0]) < 100
