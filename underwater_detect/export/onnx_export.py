"""Exporting a network and its metadata to an ONNX model file."""

import hashlib
import logging
import warnings
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.numpy_helper import from_array, to_array
from onnx_ir.passes import common as passes
from torch import Tensor, nn
from torch.export import Dim

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import write_atomically
from underwater_detect.enhance import Enhancement
from underwater_detect.inference.model_file import (
    INPUT_NAME,
    METADATA_KEY,
    SCALE_SUFFIX,
    ModelMetadata,
)
from underwater_detect.networks.base import convert_to_network_input
from underwater_detect.networks.inference_wrapper import InferenceWrapper
from underwater_detect.training.initial_weights import (
    is_ultralytics_file,
    load_trained_network,
    load_ultralytics,
)

OPSET = 18
MAX_STRIDE = 32
MIN_INT8_WEIGHT_COUNT = 40_000  # smaller layers save little, and are the more sensitive


class UltralyticsInferenceWrapper(nn.Module):
    """An ultralytics detection or segmentation model, with our inputs and outputs."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.class_count = model, len(model.names)
        head = model.model[-1]
        if getattr(head, "cv2", None) is not None:  # the dense head is the more accurate one
            model.end2end = False
        head.export, head.format, head.dynamic, head.xyxy = True, "onnx", True, True
        head.postprocess = lambda rows: rows.transpose(1, 2)  # only an end-to-end head calls this

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        result = self.model(convert_to_network_input(image))
        columns, *prototypes = result if isinstance(result, tuple) else (result,)
        rows = columns.transpose(1, 2)
        outputs = {"boxes": rows[..., :4], "scores": rows[..., 4 : 4 + self.class_count]}
        if prototypes:
            outputs |= {
                "coefficients": rows[..., 4 + self.class_count :],
                "prototypes": prototypes[0],
            }
        return outputs


def load_exportable_model(source: str, moving: list[str] | None) -> tuple[nn.Module, ModelMetadata]:
    """Load a run, an ultralytics file or a model file. `moving` replaces its dynamic classes."""
    path = Path(source).expanduser()
    module: nn.Module
    if is_ultralytics_file(source):
        module, metadata = _load_ultralytics_model(path)
        if moving is None:
            raise InputError(
                f"Name the dynamic classes with --moving A,B or --moving none. {path} has: "
                + ", ".join(metadata.classes)
            )
    else:
        network, metadata = load_trained_network(source)
        module = InferenceWrapper(network)
    if moving is not None:
        if unknown_names := [name for name in moving if name not in metadata.classes]:
            raise InputError(f"--moving: {source} has no {unknown_names}, only {metadata.classes}.")
        metadata = metadata.model_copy(update={"moving": moving})
    return module, metadata


def _load_ultralytics_model(file: Path) -> tuple[nn.Module, ModelMetadata]:
    """Load an ultralytics model. It was trained without LCAHE-WT, so enhancement is off."""
    model = load_ultralytics(file)
    head = type(model.model[-1]).__name__
    max_stride = int(model.stride.max())
    if head not in ("Detect", "Segment", "Segment26") or max_stride != MAX_STRIDE:
        raise InputError(
            f"{file} has a {head} head and a largest stride of {max_stride}. "
            f"Give a YOLO detection or segmentation model with a largest stride of {MAX_STRIDE}."
        )
    training_arguments = getattr(model, "args", None) or {}
    size = dict(training_arguments).get("imgsz", 640)
    metadata = ModelMetadata(
        name=file.stem,
        classes=list(model.names.values()),
        moving=[],
        input_size=size if isinstance(size, int) else max(size),
        enhance=Enhancement(mode="none"),
        credits=[f"Converted from the ultralytics model {file.name}. AGPL-3.0."],
    )
    return UltralyticsInferenceWrapper(model), metadata


def convert_to_onnx(module: nn.Module, keep_names: bool) -> onnx.ModelProto:
    """Export a graph for images whose height and width are any multiples of `MAX_STRIDE`.

    With `keep_names`, each initializer is an entry of the state dict, so torch can load it again.
    """
    example = torch.zeros((1, 3 * MAX_STRIDE, 4 * MAX_STRIDE, 3), dtype=torch.uint8)
    dynamic_axes = {1: MAX_STRIDE * Dim("rows"), 2: MAX_STRIDE * Dim("columns")}
    with torch.no_grad(), warnings.catch_warnings():
        # ultralytics' head caches its anchors in attributes. The graph computes them itself.
        warnings.filterwarnings("ignore", "The tensor attributes .* were assigned during export")
        output_names = list(module.eval()(example))
        program = torch.onnx.export(
            module,
            (example,),
            dynamo=True,
            opset_version=OPSET,
            input_names=[INPUT_NAME],
            output_names=output_names,
            dynamic_shapes=(dynamic_axes,),
            optimize=False,
            verbose=False,
        )
    assert program is not None
    if keep_names:  # the optimizer neither folds nor merges initializers that are graph inputs
        passes.AddInitializersToInputsPass()(program.model)
        logging.getLogger(passes.DeduplicateInitializersPass.__module__).setLevel(logging.ERROR)
    program.optimize()
    passes.RemoveInitializersFromInputsPass()(program.model)
    # Each node's metadata holds a stack trace, with the paths of the exporting machine.
    passes.ClearMetadataAndDocStringPass()(program.model)
    proto: onnx.ModelProto = program.model_proto
    del proto.graph.value_info[:]
    input_dimensions = proto.graph.input[0].type.tensor_type.shape.dim
    input_dimensions[1].dim_param, input_dimensions[2].dim_param = "height", "width"
    for output in proto.graph.output:
        for axis, dimension in enumerate(output.type.tensor_type.shape.dim):
            dimension.dim_param = f"{output.name}_{axis}"
    return proto


def write_float_model(
    module: nn.Module, metadata: ModelMetadata, path: Path, weight_bits: int = 16
) -> ModelMetadata:
    """Write `module` to `path`, and return the stored metadata, which has the fingerprint."""
    proto = convert_to_onnx(module, keep_names=True)
    _compress_weights(proto.graph, dict(module.named_parameters()), weight_bits)
    digest = hashlib.sha256(proto.graph.SerializeToString())
    digest.update(
        metadata.model_dump_json(include={"classes", "moving", "input_size", "enhance"}).encode()
    )
    is_pruned = metadata.network and metadata.network.hidden_channels
    format_version = 2 if weight_bits == 8 or is_pruned else 1  # the oldest that can hold the file
    metadata = metadata.model_copy(
        update={"fingerprint": digest.hexdigest()[:16], "format_version": format_version}
    )
    write_model(proto, metadata, path)
    return metadata


def _compress_weights(graph: onnx.GraphProto, parameter_names: Container[str], bits: int) -> None:
    """Store matrices and kernels as float16, or with `bits=8` the large ones as scaled int8.

    Every runtime folds the conversion to float32 away as it loads the graph.
    """
    make_node = onnx.helper.make_node
    nodes, float_names = [], {}
    for initializer in list(graph.initializer):
        name = initializer.name
        if name not in parameter_names or len(initializer.dims) < 2:
            continue
        weights = to_array(initializer)
        if bits == 8 and weights.size >= MIN_INT8_WEIGHT_COUNT:
            channel_axes = (-1,) if weights.ndim == 3 else tuple(range(1, weights.ndim))
            scales = np.abs(weights).max(channel_axes, keepdims=True).clip(min=1e-12) / 127
            initializer.CopyFrom(from_array((weights / scales).round().astype(np.int8), name))
            graph.initializer.append(from_array(scales, name + SCALE_SUFFIX))
            nodes.append(make_node("Cast", [name], [f"{name}.levels"], to=onnx.TensorProto.FLOAT))
            nodes.append(
                make_node("Mul", [f"{name}.levels", name + SCALE_SUFFIX], [f"{name}.float"])
            )
        elif np.all(np.abs(weights) <= np.finfo(np.float16).max):
            initializer.CopyFrom(from_array(weights.astype(np.float16), name))
            nodes.append(make_node("Cast", [name], [f"{name}.float"], to=onnx.TensorProto.FLOAT))
        else:
            continue
        float_names[name] = f"{name}.float"
    for node in graph.node:
        node.input[:] = [float_names.get(name, name) for name in node.input]
    for index, node in enumerate(nodes):
        graph.node.insert(index, node)


def write_model(proto: onnx.ModelProto, metadata: ModelMetadata, path: Path) -> None:
    onnx.helper.set_model_props(proto, {METADATA_KEY: metadata.model_dump_json()})
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(proto.SerializeToString())
