"""The weights that a run starts from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from ultralytics.nn.tasks import torch_safe_load

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import MODELS_DIRECTORY
from underwater_detect.datasets.class_names import find_class_index, normalize_class_name
from underwater_detect.datasets.source import Source
from underwater_detect.inference.backends.torch_backend import load_network
from underwater_detect.inference.model_file import ModelMetadata, open_model
from underwater_detect.networks.architecture import FULL_HIDDEN_CHANNELS, Architecture, is_prunable
from underwater_detect.networks.base import Network, convert_to_network_input
from underwater_detect.networks.factory import build_network
from underwater_detect.training.checkpoint import FILE_NAME, Checkpoint, TrainingHistory, Weights
from underwater_detect.training.data.batch_dataset import NO_TRAINING_SPLIT_MESSAGE
from underwater_detect.training.data.calibration import (
    load_calibration_image,
    sample_calibration_files,
)
from underwater_detect.training.pruning import prune_network
from underwater_detect.training.recipe import Recipe

BACKBONE_CREDITS = {
    "reefnet": "Backbone: timm's MobileNetV4, trained on ImageNet-1k. Apache-2.0.",
    "reefnet-large": "Backbones: Meta's DINOv2 ViT-S, and timm's ResNet-18, trained on "
    "ImageNet-1k. Apache-2.0.",
}


class InitialNetwork(NamedTuple):
    network: Network
    architecture: Architecture
    transferred_count: int  # parameters
    credits: list[str]
    history: TrainingHistory = TrainingHistory()


def load_ultralytics(file: Path) -> Any:
    """Load an ultralytics `.pt` model, unpickling only ultralytics and torch classes."""
    if not file.is_file():  # ultralytics would download it
        raise InputError(f"There is no file {file}. Download it first, and give its path.")
    try:
        content, _ = torch_safe_load(str(file.resolve()), safe_only=True)
        return (content.get("ema") or content["model"]).float().eval()
    except Exception as error:  # a foreign file can fail in any way
        raise InputError(
            f"{file} is not an ultralytics model that can be loaded without running code from it: "
            f"{str(error).splitlines()[0] if str(error) else type(error).__name__}"
        ) from error


def load_trained_network(name: str) -> tuple[Network, ModelMetadata]:
    """Load a shipped model, a model file, or a run's directory or checkpoint."""
    path = Path(name).expanduser()
    if (path / FILE_NAME).is_file() or path.name == FILE_NAME:
        checkpoint = Checkpoint.load(path)
        network = build_network(checkpoint.recipe.network, len(checkpoint.recipe.classes))
        network.load_state_dict(checkpoint.get_export_weights())
        return network.eval(), checkpoint.build_metadata()
    if path.is_dir() and name not in (file.stem for file in MODELS_DIRECTORY.iterdir()):
        raise InputError(f"{path} has no {FILE_NAME}. Give the directory that `train` wrote.")
    model = open_model(name)
    return load_network(model), model.metadata


def load_retained_model(recipe: Recipe) -> tuple[Weights, ModelMetadata | None]:
    """Load `start` if the run keeps its classes, which needs one of our models of that network."""
    is_keyword = recipe.start in ("scratch", "imagenet")
    if not recipe.keep_classes or is_keyword or is_ultralytics_file(recipe.start):
        return {}, None
    network, metadata = load_trained_network(recipe.start)
    is_same_network = metadata.network == _inherit_hidden_channels(recipe.network, metadata)
    return (network.state_dict(), metadata) if is_same_network else ({}, None)


def _inherit_hidden_channels(architecture: Architecture, start: ModelMetadata) -> Architecture:
    """Return `architecture` with the widths of `start`, which pruning has not yet reduced."""
    is_same_family = start.network and start.network.family == architecture.family
    return architecture.with_hidden_channels(
        start.network.hidden_channels if start.network and is_same_family else ()
    )


