"""A network with its input normalization and output decoding, as it is exported and run."""

import torch
from torch import Tensor, nn

from underwater_detect.networks.base import Network, convert_to_network_input


class InferenceWrapper(nn.Module):
    def __init__(self, network: Network, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        """Map B×H×W×3 BGR values from 0 to 255 to float32 `boxes` (B×A×4, xyxy in pixels),
        `scores` (B×A×C) and, if the network has one, `mask` (B×H/4×W/4 logits)."""
        predictions = self.network(convert_to_network_input(image, self.dtype))
        outputs = {"boxes": predictions.xyxy, "scores": predictions.logits.sigmoid()}
        if predictions.mask_logits is not None:
            outputs["mask"] = predictions.mask_logits
        return outputs
