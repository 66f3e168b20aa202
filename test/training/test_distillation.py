"""Training under a teacher, and keeping the start model's classes."""

import numpy as np
import pytest
import torch
from support import TINY_RECIPE_OVERRIDES, make_set_arguments, write_voc

from underwater_detect.core.images import read_image
from underwater_detect.core.settings import Settings
from underwater_detect.datasets.source import SourceSpec, load_source
from underwater_detect.inference.backends.torch_backend import TorchBackend
from underwater_detect.inference.detector import Detector
from underwater_detect.inference.model_file import open_model
from underwater_detect.networks.base import convert_to_network_input
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.training.checkpoint import Checkpoint
from underwater_detect.training.data.class_selection import resolve_classes
from underwater_detect.training.initial_weights import load_trained_network
from underwater_detect.training.losses.distillation import Teacher
from underwater_detect.training.recipe import load_recipe

SHIPPED = ["holothurian", "echinus", "scallop", "starfish", "fish", "jellyfish", "diver", "robot"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_voc(tmp_path_factory.mktemp("voc"))


@pytest.mark.parametrize(
    ("overrides", "rename", "expected_classes", "expected_moving"),
    [
        ({}, {}, [*SHIPPED, "buoy", "pipe"], SHIPPED[4:]),
        ({"moving": ["buoy"]}, {}, [*SHIPPED, "buoy", "pipe"], [*SHIPPED[4:], "buoy"]),
        ({}, {"buoy": "turtle", "pipe": "urchin"}, [*SHIPPED, "turtle"], [*SHIPPED[4:], "turtle"]),
        ({"classes": ["buoy", "fish"]}, {}, ["buoy", "fish"], ["fish"]),
        ({"classes": ["buoy", "fish"], "moving": ["buoy"]}, {}, ["buoy", "fish"], ["buoy"]),
    ],
)
def test_resolve_classes_start_model_keeps_its_classes(
    dataset, overrides, rename, expected_classes, expected_moving
):
    source = load_source(SourceSpec(path=dataset, rename=rename))
    start = open_model("reefnet").metadata
    recipe = resolve_classes(load_recipe("reefnet", overrides), [source], start)
    assert (recipe.classes, recipe.moving) == (expected_classes, expected_moving)


def test_teacher_losses_agreeing_student_has_no_gradient(dive_views):
    network, _ = load_trained_network("reefnet")
    images = torch.from_numpy(dive_views[0].image[None, :352])
    class_ids = {index: 7 - index for index in range(8)}
    teacher = Teacher(network, class_ids, torch.device("cpu"), compiled=False)
    predictions = network(convert_to_network_input(images))

    def compute_gradient(logits):
        losses = teacher.compute_losses(
            predictions._replace(logits=logits), teacher.predict(images), None
        )
        assert losses["teacher box"] < 1e-3
        return torch.autograd.grad(losses["teacher class"], logits)[0].abs().max()

    assert compute_gradient(predictions.logits.flip(2)) < 1e-5
    assert compute_gradient(predictions.logits) > 1e-3


def test_train_teacher_adds_losses_and_credits(run_cli, dataset, tmp_path):
    values = TINY_RECIPE_OVERRIDES | {
        "budget.amount": 3,
        "start": "scratch",
        "teacher": "agw-yolov8",
    }
    command = [
        "train",
        dataset,
        *make_set_arguments(values | {"echo.batches": 2, "echo.images": 3}),
    ]
    assert "none of ['buoy', 'pipe']" in run_cli(*command, "-o", tmp_path / "a", status=2)
    run_cli(*command, "-o", tmp_path / "b", "--rename", "buoy=urchin")
    checkpoint = Checkpoint.load(tmp_path / "b")
    assert checkpoint.history[-1]["teacher class loss"] > 0
    assert set(open_model("agw-yolov8").metadata.credits) <= set(
        checkpoint.build_metadata().credits
    )


def test_train_new_classes_keeps_shipped_detections_and_mask(
    run_cli, dataset, dive_views, tmp_path
):
    values = TINY_RECIPE_OVERRIDES | {"budget.amount": 220, "optimiser.lr": 0.006}
    run_cli("train", dataset, "-o", tmp_path, "--threads", 1, *make_set_arguments(values))
    network, card = load_trained_network(str(tmp_path))
    backend = TorchBackend(network, "cpu")
    new_image = read_image(dataset / "JPEGImages/0.jpg")
    found = Pipeline(detector=Detector(card, backend)).process(new_image).detections
    assert {"buoy", "pipe"} <= set(found.class_names)

    full_size_card = card.model_copy(update={"input_size": 640})
    # The new classes resemble the simulated fish, which lowers their scores (docs/models.md).
    pipeline = Pipeline(Settings(confidence=0.1), Detector(full_size_card, backend))
    actual = pipeline.process(dive_views[0].image)
    expected = Pipeline().process(dive_views[0].image)
    assert "fish" in actual.detections.class_names
    intersection = np.count_nonzero(actual.mask & expected.mask)
    assert intersection > 0.7 * np.count_nonzero(actual.mask | expected.mask)
