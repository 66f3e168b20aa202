"""The ultralytics baselines, on torch and on OpenVINO.

The networks have random weights, since nothing is downloaded. That favors them: they detect
nothing, and so spend no time in non-maximum suppression.
"""

import os
from collections.abc import Callable
from pathlib import Path

import cv2
import nncf
import onnx
import openvino
import torch
import yaml
from ultralytics import YOLO

from benchmarks.common import load_video_frames
from underwater_detect.core.file_io import CACHE_DIRECTORY
from underwater_detect.core.types import Image

MODEL_CACHE_DIRECTORY = CACHE_DIRECTORY / "peers"

if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":  # OpenVINO would still choose bf16, and fail
    compile_model = openvino.Core.compile_model

    def compile_in_f32(core, model, device_name=None, config=None):
        return compile_model(
            core, model, device_name, {**(config or {}), "INFERENCE_PRECISION_HINT": "f32"}
        )

    openvino.Core.compile_model = compile_in_f32


def get_weights_path(name: str) -> Path:
    file = MODEL_CACHE_DIRECTORY / f"{name}.pt"
    if not file.exists():
        MODEL_CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        model = YOLO(f"{name}.yaml")
        for _ in range(100):  # calibrate the batch norms, so that activations stay in range
            model.model.train()(torch.rand(2, 3, 96, 96))
        model.save(file)
    return file


def make_torch_runner(threads: int | None = None, **options: object) -> Callable[[Image], object]:
    """Return YOLOv8n's `predict`. Without `threads`, it uses ultralytics' default thread count."""
    model = YOLO(get_weights_path("yolov8n"))
    options = {"device": "cpu", "verbose": False} | options
    model.predict(load_video_frames("reef", (640, 360), 1)[0], **options)
    threads = threads or torch.get_num_threads()

    def predict(frame: Image) -> object:
        torch.set_num_threads(threads)
        return model.predict(frame, **options)

    return predict


def get_openvino_path(name: str, int8: bool, shape: tuple[int, int]) -> Path:
    """Return the model's directory, exported for a static `shape` (height, width)."""
    directory = (
        MODEL_CACHE_DIRECTORY / f"{name}-{shape[0]}-{'int8' if int8 else 'float'}_openvino_model"
    )
    if not (directory / "metadata.yaml").exists():
        _export_openvino(name, int8, shape, directory)
    return directory


def make_openvino_runner(
    name: str, int8: bool, shape: tuple[int, int]
) -> Callable[[Image], object]:
    """Return `predict` on OpenVINO. Float runs in bf16 if supported."""
    model = YOLO(get_openvino_path(name, int8, shape), task="detect")
    return lambda frame: model.predict(frame, imgsz=shape, device="cpu", verbose=False)


def _export_openvino(name: str, int8: bool, shape: tuple[int, int], directory: Path) -> None:
    """Convert ultralytics' ONNX export: its OpenVINO export needs the removed `torch.jit.trace`."""
    onnx_file = YOLO(get_weights_path(name)).export(format="onnx", imgsz=shape, simplify=False)
    model = openvino.convert_model(onnx_file)
    if int8:
        frames = load_video_frames("reef", shape[::-1], 8)
        inputs = [cv2.dnn.blobFromImage(frame, 1 / 255, swapRB=True) for frame in frames]
        model = nncf.quantize(
            model,
            nncf.Dataset(inputs),
            subset_size=len(inputs),
            preset=nncf.QuantizationPreset.MIXED,
            ignored_scope=nncf.Scope(names=_list_decoding_nodes(model), validate=False),
        )
    openvino.save_model(model, directory / f"{name}.xml", compress_to_fp16=False)
    metadata = {entry.key: entry.value for entry in onnx.load(onnx_file).metadata_props}
    (directory / "metadata.yaml").write_text(yaml.safe_dump(metadata))


def _list_decoding_nodes(model: openvino.Model) -> list[str]:
    """The nodes after the last learned convolutions, which ultralytics keeps in float too."""
    upstream_names, decoding_names = set(), []
    for node in reversed(model.get_ordered_ops()):
        # The fixed kernel of the distance bins is the only one with a single output channel.
        is_learned = node.get_type_name() == "Convolution" and node.get_output_shape(0)[1] > 1
        if is_learned or node.friendly_name in upstream_names:
            upstream_names.update(value.get_node().friendly_name for value in node.input_values())
        else:
            decoding_names.append(node.friendly_name)
    return decoding_names
