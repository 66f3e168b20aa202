"""Channel pruning with least-squares reconstruction, after He et al. (arXiv 1707.06168).

A removed channel is estimated as an affine function of the kept ones, and that function is folded
into the convolution that consumed it. Deviation: channels are chosen greedily, not by LASSO.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from underwater_detect.networks.base import Network
from underwater_detect.networks.forward_hooks import run_with_input_hooks
from underwater_detect.networks.hidden_layers import HiddenLayer

RIDGE_FRACTION = 1e-6  # of the mean variance: a channel can be constant, or a copy of another


@torch.no_grad()
def prune_network(
    network: Network, channel_counts: Sequence[int], inputs: Iterable[Tensor]
) -> None:
    """Reduce each hidden layer to its count, in place, with the least error on `inputs`."""
    layers = network.eval().get_hidden_layers()
    moments: dict[nn.Conv2d, Tensor] = {}

    def accumulate_moments(consumer: nn.Conv2d, arguments: tuple[Tensor]) -> None:
        pixels = arguments[0].movedim(1, -1).flatten(0, 2).double()  # float32 errs above the ridge
        pixels = nn.functional.pad(pixels, (0, 1), value=1)
        moments[consumer] = pixels.T @ pixels + moments.get(consumer, 0)

    run_with_input_hooks(network, [layer.consumer for layer in layers], inputs, accumulate_moments)
    for layer, count in zip(layers, channel_counts, strict=True):
        if count < layer.consumer.in_channels:
            sums = moments[layer.consumer]
            products, mean = sums[:-1, :-1] / sums[-1, -1], sums[-1, :-1] / sums[-1, -1]
            _prune_layer(layer, count, mean, products - mean.outer(mean))


def _prune_layer(layer: HiddenLayer, count: int, mean: Tensor, covariance: Tensor) -> None:
    norm, kernel = layer.consumer_norm, layer.consumer.weight.double()
    ridge = RIDGE_FRACTION * covariance.diagonal().mean() + 1e-20
    covariance = covariance + ridge * torch.eye(len(mean))
    gains = norm.weight / (norm.get_buffer("running_var") + norm.eps).sqrt()
    scaled_kernel = (kernel * gains[:, None, None, None]).movedim(1, -1).flatten(0, 2)
    kept = _choose_channels(covariance, scaled_kernel, count)

    coefficients = torch.linalg.solve(covariance[kept][:, kept], covariance[kept])  # kept × all
    offsets = mean - mean[kept] @ coefficients
    layer.select_channels(kept)
    layer.consumer.weight.copy_(torch.einsum("oihw,ki->okhw", kernel, coefficients))
    norm.get_buffer("running_mean").sub_(kernel.sum((2, 3)) @ offsets)


def _choose_channels(covariance: Tensor, kernel: Tensor, count: int) -> Tensor:
    """Return the sorted indices of `count` channels that explain most of the outputs' variance.

    `kernel` has one row per output and tap, and one column per channel.
    """
    residual, projected = covariance.clone(), kernel @ covariance
    kept: list[int] = []
    for _ in range(count):
        explained = projected.square().sum(0) / residual.diagonal()
        explained[kept] = -1
        index = int(explained.argmax())
        kept.append(index)
        regression = residual[index] / residual[index, index]
        projected -= projected[:, index].outer(regression)
        residual -= residual[:, index].outer(regression)
    return torch.tensor(sorted(kept))
