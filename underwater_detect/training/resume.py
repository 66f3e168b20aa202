"""Checking that a command continues the run that its directory holds."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from underwater_detect.core.errors import InputError
from underwater_detect.core.schema import flatten_mapping
from underwater_detect.datasets.sample import list_files_recursively
from underwater_detect.datasets.source import Source
from underwater_detect.training.checkpoint import FILE_NAME, Checkpoint
from underwater_detect.training.recipe import Recipe

log = logging.getLogger(__name__)

MUTABLE_KEY_PREFIXES = ("budget.", "validations", "cache_gb", "compile", "echo.")


def compute_data_digest(sources: Sequence[Source]) -> str:
    """Hash each sample's name, file size, split, boxes and mask. The data may be moved."""
    digest = hashlib.sha256()
    for source in sources:
        for sample in source.samples:
            image_size = sample.image_path.stat().st_size
            digest.update(ascii((sample.image_path.name, image_size, sample.split)).encode())
            digest.update(ascii([tuple(box) for box in sample.boxes]).encode())
            for mask_path in filter(None, (sample.color_mask_path, sample.box_mask_path)):
                digest.update(mask_path.read_bytes())
    return digest.hexdigest()


def update_checkpoint(
    checkpoint: Checkpoint, run_directory: Path, recipe: Recipe, sources: Sequence[Source]
) -> None:
    """Apply the changes that a resumed run allows, or raise InputError."""
    stored, requested = _flatten_recipe(checkpoint.recipe), _flatten_recipe(recipe)
    differences = [
        name
        for name, value in requested.items()
        if stored.get(name) != value and not name.startswith(MUTABLE_KEY_PREFIXES)
    ]
    specs = [source.spec for source in sources]
    if [spec.get_identity() for spec in specs] != [
        spec.get_identity() for spec in checkpoint.sources
    ]:
        differences.append("the data")
    if differences:
        raise InputError(
            f"{run_directory} holds a run that differs in: {', '.join(differences)}. "
            "Repeat its command to resume it, or choose another directory."
        )
    data_digest = compute_data_digest(sources)
    if checkpoint.data_digest:
        has_data_changed = data_digest != checkpoint.data_digest
    else:
        has_data_changed = _has_newer_file(sources, run_directory)
    checkpoint.recipe, checkpoint.sources, checkpoint.data_digest = recipe, specs, data_digest
    checkpoint.progress = checkpoint.compute_progress(count_training_images(sources))
    if has_data_changed and checkpoint.progress >= 1:
        raise InputError(
            f"The labels or images changed after the run in {run_directory} finished. Train on "
            f"them in another directory, or continue with budget.amount above "
            f"{recipe.budget.amount:g}."
        )
    if has_data_changed:
        log.info("The labels or images changed, so earlier scores no longer select the weights.")
    # Without validation, the weights of the remaining steps could never replace the best ones.
    is_continued_unscored = checkpoint.progress < 1 and not recipe.validations
    if has_data_changed or is_continued_unscored:
        checkpoint.best_scores, checkpoint.best_weights = {}, {}


def count_training_images(sources: Sequence[Source]) -> int:
    return sum(len(source.get_split("train")) for source in sources)


def _flatten_recipe(recipe: Recipe) -> dict[str, Any]:
    return flatten_mapping(recipe.model_dump()) | {"moving": set(recipe.moving or [])}


def _has_newer_file(sources: Sequence[Source], run_directory: Path) -> bool:
    """Compare modification times, for a format 1 checkpoint, which has no `data_digest`."""
    saved_ns = (run_directory / FILE_NAME).stat().st_mtime_ns
    paths = (source.spec.path for source in sources)
    files = (
        file
        for path in paths
        for file in list_files_recursively(path if path.is_dir() else path.parent)
    )
    return any(
        file.stat().st_mtime_ns > saved_ns
        for file in files
        if file.exists() and not file.is_relative_to(run_directory.resolve())
    )
