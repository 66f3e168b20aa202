import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.numpy_helper import to_array
from support import ROOT, make_noise_image
from timm.models.vision_transformer import Block
from torch import nn

from underwater_detect.export.onnx_export import write_float_model
from underwater_detect.inference.backends.openvino_backend import OpenVinoBackend
from underwater_detect.inference.backends.torch_backend import TorchBackend, load_network
from underwater_detect.inference.model_file import open_model
from underwater_detect.networks.base import convert_to_network_input


class HybridNetwork(nn.Module):
    """An attention block between two batch norms, whose default weights are all equal."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 16, 16, bias=False), nn.BatchNorm2d(16))
        self.block = Block(16, num_heads=2)
        self.norm = nn.BatchNorm1d(16)
        self.head = nn.Linear(16, 1)
        nn.init.constant_(self.head.weight[:, 0], 1e5)  # beyond float16's range

    def forward(self, image):
        tokens = self.block(self.stem(convert_to_network_input(image)).flatten(2).transpose(1, 2))
        tokens = self.norm(tokens.transpose(1, 2)).transpose(1, 2)
        return {"boxes": tokens[..., :4], "scores": self.head(tokens) / 1e5}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    network, path = HybridNetwork(), tmp_path_factory.mktemp("export") / "hybrid.onnx"
    write_float_model(network, open_model("reefnet").metadata, path)
    return network, path


@pytest.mark.parametrize("size_wh", [(32, 32), (64, 160), (640, 384)])
def test_export_any_image_size_matches_torch(exported, size_wh):
    network, path = exported
    image = make_noise_image(*size_wh)[None]
    outputs = onnxruntime.InferenceSession(path).run(["boxes", "scores"], {"image": image})
    for output, expected in zip(outputs, network(torch.from_numpy(image)).values(), strict=True):
        np.testing.assert_allclose(output, expected.detach(), atol=5e-3)


def test_export_equal_weights_keeps_each_state_dict_entry(exported):
    network, path = exported
    stored = {tensor.name: to_array(tensor) for tensor in onnx.load(path).graph.initializer}
    for name, expected in network.state_dict().items():
        if expected.ndim:
            np.testing.assert_allclose(stored[name], expected, atol=1e-3)
    assert stored["stem.0.weight"].dtype == stored["block.mlp.fc1.weight"].dtype == np.float16


def test_export_written_file_contains_no_local_path(exported):
    content = exported[1].read_bytes()
    assert str(ROOT).encode() not in content
    assert sys.prefix.encode() not in content


def test_export_weight_bits_8_writes_format_2_with_similar_outputs(run_cli, dive_views, tmp_path):
    run_cli("export", "reefnet", "-o", tmp_path / "model.onnx", "--weight-bits", 8)
    model, source_model = open_model(str(tmp_path / "model.onnx")), open_model("reefnet")
    assert (model.metadata.format_version, model.metadata.precision) == (2, "float")
    assert model.path.stat().st_size < 0.85 * source_model.path.stat().st_size

    image = dive_views[0].image[:352]
    openvino_outputs = OpenVinoBackend(model, 1).run(image)
    torch_outputs = TorchBackend(load_network(model), "cpu").run(image)
    source_outputs = TorchBackend(load_network(source_model), "cpu").run(image)
    is_detection = source_outputs["scores"].max(1) > 0.25
    assert is_detection.any()
    for outputs in (openvino_outputs, source_outputs):
        np.testing.assert_allclose(outputs["scores"], torch_outputs["scores"], atol=0.05)
        np.testing.assert_allclose(
            outputs["boxes"][is_detection], torch_outputs["boxes"][is_detection], atol=2
        )
        assert np.mean((outputs["mask"] > 0) == (torch_outputs["mask"] > 0)) > 0.995
