"""Post-training int8 quantization of a model, and the measurement of its accuracy loss."""

import contextlib
import copy
import io
import logging
from collections.abc import Sequence
from pathlib import Path

import nncf
import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array
from torch import nn

from underwater_detect.core.errors import InputError
from underwater_detect.core.images import (
    list_image_files,
    read_image,
)
from underwater_detect.core.types import Image
from underwater_detect.datasets.source import Source
from underwater_detect.evaluation.image_evaluation import ClassMap
from underwater_detect.evaluation.metrics import GroundTruth, compute_detection_metrics
from underwater_detect.export.cross_layer_equalization import equalize_channel_ranges
from underwater_detect.export.onnx_export import convert_to_onnx, write_model
from underwater_detect.export.weight_rounding import round_kernels
from underwater_detect.inference.backends.openvino_backend import OpenVinoBackend
from underwater_detect.inference.backends.selection import get_default_thread_count
from underwater_detect.inference.backends.torch_backend import fold_batch_norms
from underwater_detect.inference.detector import Detector
from underwater_detect.inference.model_file import (
    INPUT_NAME,
    ModelMetadata,
    get_quantized_path,
    open_model,
)
from underwater_detect.networks.forward_hooks import run_with_input_hooks
from underwater_detect.networks.reefnet import ReefNet
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.training.data.calibration import (
    load_calibration_image,
    sample_calibration_files,
)
from underwater_detect.training.validation import validate_detector

MAX_WEIGHT_LEVEL = 63  # seven bits: AVX2 processors without VNNI overflow on eight


def write_quantized_model(
    module: nn.Module,
    metadata: ModelMetadata,
    path: Path,
    sources: Sequence[Source],
    image_directories: Sequence[Path],
) -> dict[str, tuple[float, float]]:
    """Write the quantized model for the float model at `path`. Return (float, int8) scores by name.

    Calibration uses training images, and scoring uses held-out images. Without labels, the float
    model's detections are the ground truth.
    """
    files = sample_calibration_files(sources, list(map(list_image_files, image_directories)))
    if not files:
        raise InputError("--int8 found no image. Give a training split or a directory of images.")
    inputs = [load_calibration_image(file, metadata.input_size, metadata.enhance) for file in files]
    proto = _quantize_module(module, inputs)
    quantized_metadata = metadata.model_copy(update={"precision": "int8"})
    write_model(proto, quantized_metadata, get_quantized_path(path))

    models = [open_model(str(file)) for file in (path, get_quantized_path(path))]
    detectors = [
        Detector(model.metadata, OpenVinoBackend(model, get_default_thread_count()))
        for model in models
    ]
    float_scores, int8_scores = (validate_detector(detector, sources) for detector in detectors)
    write_model(
        proto,
        quantized_metadata.model_copy(update={"scores": int8_scores}),
        get_quantized_path(path),
    )
    score_pairs = {
        n: (float_scores[n], int8_scores[n])
        for n in float_scores
        if n.endswith(("mAP50", "mask IoU"))
    }
    return score_pairs or {
        "mAP50 against the float model's boxes": (1.0, _measure_agreement(detectors, files))
    }


def _quantize_module(module: nn.Module, inputs: list[Image]) -> onnx.ModelProto:
    module = copy.deepcopy(module).eval()
    fold_batch_norms(module)
    for network in module.children():
        if isinstance(network, ReefNet):  # its first channels differ twentyfold in range
            equalize_channel_ranges(
                module, network.get_first_stage_convs(), map(torch.from_numpy, inputs)
            )
    round_kernels(module, map(torch.from_numpy, inputs), MAX_WEIGHT_LEVEL)
    proto = convert_to_onnx(module, keep_names=False)
    stored = {tensor.name: to_array(tensor) for tensor in proto.graph.initializer}
    kernels = {n.name: stored.get(n.input[1]) for n in proto.graph.node if n.op_type == "Conv"}
    is_transformer = any(isinstance(layer, nn.LayerNorm) for layer in module.modules())
    nncf.set_log_level(logging.ERROR)
    scope_class = getattr(nncf, "Scope", None) or nncf.IgnoredScope  # as in Python 3.10's NNCF
    with contextlib.redirect_stdout(io.StringIO()):  # its progress bars
        quantized: onnx.ModelProto = nncf.quantize(
            proto,
            nncf.Dataset(inputs, lambda image: {INPUT_NAME: image}),
            subset_size=len(inputs),
            model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
            ignored_scope=scope_class(names=_find_decoding_nodes(proto), validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=nncf.OverflowFix.ENABLE,
                disable_bias_correction=True,  # round_kernels preserves the output means
            ),
        )
    _restore_rounded_kernels(quantized.graph, kernels)
    _connect_uint8_input(quantized.graph, *_measure_input_quantization(module))
    return quantized


