"""The CPU runtime: one static graph per input shape."""

import zlib
from functools import cache, lru_cache, partial

import numpy as np
import openvino
from numpy.typing import NDArray

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import CACHE_DIRECTORY
from underwater_detect.core.types import Image
from underwater_detect.inference.backends.protocols import SHAPE_CACHE_SIZE
from underwater_detect.inference.model_file import ModelFile, describe_damaged_model


@cache
def get_openvino_core() -> openvino.Core:
    core = openvino.Core()
    # OpenVINO rewrites cached blobs in place: a process that had mapped one would get SIGBUS.
    core.set_property({"ENABLE_MMAP": False})
    return core


class OpenVinoBackend:
    def __init__(self, model: ModelFile, threads: int) -> None:
        self.description = f"cpu (OpenVINO, {model.metadata.precision}, {threads} threads)"
        try:
            graph = get_openvino_core().read_model(model.path)
        except RuntimeError as error:
            raise InputError(describe_damaged_model(model.path)) from error
        # Not a bound method: that cycle would keep a replaced model's threads and memory alive.
        self._get_request = lru_cache(SHAPE_CACHE_SIZE)(partial(_compile_request, graph, threads))

    def run(self, image: Image) -> dict[str, NDArray[np.float32]]:
        request, input_buffer, outputs = self._get_request(image.shape)
        input_buffer[:] = image
        request.infer(share_outputs=True)
        return outputs


def _compile_request(
    graph: openvino.Model, threads: int, shape: tuple[int, ...]
) -> tuple[openvino.InferRequest, Image, dict[str, NDArray[np.float32]]]:
    """Return a request for H×W×3 `shape`, and views of its input and output tensors."""
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # bf16 would round box corners to 2 or 4 pixels
        "ENABLE_CPU_PINNING": False,  # SLAM and the camera driver share these cores
    }
    graph = graph.clone()
    graph.reshape([1, *shape])
    core = get_openvino_core()
    cpu_properties = [
        core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
    ]
    cpu_checksum = zlib.crc32(str(cpu_properties).encode())
    cache_directory = CACHE_DIRECTORY / "openvino" / f"{cpu_checksum:08x}"
    try:  # OpenVINO recompiles if the cached blob is damaged
        compiled = core.compile_model(graph, "CPU", options | {"CACHE_DIR": str(cache_directory)})
    except RuntimeError:  # the home directory is read-only or full
        compiled = core.compile_model(graph, "CPU", options)
    request = compiled.create_infer_request()
    outputs = {port.any_name: request.get_tensor(port).data[0] for port in compiled.outputs}
    return request, request.get_input_tensor().data[0], outputs
