"""A model is one ONNX file, with `ModelMetadata` as JSON in its metadata. See docs/models.md."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError, model_validator

from underwater_detect.core.errors import InputError, format_validation_error
from underwater_detect.core.file_io import MODELS_DIRECTORY, resolve_resource_path
from underwater_detect.core.schema import Schema
from underwater_detect.enhance import Enhancement
from underwater_detect.inference.onnx_metadata import read_onnx_metadata
from underwater_detect.networks.architecture import Architecture

METADATA_KEY = "underwater_detect"
FORMAT_VERSION = 2
SCALE_SUFFIX = ".scale"  # of the initializer that scales an int8 weight; new in format 2
INPUT_NAME = "image"
NO_DYNAMIC_CLASS_MESSAGE = (
    "The model has no moving class, so it cannot tell what to mask. Use a model that has one, "
    "or name the moving classes with `underwater-detect export --moving`."
)


class ModelMetadata(Schema):
    format_version: int = FORMAT_VERSION
    name: str
    classes: list[str] = Field(min_length=1)
    moving: list[str]
    input_size: int = Field(ge=32, le=4096)
    enhance: Enhancement
    network: Architecture | None = None  # None for a model that torch cannot rebuild
    precision: Literal["float", "int8"] = "float"
    fingerprint: str = ""  # of the float weights; the quantized model has the same
    credits: list[str] = []
    training: dict[str, float] = {}
    scores: dict[str, float] = {}

    @model_validator(mode="after")
    def _validate_moving_classes(self) -> "ModelMetadata":
        if unknown_names := [name for name in self.moving if name not in self.classes]:
            raise ValueError(f"the moving classes {unknown_names} are not among {self.classes}")
        return self

    def require_moving_class(self) -> None:
        """Raise `InputError` unless the model can produce a dynamic mask."""
        if not self.moving:
            raise InputError(NO_DYNAMIC_CLASS_MESSAGE)


@dataclass(frozen=True)
class ModelFile:
    path: Path
    metadata: ModelMetadata

    def find_quantized_model(self) -> "ModelFile | None":
        """Return the quantized model beside this file, or None if its fingerprint differs."""
        if self.metadata.precision == "int8":
            return self
        path = get_quantized_path(self.path)
        if not path.is_file():
            return None
        quantized = open_model(str(path))
        return quantized if quantized.metadata.fingerprint == self.metadata.fingerprint else None


def get_quantized_path(path: Path) -> Path:
    return path.with_suffix(".int8.onnx")


def describe_damaged_model(path: Path) -> str:
    return f"{path} is damaged, or is not ONNX. Copy or export it again."


def open_model(name: str) -> ModelFile:
    """Read the metadata of a shipped model, or of the file at a path. No runtime is imported."""
    path = resolve_resource_path(name, MODELS_DIRECTORY, ".onnx", "model")
    foreign_model_message = (
        f"{path} is not an underwater_detect model. Make one with `underwater-detect export`."
    )
    if path.suffix.lower() != ".onnx":
        raise InputError(foreign_model_message)
    try:
        properties = read_onnx_metadata(path)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(describe_damaged_model(path)) from error
    try:
        content = json.loads(properties[METADATA_KEY])
        is_newer = content["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(foreign_model_message) from error
    if is_newer:
        raise InputError(f"{path} was made by a newer underwater_detect. Upgrade this one.")
    try:
        return ModelFile(path, ModelMetadata.model_validate(content))
    except ValidationError as error:
        raise InputError(
            f"{path} has invalid metadata: {format_validation_error(error)}"
        ) from error
