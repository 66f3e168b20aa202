"""Class-activation maps, by LayerCAM (Jiang et al., IEEE TIP 30, 2021) on the feature pyramid."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from underwater_detect.core.errors import InputError
from underwater_detect.core.images import convert_to_bgr, pad_to_stride, resize_long_side
from underwater_detect.core.types import Image, get_size_wh
from underwater_detect.datasets.class_names import find_class_index
from underwater_detect.enhance import enhance
from underwater_detect.inference.backends.torch_backend import load_network
from underwater_detect.inference.model_file import open_model
from underwater_detect.networks.base import convert_to_network_input
from underwater_detect.processing.visualization import draw_label

PANEL_SIZE_PX = 640
SATURATION_SCORE = 0.5  # a heat map is scaled down in proportion if the best score is lower


class LayerCam:
    def __init__(self, model_name: str, class_name: str | None) -> None:
        model = open_model(model_name)
        self.metadata, self._network = model.metadata, load_network(model)
        self._class_id = find_class_index(class_name, self.metadata.classes) if class_name else None
        if class_name and self._class_id is None:
            raise InputError(
                f"{model_name} has no class '{class_name}', only {self.metadata.classes}."
            )
        self._features: list[Tensor] = []
        for layer in self._network.get_pyramid_layers():
            layer.register_forward_hook(lambda _, __, output: self._features.append(output))

    def compute_heat_map(self, image: Image) -> NDArray[np.float32]:
        """Return an h×w float32 map from 0 to 1, at the size of the network's unpadded input."""
        resized_image = enhance(
            convert_to_bgr(resize_long_side(image, self.metadata.input_size)),
            self.metadata.enhance,
        )
        padded = pad_to_stride(resized_image)
        self._features.clear()
        network_input = convert_to_network_input(torch.from_numpy(padded[None]))
        scores = self._network(network_input).logits[0].sigmoid()
        scores = scores.amax(1) if self._class_id is None else scores[:, self._class_id]
        gradients = torch.autograd.grad(scores.square().sum(), self._features)
        heat_map = np.zeros(padded.shape[:2], np.float32)
        for features, gradient in zip(self._features, gradients, strict=True):
            activation = (features * gradient.relu()).sum(1)[0].relu().detach().numpy()
            heat_map += cv2.resize(
                activation, get_size_wh(padded), interpolation=cv2.INTER_CUBIC
            ).clip(0)
        heat_map = np.sqrt(heat_map[: resized_image.shape[0], : resized_image.shape[1]])
        peak = max(float(heat_map.max()), 1e-12)
        scaled: NDArray[np.float32] = (
            heat_map / peak * min(scores.max().item() / SATURATION_SCORE, 1)
        )
        return scaled


def render_heat_map_panels(image: Image, layer_cams: Sequence[LayerCam]) -> Image:
    """Return one row of BGR panels: `image`, then each model's heat map blended over it."""
    resized_image = convert_to_bgr(resize_long_side(image, PANEL_SIZE_PX))
    panels = [resized_image]
    for layer_cam in layer_cams:
        heat_map = cv2.convertScaleAbs(
            cv2.resize(layer_cam.compute_heat_map(image), get_size_wh(resized_image)), alpha=255
        )
        panels.append(
            cv2.addWeighted(
                resized_image, 0.5, cv2.applyColorMap(heat_map, cv2.COLORMAP_TURBO), 0.5, 0
            )
        )
        draw_label(panels[-1], layer_cam.metadata.name, (0, 0), (255, 255, 255))
    return cv2.hconcat(panels)
