"""ONNX Runtime: TensorRT or CUDA on a Jetson, or its CPU provider."""

import ctypes
import ctypes.util
import hashlib
import importlib.metadata
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import CACHE_DIRECTORY
from underwater_detect.core.images import compute_padded_size, compute_resized_size
from underwater_detect.core.types import Image
from underwater_detect.inference.model_file import INPUT_NAME, ModelFile, ModelMetadata

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
GPU_PACKAGE_PREFIXES = ("tensorrt", "nvidia-cuda-runtime", "nvidia-cudnn")


class OnnxRuntimeBackend:
    def __init__(
        self, model: ModelFile, device: str, threads: int, *, allow_fp16: bool = True
    ) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        providers = configure_providers(model.metadata, device, allow_fp16)
        self._session = onnxruntime.InferenceSession(str(model.path), options, providers)
        provider = self._session.get_providers()[0]
        if device != "cpu" and provider == CPU:  # it falls back without raising
            raise InputError(f"ONNX Runtime could not start on {device}. Check its CUDA libraries.")
        self.description = f"{device} (ONNX Runtime, {provider}, {model.metadata.precision})"
        self._output_names = [output.name for output in self._session.get_outputs()]

    def run(self, image: Image) -> dict[str, NDArray[np.float32]]:
        outputs = self._session.run(self._output_names, {INPUT_NAME: image[None]})
        return {name: output[0] for name, output in zip(self._output_names, outputs, strict=True)}


def configure_providers(metadata: ModelMetadata, device: str, allow_fp16: bool) -> list[Any]:
    """Return the execution providers and their options, fastest first.

    Without `allow_fp16`, TensorRT is omitted, since no provider option disables its TF32.
    """
    if device == "cpu":
        return [CPU]
    available_providers = onnxruntime.get_available_providers()
    device_options = {"device_id": int(device.partition(":")[2] or 0)}
    providers: list[Any] = []
    if allow_fp16 and TENSORRT in available_providers:
        providers.append((TENSORRT, device_options | _build_tensorrt_options(metadata)))
    if CUDA in available_providers:
        providers.append((CUDA, device_options | {"use_tf32": int(allow_fp16)}))
    return [*providers, (CPU, {})]


def _build_tensorrt_options(metadata: ModelMetadata) -> dict[str, Any]:
    """One engine serves every aspect ratio. It takes minutes to build, so it is cached."""
    width, height = compute_padded_size(compute_resized_size((16, 9), metadata.input_size))
    options = {
        "trt_fp16_enable": True,
        "trt_profile_min_shapes": f"{INPUT_NAME}:1x32x32x3",
        "trt_profile_opt_shapes": f"{INPUT_NAME}:1x{height}x{width}x3",
        "trt_profile_max_shapes": f"{INPUT_NAME}:1x{width}x{width}x3",
    }
    cache_key = repr((metadata.fingerprint, metadata.precision, options, get_library_versions()))
    cache_directory = (
        CACHE_DIRECTORY / "tensorrt" / hashlib.sha256(cache_key.encode()).hexdigest()[:32]
    )
    cache_directory.mkdir(parents=True, exist_ok=True)
    return options | {
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(cache_directory),
    }


def get_library_versions() -> list[str]:
    """Return the versions that an engine depends on, whether pip or the system installed them."""
    versions = [f"onnxruntime {onnxruntime.__version__}"]
    for package in importlib.metadata.distributions():
        if (package.name or "").replace("_", "-").startswith(GPU_PACKAGE_PREFIXES):
            versions.append(f"{package.name} {package.version}")
    if library := ctypes.util.find_library("nvinfer"):
        versions.append(f"nvinfer {ctypes.CDLL(library).getInferLibVersion()}")
    return sorted(versions)
