"""A run's state in one file, which is replaced atomically and loaded without executing code."""

import pickle
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel, ValidationError
from torch import distributed

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import write_atomically
from underwater_detect.datasets.source import SourceSpec
from underwater_detect.datasets.splits import SplitVersion
from underwater_detect.inference.model_file import ModelMetadata
from underwater_detect.training.recipe import Recipe

FILE_NAME = "checkpoint.pt"
TENSOR_FIELDS = ("retained_weights", "best_weights", "learner")

Weights = dict[str, torch.Tensor]


def interpolate_weights(latest: Weights, initial: Weights, fraction: float) -> Weights:
    """Return `latest` moved by `fraction` towards `initial` (Wortsman et al., arXiv 2109.01903)."""
    return latest | {
        name: latest[name].lerp(value.to(latest[name].device), fraction)
        for name, value in initial.items()
        if value.is_floating_point()
    }


class TrainingHistory(BaseModel, frozen=True):
    """The cumulative training that produced a run's initial weights."""

    earlier_steps: float = 0
    earlier_minutes: float = 0

    @classmethod
    def from_metadata(cls, metadata: ModelMetadata) -> "TrainingHistory":
        earlier = cls.model_validate(metadata.training)
        return cls(
            earlier_steps=earlier.earlier_steps + metadata.training.get("steps", 0),
            earlier_minutes=round(earlier.earlier_minutes + metadata.training.get("minutes", 0), 1),
        )


class Checkpoint(BaseModel):
    format_version: Literal[2] = 2
    recipe: Recipe  # with its classes filled in
    sources: list[SourceSpec]
    split_version: SplitVersion = 2
    data_digest: str = ""
    inherited_credits: list[str] = []  # of the model that the run started from
    inherited_effort: TrainingHistory = TrainingHistory()
    # The model whose classes are kept. `recipe.start` may name other weights after an upgrade.
    retained_metadata: ModelMetadata | None = None
    retained_weights: dict[str, Any] = {}
    step: int = 0
    seconds: float = 0
    progress: float = 0  # 0 to 1
    history: list[dict[str, float]] = []  # a row per interval of steps; some have scores
    best_scores: dict[str, float] = {}
    best_weights: dict[str, Any] = {}
    learner: dict[str, Any] = {}  # TrainingState.state_dict()

    def estimate_total_steps(self, image_count: int) -> float:
        """Return the steps in the budget; for a budget in minutes, at the speed so far."""
        budget = self.recipe.budget
        if budget.unit == "minutes":
            return max(60 * budget.amount * (self.step + 1) / (self.seconds + 1), 1)
        process_count = distributed.get_world_size() if distributed.is_initialized() else 1
        steps_per_epoch = image_count / (self.recipe.batch * process_count)
        return max(budget.amount * (steps_per_epoch if budget.unit == "epochs" else 1), 1)

    def compute_progress(self, image_count: int) -> float:
        """Return the used fraction of the budget, for `image_count` training images."""
        if self.recipe.budget.unit == "minutes":
            return min(self.seconds / 60 / self.recipe.budget.amount, 1)
        return min(self.step / self.estimate_total_steps(image_count), 1)

    def get_export_weights(self) -> Weights:
        """Return the EMA weights with the best score, or the latest if none was scored."""
        return self.best_weights or interpolate_weights(
            self.learner["average"], self.learner.get("first", {}), self.recipe.blend
        )

    def build_metadata(self) -> ModelMetadata:
        recipe = self.recipe
        credits = [
            *self.inherited_credits,
            *(spec.credit or spec.path.name for spec in self.sources),
        ]
        return ModelMetadata(
            name=recipe.name,
            classes=recipe.classes,
            moving=recipe.moving or [],
            input_size=recipe.input_size,
            enhance=recipe.enhance,
            network=recipe.network,
            credits=list(dict.fromkeys(credits)),
            training={
                "steps": self.step,
                "batch": recipe.batch,
                "minutes": round(self.seconds / 60, 1),
                **self.inherited_effort.model_dump(exclude_defaults=True),
            },
            scores=self.best_scores,
        )

    def save(self, run_directory: Path) -> None:
        tensors = {name: getattr(self, name) for name in TENSOR_FIELDS}
        with (
            write_atomically(run_directory / FILE_NAME) as temporary_path,
            temporary_path.open("wb") as stream,
        ):
            torch.save(self.model_dump(mode="json", exclude=set(tensors)) | tensors, stream)

    @classmethod
    def load(cls, run_directory: Path) -> "Checkpoint":
        file = run_directory / FILE_NAME if run_directory.is_dir() else run_directory
        try:
            return cls.model_validate(_migrate_content(torch.load(file, "cpu", weights_only=True)))
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError, ValidationError) as error:
            raise InputError(
                f"{file} is not a checkpoint that this release can read "
                f"({type(error).__name__}). Give the directory that `train` wrote, or upgrade."
            ) from error


def _migrate_content(content: Any) -> Any:
    """Convert format 1, whose runs split by a seeded shuffle and kept no class of `start`."""
    if not isinstance(content, dict) or content.get("format_version") != 1:
        return content
    recipe = {**content.get("recipe", {}), "keep_classes": False}
    return content | {"format_version": 2, "split_version": 1, "recipe": recipe}