def match_class_ids(recipe: Recipe, teacher: ModelMetadata) -> dict[int, int]:
    """Map each class of `recipe` that the teacher has too, by name, to the teacher's index."""
    teacher_ids = {normalize_class_name(name): index for index, name in enumerate(teacher.classes)}
    names = enumerate(map(normalize_class_name, recipe.classes))
    return {index: teacher_ids[name] for index, name in names if name in teacher_ids}


def is_ultralytics_file(name: str) -> bool:
    return name.endswith(".pt") and Path(name).name != FILE_NAME


def build_initial_network(recipe: Recipe) -> InitialNetwork:
    """Build the network with the weights of `start`, and with its hidden widths."""
    class_count, architecture = len(recipe.classes), recipe.network.with_hidden_channels(())
    if recipe.start == "scratch":
        return InitialNetwork(build_network(recipe.network, class_count), recipe.network, 0, [])
    if recipe.start == "imagenet":
        network = build_network(architecture, class_count, pretrained=True)
        count = sum(parameter.numel() for parameter in network.get_backbone_parameters())
        return InitialNetwork(network, architecture, count, [BACKBONE_CREDITS[architecture.family]])
    if is_ultralytics_file(recipe.start):
        source_network = load_ultralytics(Path(recipe.start).expanduser())
        weights, classes = source_network.state_dict(), list(source_network.names.values())
        credits = [f"Started from the ultralytics model {Path(recipe.start).name}. AGPL-3.0."]
        history = TrainingHistory()
    else:
        source_network, metadata = load_trained_network(recipe.start)
        weights, classes = source_network.state_dict(), metadata.classes
        credits, history = metadata.credits, TrainingHistory.from_metadata(metadata)
        architecture = _inherit_hidden_channels(architecture, metadata)
    torch.manual_seed(recipe.seed)  # loading `start` draws random weights too
    network = build_network(architecture, class_count)
    count = _transfer_weights(weights, classes, network, recipe.classes)
    if not count:
        raise InputError(
            f"No weight of start={recipe.start} matches network.family={recipe.network.family}. "
            "Choose another start, or start=scratch."
        )
    return InitialNetwork(network, architecture, count, credits, history)


def prune_initial_network(start: InitialNetwork, recipe: Recipe, sources: Sequence[Source]) -> None:
    """Prune `start.network` in place to `network.hidden_channels`."""
    source_counts = start.architecture.hidden_channels or FULL_HIDDEN_CHANNELS
    if not is_prunable(source_counts, recipe.network.hidden_channels):
        raise InputError(
            f"network.hidden_channels exceeds {list(source_counts)}, the widths of "
            f"start={recipe.start}. Lower it, or set start=imagenet."
        )
    if not (files := sample_calibration_files(sources)):
        raise InputError(NO_TRAINING_SPLIT_MESSAGE)
    images = (load_calibration_image(file, recipe.input_size, recipe.enhance) for file in files)
    inputs = (convert_to_network_input(torch.from_numpy(image)) for image in images)
    prune_network(start.network, recipe.network.hidden_channels, inputs)


def _transfer_weights(
    weights: Mapping[str, Tensor],
    source_classes: Sequence[str],
    network: Network,
    classes: Sequence[str],
) -> int:
    """Copy weights that match in name and shape, and class outputs by class name.

    Return the number of parameters copied.
    """
    class_parameter_ids = {
        id(parameter) for layer in network.get_class_layers() for parameter in layer.parameters()
    }
    parameters, count = dict(network.named_parameters()), 0
    for name, tensor in network.state_dict().items():
        source_tensor = weights.get(name)
        if source_tensor is None:
            continue
        if id(parameters.get(name)) in class_parameter_ids:
            for row, class_name in enumerate(classes):
                source_row = find_class_index(class_name, source_classes)
                if source_row is not None and source_tensor.shape[1:] == tensor.shape[1:]:
                    tensor[row] = source_tensor[source_row]
                    count += tensor[row].numel()
        elif source_tensor.shape == tensor.shape:
            tensor.copy_(source_tensor)
            count += tensor.numel() if name in parameters else 0
    return count