def _restore_rounded_kernels(
    graph: onnx.GraphProto, kernels: dict[str, NDArray[np.float32] | None]
) -> None:
    """Restore the rounding of `round_kernels`, which NNCF redoes with a different scale."""
    producers = {output: node for node in graph.node for output in node.output}
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        kernel = kernels.get(node.name)
        if kernel is not None and node.input[1] in producers:
            levels, scales = (tensors[name] for name in producers[node.input[1]].input[:2])
            scale = abs(kernel).max((1, 2, 3), keepdims=True).clip(min=1e-12) / MAX_WEIGHT_LEVEL
            levels.CopyFrom(from_array((kernel / scale).round().astype(np.int8), levels.name))
            scales.CopyFrom(from_array(scale.reshape(scales.dims).astype(np.float32), scales.name))


def _measure_input_quantization(module: nn.Module) -> tuple[float, int]:
    """Return the scale and zero point that map a uint8 pixel to the first convolution's input."""
    input_values: list[float] = []
    first_conv = next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    uniform_images = [torch.full((1, 64, 64, 3), level, dtype=torch.uint8) for level in (0, 255)]
    run_with_input_hooks(
        module,
        [first_conv],
        uniform_images,
        lambda _, inputs: input_values.append(inputs[0].max().item()),
    )
    scale = (input_values[1] - input_values[0]) / 255
    return scale, round(-input_values[0] / scale)


def _connect_uint8_input(graph: onnx.GraphProto, scale: float, zero_point: int) -> None:
    """Connect the uint8 input to the first convolution, whose kernel is reordered to BGR.

    Casting, normalizing and requantizing the image would take a tenth of the inference time.
    """
    producers = {output: node for node in graph.node for output in node.output}
    first_conv = next(node for node in graph.node if node.op_type == "Conv")
    kernel = next(t for t in graph.initializer if t.name == producers[first_conv.input[1]].input[0])
    kernel.CopyFrom(from_array(to_array(kernel)[:, ::-1], kernel.name))
    constants = {"image.scale": np.float32(scale), "image.zero": np.uint8(zero_point)}
    graph.initializer.extend(from_array(np.array(value), name) for name, value in constants.items())
    # OpenVINO keeps the convolution in int8 only after a quantizer, and drops the transpose only
    # if it comes last.
    input_nodes = [
        make_node("DequantizeLinear", [INPUT_NAME, *constants], ["image.1"]),
        make_node("QuantizeLinear", ["image.1", *constants], ["image.2"]),
        make_node("DequantizeLinear", ["image.2", *constants], ["image.3"]),
        make_node("Transpose", ["image.3"], ["image.real"], perm=(0, 3, 1, 2)),
    ]
    for index, node in enumerate(input_nodes):
        graph.node.insert(index, node)
    first_conv.input[0] = "image.real"


def _find_decoding_nodes(proto: onnx.ModelProto) -> list[str]:
    """Return the names of the decoding nodes, where int8 would round boxes by several pixels."""
    upstream_names: set[str] = set()
    names = []
    for node in reversed(proto.graph.node):
        # YOLO's distance bins have a fixed kernel, and belong to the decoding.
        is_learned = node.op_type in ("Conv", "ConvTranspose") and "dfl" not in node.input[1]
        if is_learned or upstream_names.intersection(node.output):
            upstream_names.update(node.input)
        else:
            names.append(node.name)
    return names


def _measure_agreement(detectors: Sequence[Detector], files: Sequence[Path]) -> float:
    """Return the mAP50 of the second detector, with the first one's detections as ground truth."""
    float_pipeline, int8_pipeline = (Pipeline(detector=detector) for detector in detectors)
    int8_settings = int8_pipeline.settings.with_overrides({"confidence": 0.01}, "export")
    int8_pipeline = int8_pipeline.with_settings(int8_settings)
    classes = detectors[0].metadata.classes
    class_map, pairs = ClassMap(classes, classes, [], merge=False), []
    for image in map(read_image, files):
        expected = class_map.convert_detections(float_pipeline.process(image).detections)
        actual = class_map.convert_detections(int8_pipeline.process(image).detections)
        crowd_flags = np.zeros(len(expected.xyxy), int)
        pairs.append((GroundTruth(expected.xyxy, expected.class_ids, crowd_flags), actual))
    metrics = compute_detection_metrics(pairs, class_map.classes, 0).compute_overall_metrics()
    return metrics.get("mAP50", float("nan"))
