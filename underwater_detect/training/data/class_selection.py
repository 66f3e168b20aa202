"""Deciding which classes a run trains, and which of them are masked."""

from collections.abc import Sequence

from underwater_detect.core.errors import InputError
from underwater_detect.datasets.class_names import (
    deduplicate_class_names,
    find_class_index,
    is_known_dynamic_class,
)
from underwater_detect.datasets.source import Source, list_labeled_classes
from underwater_detect.inference.model_file import ModelMetadata
from underwater_detect.training.recipe import Recipe


def resolve_classes(
    recipe: Recipe, sources: Sequence[Source], start: ModelMetadata | None = None
) -> Recipe:
    """Fill in `classes` and `moving`. `start` describes the model whose classes are kept."""
    labels = list_labeled_classes(sources)
    classes = recipe.classes or deduplicate_class_names(
        [*(start.classes if start else []), *labels]
    )
    labelled_ids = {find_class_index(label, classes) for label in labels} - {None}
    if not labelled_ids:
        raise InputError(
            f"There is no box of any class to train: the data has {labels} and the recipe has "
            f"classes={classes}. Match them with --rename LABEL=CLASS."
        )
    if unknown_names := [name for name in recipe.moving or [] if name not in classes]:
        raise InputError(
            f"moving={unknown_names} is not among classes={classes}. Correct `moving`."
        )

    def is_dynamic_class(class_id: int, name: str) -> bool:
        was_moving = name in start.moving if start and name in start.classes else None
        if recipe.moving is None:
            return is_known_dynamic_class(name) if was_moving is None else was_moving
        # `moving` lists the user's own classes, unless `classes` lists every class too.
        is_inherited = not recipe.classes and class_id not in labelled_ids
        return name in recipe.moving or (is_inherited and bool(was_moving))

    moving = [name for class_id, name in enumerate(classes) if is_dynamic_class(class_id, name)]
    return recipe.with_overrides({"classes": classes, "moving": moving}, "Recipe")
