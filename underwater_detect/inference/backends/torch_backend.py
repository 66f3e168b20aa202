"""The GPU runtime: our networks in torch, channels-last. It runs on a CPU too."""

import copy
import itertools

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx.numpy_helper import to_array
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights

from underwater_detect.core.errors import InputError
from underwater_detect.core.types import Image
from underwater_detect.inference.backends.cuda_graphs import GraphRunner, configure_kernels
from underwater_detect.inference.backends.protocols import FrameProcessor
from underwater_detect.inference.backends.torch_frame_processor import TorchFrameProcessor
from underwater_detect.inference.model_file import SCALE_SUFFIX, ModelFile
from underwater_detect.networks.base import Network
from underwater_detect.networks.factory import build_network
from underwater_detect.networks.inference_wrapper import InferenceWrapper


def load_network(model: ModelFile) -> Network:
    """Rebuild one of our networks from the weights in its ONNX file."""
    if model.metadata.network is None or model.metadata.precision != "float":
        raise InputError(
            f"torch can load only the float file of a network that `train` made, not {model.path}. "
            "Use that file, or set runtime to openvino or onnxruntime."
        )
    network = build_network(model.metadata.network, len(model.metadata.classes))
    graph = onnx.load(model.path, load_external_data=False).graph
    initializers = {tensor.name: tensor for tensor in graph.initializer}

    def read_weights(name: str) -> torch.Tensor:
        weights = torch.tensor(to_array(initializers[name]))
        scales = initializers.get(name + SCALE_SUFFIX)
        return weights if scales is None else weights * torch.tensor(to_array(scales))

    network.load_state_dict(
        {
            name: read_weights(f"network.{name}") if initial.ndim else initial
            for name, initial in network.state_dict().items()  # scalar counters are not stored
        }
    )
    return network.eval()


def fold_batch_norms(network: nn.Module) -> None:
    """Fold in place each batch norm that directly follows a convolution in the same module."""
    for parent in list(network.modules()):
        for (_, conv), (name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                assert norm.running_mean is not None and norm.running_var is not None
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight,
                    conv.bias,
                    norm.running_mean,
                    norm.running_var,
                    norm.eps,
                    norm.weight,
                    norm.bias,
                )
                setattr(parent, name, getattr(norm, "act", nn.Identity()))  # timm's hold a ReLU


class TorchBackend:
    """Runs a copy of `network`, with its batch norms folded."""

    def __init__(
        self,
        network: Network,
        device: str,
        *,
        allow_fp16: bool = True,
        processes_frames: bool | None = None,
    ) -> None:
        """`allow_fp16` applies on CUDA. `processes_frames` moves preprocessing and postprocessing
        from OpenCV to torch; by default it is true on CUDA."""
        self._device = torch.device(device)
        is_cuda = self._device.type == "cuda"
        dtype = torch.float16 if is_cuda and allow_fp16 else torch.float32
        network = copy.deepcopy(network).eval()
        fold_batch_norms(network)
        self._network = InferenceWrapper(network, dtype).to(self._device, dtype)
        self._network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        hardware = "float"
        if is_cuda:
            torch.cuda.synchronize(self._device)  # the runner reads the weights on its own stream
            precision = "fp16" if allow_fp16 else "fp32"
            hardware = f"{torch.cuda.get_device_name(self._device)}, {precision}"
        self.description = f"{device} (torch, {hardware})"
        self._disable_tf32 = is_cuda and not allow_fp16
        self.graph_runner = GraphRunner(self._device, self._disable_tf32)
        self.frame_processor: FrameProcessor | None = None
        if is_cuda if processes_frames is None else processes_frames:
            self.frame_processor = TorchFrameProcessor(
                self._network, self.graph_runner, self._device
            )

    @torch.inference_mode()
    def run(self, image: Image) -> dict[str, NDArray[np.float32]]:
        with configure_kernels(self._disable_tf32):
            outputs = self._network(torch.tensor(image[None], device=self._device))
        return {name: output[0].cpu().numpy() for name, output in outputs.items()}
