"""The optimizer, the training step and data echoing."""

from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect.core.errors import StoppedError
from underwater_detect.networks.base import convert_to_network_input
from underwater_detect.networks.factory import build_network
from underwater_detect.training import training_state
from underwater_detect.training.data.loader import ECHO_DELAY, echo_batches
from underwater_detect.training.losses.detection_loss import Targets
from underwater_detect.training.muon import BatchedMuon
from underwater_detect.training.recipe import load_recipe
from underwater_detect.training.training_state import TrainingState


def make_targets():
    """Return one box of class 0 for each of two 64×64 images."""
    return Targets(
        xyxy=torch.tensor([[[8.0, 8, 40, 40]]] * 2),
        class_ids=torch.zeros(2, 1, dtype=torch.long),
        crowd=torch.zeros(2, 1, dtype=torch.bool),
        known=torch.ones(2, 1, dtype=torch.bool),
        mask=torch.zeros(2, 64, 64, dtype=torch.uint8),
    )


def test_batched_muon_same_gradients_matches_torch_muon():
    torch.manual_seed(0)
    shapes = [(32, 96), (32, 96), (64, 32), (48, 48)]
    actual_parameters = [torch.zeros(shape) for shape in shapes]
    expected_parameters = [torch.zeros(shape) for shape in shapes]
    options = {"lr": 0.01, "weight_decay": 0.5}
    optimizers = (
        BatchedMuon([{"params": actual_parameters, **options}], torch.float32),
        torch.optim.Muon(expected_parameters, adjust_lr_fn="match_rms_adamw", **options),
    )
    for _ in range(3):
        for actual, expected in zip(actual_parameters, expected_parameters, strict=True):
            actual.grad = expected.grad = torch.randn_like(actual)
        for optimizer in optimizers:
            optimizer.step()
    for actual, expected in zip(actual_parameters, expected_parameters, strict=True):
        assert (actual - expected).norm() < 0.03 * expected.norm()  # torch rounds to bfloat16


@given(use_count=st.integers(1, 4))
def test_echo_batches_any_use_count_repeats_each_batch(use_count):
    batch_count = 5 * ECHO_DELAY
    counts = Counter(echo_batches(range(batch_count), use_count))
    complete_count = batch_count - (use_count - 1) * ECHO_DELAY
    assert [counts[index] for index in range(complete_count)] == [use_count] * complete_count


def test_training_step_non_finite_activations_leave_state_unchanged(monkeypatch):
    monkeypatch.setattr(training_state, "MAX_CONSECUTIVE_SKIPPED_STEPS", 2)
    overrides = {"classes": ["fish"], "box_loss": "wiou-v3", "optimiser.freeze_stem": False}
    recipe = load_recipe("reefnet", overrides)
    state = TrainingState(build_network(recipe.network, 1), recipe, torch.device("cpu"))
    batch = state.prepare_batch(torch.full((2, 64, 64, 3), torch.inf), make_targets())
    expected = {name: value.clone() for name, value in state.network.state_dict().items()}
    state.train_step(batch, progress=0.5, total_steps=10)
    for component in ("network", "average"):
        for name, value in state.state_dict()[component].items():
            assert not value.is_floating_point() or torch.equal(value, expected[name]), name
    assert state.loss.box.mean_loss.isfinite()
    with pytest.raises(StoppedError, match="diverged"):
        state.train_step(batch, progress=0.5, total_steps=10)


def test_training_step_reefnet_large_has_reefnet_anchors_and_updates_weights():
    torch.manual_seed(0)
    overrides = {"network.family": "reefnet-large", "optimiser.freeze_stem": False}
    recipe = load_recipe("reefnet", overrides | {"classes": ["fish"]})
    network = build_network(recipe.network, 1)
    reefnet = build_network(load_recipe("reefnet", {}).network, 1)
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    with torch.no_grad():
        actual, expected = (model(convert_to_network_input(images)) for model in (network, reefnet))
    assert torch.equal(actual.anchors_xy, expected.anchors_xy)
    assert torch.equal(actual.strides, expected.strides)
    assert actual.logits.shape == expected.logits.shape
    assert actual.mask_logits.shape == expected.mask_logits.shape == (2, 16, 24)

    state = TrainingState(network, recipe, torch.device("cpu"))
    weights = [network.vit.blocks[0].attn.qkv.weight, network.detail8[0].conv1.weight]
    initial_weights = [weight.detach().clone() for weight in weights]
    batch = state.prepare_batch(images[:, :, :64], make_targets())
    losses = state.train_step(batch, progress=0.5, total_steps=10)
    assert losses.keys() == {"box", "class", "mask"} and min(losses.values()) > 0
    # DistributedDataParallel requires a gradient for every parameter.
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert not any(map(torch.equal, weights, initial_weights))
