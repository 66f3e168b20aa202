"""The hidden channels of a network: those that can be removed without changing any other."""

from typing import NamedTuple

from torch import Tensor, nn


class HiddenLayer(NamedTuple):
    """Channels that one dense convolution consumes, and nothing else."""

    producers: nn.Module  # a dense convolution, then only per-channel layers
    consumer: nn.Conv2d
    consumer_norm: nn.BatchNorm2d

    def select_channels(self, indices: Tensor) -> None:
        """Remove, in place, every channel that is not in `indices`."""
        count = len(indices)
        for layer in self.producers.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight, layer.out_channels = nn.Parameter(layer.weight[indices]), count
                if layer.groups > 1:
                    layer.in_channels = layer.groups = count
            elif isinstance(layer, nn.BatchNorm2d):
                layer.weight = nn.Parameter(layer.weight[indices])
                layer.bias, layer.num_features = nn.Parameter(layer.bias[indices]), count
                for name in ("running_mean", "running_var"):
                    setattr(layer, name, layer.get_buffer(name)[indices])
        self.consumer.weight = nn.Parameter(self.consumer.weight[:, indices].contiguous())
        self.consumer.in_channels = count


def build_hidden_layer(producers: list[nn.Module], consumer_block: nn.Module) -> HiddenLayer:
    """`consumer_block` starts with a convolution and its batch norm."""
    consumer, norm, *_ = consumer_block.children()
    assert isinstance(consumer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
    return HiddenLayer(nn.ModuleList(producers), consumer, norm)
