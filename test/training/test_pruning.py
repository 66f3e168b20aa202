"""Pruning reefnet's hidden channels, and training from and to a pruned model."""

import copy

import pytest
import torch

from underwater_detect.core.errors import InputError
from underwater_detect.inference.model_file import open_model
from underwater_detect.networks.architecture import FULL_HIDDEN_CHANNELS
from underwater_detect.networks.base import convert_to_network_input
from underwater_detect.networks.reefnet import ReefNet
from underwater_detect.training.checkpoint import Checkpoint
from underwater_detect.training.initial_weights import load_trained_network
from underwater_detect.training.pruning import prune_network
from underwater_detect.training.recipe import load_recipe


def get_hidden_channels(network):
    return tuple(layer.consumer.in_channels for layer in network.get_hidden_layers())


def test_reefnet_unpruned_has_full_hidden_channels():
    assert get_hidden_channels(ReefNet(1)) == FULL_HIDDEN_CHANNELS


@pytest.mark.parametrize("layer_index", [0, 3, 4, 9, 15, 16])
@torch.no_grad()
def test_prune_network_duplicated_channels_keep_outputs(dive_views, layer_index):
    network, _ = load_trained_network("reefnet")
    images = [convert_to_network_input(torch.from_numpy(dive_views[0].image[None, :352]))]
    expected, counts = network(images[0]), get_hidden_channels(network)

    doubled = copy.deepcopy(network)
    layer, count = doubled.get_hidden_layers()[layer_index], counts[layer_index]
    permutation = torch.randperm(2 * count, generator=torch.Generator().manual_seed(layer_index))
    layer.select_channels(permutation % count)
    layer.consumer.weight /= 2
    prune_network(doubled, counts, images)

    assert get_hidden_channels(doubled) == counts
    assert torch.allclose(doubled(images[0]).logits, expected.logits, atol=0.1)


@pytest.mark.parametrize(
    "overrides",
    [
        {"network.hidden_channels": [16, 16]},
        {"network.hidden_channels": [0] * 19},
        {"network.hidden_channels": [64] * 19},
        {"network.hidden_channels": [16] * 19, "network.family": "yolov8n"},
    ],
)
def test_load_recipe_invalid_hidden_channels_are_rejected(overrides):
    with pytest.raises(InputError, match="hidden_channels"):
        load_recipe("reefnet", overrides)


def test_train_pruned_start_model_teaches_its_features(run_cli, make_train_arguments, tmp_path):
    overrides = {
        "network.hidden_channels": [24] * 19,
        "keep_classes": "true",
        "classes": "[echinus, diver]",
        "validations": 0,
    }
    renames = ["--rename", "buoy=echinus", "--rename", "pipe=diver"]
    run_cli(*make_train_arguments(tmp_path, 30, overrides), *renames)
    losses = [row["teacher feature loss"] for row in Checkpoint.load(tmp_path).history]
    assert 0 < sum(losses[-5:]) < 0.9 * sum(losses[:5])


def test_train_pruned_model_resumes_exports_and_fine_tunes(run_cli, make_train_arguments, tmp_path):
    counts, model_path = (12,) * 19, tmp_path / "pruned.onnx"
    overrides = {"network.hidden_channels": list(counts), "keep_classes": "true", "validations": 0}
    for step_count in (1, 2):
        run_cli(*make_train_arguments(tmp_path / "pruned", step_count, overrides))
    run_cli("export", tmp_path / "pruned", "-o", model_path)
    metadata = open_model(str(model_path)).metadata
    assert (metadata.network.hidden_channels, metadata.format_version) == (counts, 2)

    overrides = {"start": model_path, "keep_classes": "true", "validations": 0}
    for step_count in (1, 2):
        printed = run_cli(*make_train_arguments(tmp_path / "tuned", step_count, overrides))
        assert "(100%)" in printed or "Resuming at step 1" in printed
    assert Checkpoint.load(tmp_path / "tuned").recipe.classes == metadata.classes
    assert get_hidden_channels(load_trained_network(str(tmp_path / "tuned"))[0]) == counts

    overrides["network.hidden_channels"] = [16] * 19
    message = run_cli(*make_train_arguments(tmp_path / "wider", 1, overrides), status=2)
    assert "hidden_channels exceeds" in message
