"""A recipe: every parameter of a training run, apart from its data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import CONFIG_DIRECTORY, read_yaml, resolve_resource_path
from underwater_detect.core.schema import Schema, flatten_mapping
from underwater_detect.enhance import Enhancement
from underwater_detect.networks.architecture import Architecture, BoxLossName

Fraction = Annotated[float, Field(ge=0, le=1)]
SideLength = Annotated[int, Field(ge=64, le=2048, multiple_of=32)]


class Budget(Schema):
    amount: float = Field(30, gt=0, description="The run's length, in `budget.unit`.")
    unit: Literal["minutes", "steps", "epochs"] = Field(
        "minutes", description="An epoch is as many crops as there are training images."
    )


class OptimizerConfig(Schema):
    kind: Literal["adamw", "muon", "sgd"] = Field(
        "adamw",
        description="Muon leaves biases and thin kernels to AdamW. SGD uses Nesterov momentum.",
    )
    lr: float = Field(0.002, gt=0, description="Peak learning rate; it falls linearly to 1%.")
    backbone_lr_share: Fraction = Field(
        1.0, description="The backbone's learning rate, as a fraction of `lr`."
    )
    momentum: float = Field(0.9, gt=0, lt=1, description="Momentum, or Adam's first beta.")
    weight_decay: float = Field(0.05, ge=0, description="On convolution kernels only.")
    freeze_stem: bool = Field(
        False, description="Freeze the pretrained layers down to stride 4: faster steps on a CPU."
    )
    freeze_batch_norms: Fraction = Field(
        0, description="Final fraction of the run in which batch norm statistics are fixed."
    )
    warm_up: Fraction = Field(
        0.02, description="Fraction of the run over which the learning rate rises."
    )


class AugmentationConfig(Schema):
    crop: tuple[SideLength, SideLength] = Field(
        (320, 320), description="Width and height of a training crop."
    )
    scale: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]] = Field(
        (0.6, 1.5), description="Range of the scale factor; 1 is the scale at inference."
    )
    focus: Fraction = Field(
        0.7, description="Probability that a crop is around an object, weighted by class rarity."
    )
    flip: Fraction = Field(0.5, description="Probability of a left-right flip.")
    flip_vertical: Fraction = Field(0.1, description="Probability of an upside-down flip.")
    mosaic: Fraction = Field(0.15, description="Probability that a crop is made of four images.")
    water: Fraction = Field(
        0.7, description="Probability of color cast, haze, blur, noise and snow."
    )
    video: Fraction = Field(
        0, description="Probability of combing, block artifacts or motion blur."
    )
    grey: Fraction = Field(0.12, description="Probability of conversion to grayscale.")
    paste: Fraction = Field(
        0.15, description="Probability of pasting a dynamic object from a source with masks."
    )
    finish: Fraction = Field(
        0.15, description="Final fraction of the run: no mosaic, and `finish_crop`."
    )
    finish_crop: tuple[SideLength, SideLength] = Field(
        (512, 384), description="The crop size in the final phase."
    )


class EchoConfig(Schema):
    """Data echoing, for a GPU that trains faster than the CPU can augment."""

    images: float = Field(
        1, ge=1, le=16, description="Mean number of crops taken from each enhanced image."
    )
    batches: int = Field(
        1, ge=1, le=8, description="Steps that use each batch and the teacher's predictions on it."
    )


class Recipe(Schema):
    name: str = Field("model", description="The model's name in its metadata.")
    network: Architecture = Architecture()
    start: str = Field(
        "scratch",
        description="`scratch`, a shipped model, a model file, a run directory, an ultralytics "
        "`.pt` file, or `imagenet`, which downloads a pretrained backbone from huggingface.co.",
    )
    keep_classes: bool = Field(
        True,
        description="Keep the classes and mask of `start`, if it is one of our models. False: the "
        "result has only the classes of the data.",
    )
    teacher: str = Field(
        "", description="A shipped model, model file or run directory to distill from."
    )
    blend: float = Field(
        0,
        ge=0,
        lt=1,
        description="Fraction, below 1, of `start`'s weights in the result. "
        "It must have every class.",
    )
    classes: list[str] = Field(
        [], description="Empty: the kept classes, and every class that has a box in the data."
    )
    moving: list[str] | None = Field(
        None, description="The classes to mask. Unset: those named as a known dynamic class."
    )
    input_size: SideLength = Field(640, description="Long side to which images are resized.")
    enhance: Enhancement = Enhancement()
    box_loss: BoxLossName = Field("ciou", description="The loss on box positions.")
    budget: Budget = Budget()
    batch: int = Field(16, ge=2, description="Crops per step, in each process.")
    optimiser: OptimizerConfig = OptimizerConfig()
    augment: AugmentationConfig = AugmentationConfig()
    echo: EchoConfig = EchoConfig()
    compile: bool = Field(
        False, description="Use torch.compile: a minute for each crop size, then faster GPU steps."
    )
    validations: int = Field(
        10, ge=0, description="How often the run is scored on held-out data; 1 is at its end."
    )
    cache_gb: float = Field(
        2, ge=0, description="Memory for decoded images, in each process with its workers."
    )
    seed: int = Field(0, ge=0, description="Seeds the initial weights and the augmentation.")

    @model_validator(mode="after")
    def _validate_imagenet_start(self) -> "Recipe":
        if self.start == "imagenet" and self.network.family == "yolov8n":
            raise ValueError("start: imagenet is only for reefnet and reefnet-large")
        return self


def load_recipe(name: str, overrides: Mapping[str, Any]) -> Recipe:
    """Load a shipped recipe or a YAML file, and apply `overrides`."""
    return Recipe.parse(
        _read_recipe_values(name, ()) | flatten_mapping(overrides), f"Recipe {name}"
    )


def _read_recipe_values(name: str, extended_by: tuple[Path, ...]) -> dict[str, Any]:
    if extended_by and (extended_by[-1].parent / name).is_file():
        name = str(extended_by[-1].parent / name)
    file = resolve_resource_path(name, CONFIG_DIRECTORY / "recipes", ".yaml", "recipe").resolve()
    if file in extended_by:
        raise InputError(f"{file} extends itself. Remove the cycle from `extends`.")
    values = flatten_mapping(read_yaml(file))
    base = values.pop("extends", None)
    return (_read_recipe_values(str(base), (*extended_by, file)) if base else {}) | values
