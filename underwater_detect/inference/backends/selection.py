"""Selection of the device, the runtime and the precision."""

import importlib.util
import logging
import os
import platform
from pathlib import Path

from underwater_detect.core.errors import InputError, import_optional
from underwater_detect.core.settings import Settings
from underwater_detect.inference.backends.protocols import Backend
from underwater_detect.inference.model_file import ModelFile

log = logging.getLogger(__name__)

GPU_FILES = ("/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/dxg")  # PC, Jetsons, WSL
MAX_THREADS = 4  # the networks are too small to gain much from more


def has_gpu_device() -> bool:
    """Check for a GPU's device file, since importing torch to ask takes seconds."""
    return any(Path(file).exists() for file in GPU_FILES) or os.name == "nt"


def get_cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_default_thread_count() -> int:
    return get_cpu_count() if get_cpu_count() <= 2 else min(get_cpu_count() - 1, MAX_THREADS)


def open_backend(model: ModelFile, settings: Settings) -> Backend:
    device, runtime = _select_device_and_runtime(model, settings)
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if settings.precision == "int8" or (
        settings.precision == "auto" and runtime == "openvino" and is_x86
    ):
        quantized = model.find_quantized_model()
        if quantized is None and settings.precision == "int8":
            raise InputError(f"{model.path} has no quantized model. Make one with `export --int8`.")
        model = quantized or model
    threads = settings.threads or get_default_thread_count()
    allow_fp16 = settings.precision != "float"
    if runtime == "openvino":
        from underwater_detect.inference.backends.openvino_backend import OpenVinoBackend

        return OpenVinoBackend(model, threads)
    if runtime == "onnxruntime":
        import_optional("onnxruntime", "onnx")
        from underwater_detect.inference.backends.onnxruntime_backend import OnnxRuntimeBackend

        return OnnxRuntimeBackend(model, device, threads, allow_fp16=allow_fp16)
    import_optional("torch", "gpu").set_num_threads(threads)
    torch_backend = import_optional("underwater_detect.inference.backends.torch_backend", "gpu")
    network = torch_backend.load_network(model)
    backend: Backend = torch_backend.TorchBackend(network, device, allow_fp16=allow_fp16)
    return backend


def _select_device_and_runtime(model: ModelFile, settings: Settings) -> tuple[str, str]:
    cpu_selection = "cpu", "openvino" if settings.runtime == "auto" else settings.runtime
    if settings.device == "cpu" or (settings.device == "auto" and not has_gpu_device()):
        return cpu_selection
    device = "cuda" if settings.device == "auto" else settings.device
    runtimes = ["torch", "onnxruntime"] if settings.runtime == "auto" else [settings.runtime]
    torch_can_load = model.metadata.network and "int8" not in (
        model.metadata.precision,
        settings.precision,
    )
    unavailable_reasons = []
    for runtime in runtimes:
        if runtime == "torch" and not torch_can_load:
            unavailable_reasons.append("torch runs only the float files of our own networks")
        elif reason := _find_unavailable_reason(runtime, int(device.partition(":")[2] or 0)):
            unavailable_reasons.append(reason)
        else:
            return device, runtime
    reasons = "; ".join(unavailable_reasons)
    if settings.device != "auto":
        raise InputError(f"Device {device} cannot be used: {reasons}. Or set device to cpu.")
    log.warning("There seems to be a GPU, but it cannot be used: %s. Using the CPU.", reasons)
    return cpu_selection


def _find_unavailable_reason(runtime: str, index: int) -> str | None:
    """Return why `runtime` cannot use the GPU of this `index`, or None if it can."""
    if runtime == "openvino":
        return "OpenVINO does not run on CUDA"
    if runtime == "torch":
        if not all(map(importlib.util.find_spec, ("torch", "timm", "onnx"))):
            return 'torch needs the gpu extra (pip install ".[gpu]")'
        device_count = import_optional("torch", "gpu").cuda.device_count()
        return None if index < device_count else f"torch finds {device_count} CUDA devices"
    installed = importlib.util.find_spec("onnxruntime")
    providers = (
        import_optional("onnxruntime", "onnx").get_available_providers() if installed else []
    )
    return None if "CUDAExecutionProvider" in providers else "onnxruntime-gpu is not installed"
