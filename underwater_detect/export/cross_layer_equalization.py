"""Cross-layer equalization (Nagel et al., arXiv 1906.04721) of activation ranges.

The channels of an activation share one int8 scale. ReLU commutes with a positive gain, so one
convolution can amplify a low-range channel and the next can divide the gain out.
"""

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from underwater_detect.networks.forward_hooks import run_with_input_hooks

MAX_GAIN = 20


@torch.no_grad()
def equalize_channel_ranges(
    module: nn.Module, chain: Sequence[nn.Conv2d], inputs: Iterable[Tensor]
) -> None:
    """Rescale `chain` in place. Each of its layers must feed only the next, through a ReLU."""
    channel_maxima: dict[nn.Conv2d, Tensor] = {}

    def accumulate_maxima(layer: nn.Conv2d, arguments: tuple[Tensor]) -> None:
        channel_maxima[layer] = arguments[0].amax((0, 2, 3)) + channel_maxima.get(layer, 1e-6)

    run_with_input_hooks(module, chain[1:], inputs, accumulate_maxima)
    for first, second in itertools.pairwise(chain):
        assert first.bias is not None
        gains = (channel_maxima[second].max() / channel_maxima[second]).clamp(max=MAX_GAIN)
        first.weight.mul_(gains[:, None, None, None])
        first.bias.mul_(gains)
        second.weight.div_(gains[:, None, None])
