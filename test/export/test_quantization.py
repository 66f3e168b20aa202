import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from underwater_detect.export.cross_layer_equalization import equalize_channel_ranges
from underwater_detect.export.weight_rounding import round_kernels
from underwater_detect.inference.backends.torch_backend import fold_batch_norms, load_network
from underwater_detect.inference.model_file import open_model
from underwater_detect.networks.base import convert_to_network_input


@pytest.mark.parametrize("groups", [1, 8])
def test_round_kernels_correlated_inputs_gives_lower_error_than_nearest(groups):
    torch.manual_seed(0)
    inputs = functional.interpolate(torch.rand(6, 8, 5, 5), scale_factor=8, mode="bilinear")
    float_layer = nn.Conv2d(8, 8, 3, groups=groups).requires_grad_(False)
    rounded_layer, nearest_layer = copy.deepcopy(float_layer), copy.deepcopy(float_layer)
    scale = float_layer.weight.abs().amax((1, 2, 3), keepdim=True) / 63
    nearest_layer.weight.copy_((float_layer.weight / scale).round() * scale)
    round_kernels(rounded_layer, inputs[:4].split(1), 63)

    levels = rounded_layer.weight / scale
    assert torch.allclose(levels, levels.round(), atol=1e-3)
    assert levels.round().abs().amax((1, 2, 3)).tolist() == [63] * 8
    errors = [
        (layer(inputs[4:]) - float_layer(inputs[4:])).norm()
        for layer in (rounded_layer, nearest_layer)
    ]
    assert errors[0] < 0.7 * errors[1]


def test_round_kernels_zero_weights_and_inputs_stay_finite():
    layer = nn.Conv2d(2, 2, 1).requires_grad_(False)
    layer.weight[0] = 0
    round_kernels(layer, [torch.zeros(1, 2, 4, 4)], 63)
    assert layer.weight.isfinite().all() and not layer.weight[0].any()


def test_equalize_channel_ranges_reefnet_equalizes_maxima_and_keeps_outputs(dive_views):
    network = load_network(open_model("reefnet")).requires_grad_(False)
    fold_batch_norms(network)
    image = convert_to_network_input(torch.from_numpy(dive_views[0].image[None, :192, :256].copy()))
    channel_maxima = []
    chain = network.get_first_stage_convs()
    chain[1].register_forward_pre_hook(
        lambda _, arguments: channel_maxima.append(arguments[0].amax((0, 2, 3)))
    )
    expected = network(image)
    equalize_channel_ranges(network, chain, [image])
    assert torch.allclose(network(image).logits, expected.logits, atol=1e-3)
    assert channel_maxima[0].quantile(0.3) < 0.5 * channel_maxima[0].max()
    assert channel_maxima[-1].quantile(0.3) > 0.99 * channel_maxima[-1].max()
