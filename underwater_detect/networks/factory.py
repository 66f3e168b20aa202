"""Building a network from its `Architecture`."""

from underwater_detect.networks.architecture import Architecture
from underwater_detect.networks.base import Network


def build_network(
    architecture: Architecture, class_count: int, pretrained: bool = False
) -> Network:
    """Build a network with random weights or, with `pretrained`, a downloaded backbone.

    Each family's library is slow to import, so only one is imported.
    """
    if architecture.family == "reefnet":
        from underwater_detect.networks.reefnet import ReefNet

        return ReefNet(class_count, pretrained, architecture.hidden_channels)
    if architecture.family == "reefnet-large":
        from underwater_detect.networks.reefnet_large import ReefNetLarge

        return ReefNetLarge(class_count, pretrained)
    from underwater_detect.networks.yolo import Yolo

    return Yolo(class_count, architecture)
