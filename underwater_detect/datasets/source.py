"""Data sets prepared for a model: labels renamed, splits assigned, unlabelled classes known."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from underwater_detect.core.errors import InputError, format_validation_error
from underwater_detect.core.file_io import deduplicate_names, read_yaml
from underwater_detect.core.types import Image, Size
from underwater_detect.datasets.box_masks import attach_box_masks
from underwater_detect.datasets.class_names import (
    deduplicate_class_names,
    find_class_index,
    normalize_class_name,
)
from underwater_detect.datasets.format_detection import YAML_SUFFIXES, read_labels
from underwater_detect.datasets.sample import Sample, Split
from underwater_detect.datasets.splits import SplitVersion, assign_splits
from underwater_detect.datasets.suim import CLASS_COLOR_CODES, read_color_codes


class SourceSpec(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """An entry under `sources:` in a mix file."""

    path: Path
    rename: dict[str, str] = Field({}, description="Label to class; an empty class drops it.")
    absent: list[str] = Field([], description="Classes known not to occur in these images.")
    exclude: list[str] = Field([], description="Images to leave out, by file name without suffix.")
    weight: float | None = Field(None, gt=0, description="Relative sampling weight.")
    zoom: float = Field(1, ge=0.1, le=2, description="Scales its images for training.")
    mosaic: float | None = Field(None, ge=0, le=1, description="Replaces `augment.mosaic`.")
    box_masks: Path | None = Field(None, description="A directory of masks that refine the boxes.")
    credit: str = ""
    name: str = Field("", description="Prefixes its metrics. Default: the end of its path.")

    def get_identity(self) -> tuple[object, ...]:
        """Return the values that must not change on resume; the data set may be moved."""
        return self.path.name, self.rename, self.absent, self.weight, self.zoom, self.mosaic


@dataclass(frozen=True)
class Source:
    spec: SourceSpec
    labels: list[str]  # after renaming
    samples: list[Sample]  # each has a split
    skipped: list[str]

    @property
    def name(self) -> str:
        """Unique among the sources of one `load_source_specs` call."""
        return self.spec.name or self.spec.path.name

    def get_split(self, split: Split) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]

    def get_evaluation_split(self) -> Split:
        """Return `val`, or `test` for a data set that has a test split but no `val`."""
        return "test" if self.get_split("test") and not self.get_split("val") else "val"

    def get_class_ids(self, classes: Sequence[str]) -> dict[str, int]:
        """Return the index in `classes` of each label that maps to a class."""
        indices = {label: find_class_index(label, classes) for label in self.labels}
        return {label: index for label, index in indices.items() if index is not None}

    def get_known_class_flags(self, classes: Sequence[str]) -> list[bool]:
        """Per class, whether it is labelled or known to be absent; if neither, it is unknown."""
        known = {find_class_index(label, classes) for label in [*self.labels, *self.spec.absent]}
        return [index in known for index in range(len(classes))]

    def load_dynamic_mask(
        self, sample: Sample, size: Size, classes: Sequence[str], moving: Sequence[str]
    ) -> Image:
        """Return the colour mask at `size` as H×W uint8: 1 on `moving` classes, 0 elsewhere."""
        assert sample.color_mask_path is not None
        value_by_code = np.zeros(8, np.uint8)
        for label, code in CLASS_COLOR_CODES.items():
            index = find_class_index(rename_label(label, self.spec.rename), classes)
            if index is None or classes[index] in moving:
                value_by_code[code] = 1
        mask = value_by_code[read_color_codes(sample.color_mask_path)]
        return cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)


def rename_label(label: str, rename: Mapping[str, str]) -> str:
    new_names = {normalize_class_name(old): new for old, new in rename.items()}
    return new_names.get(normalize_class_name(label), new_names.get("*", label))


def load_source_specs(paths: Sequence[Path], rename: Mapping[str, str]) -> list[SourceSpec]:
    """Return one spec per data set in `paths`, expanding mix files."""
    specs = []
    for path in paths:
        is_yaml = path.suffix.lower() in YAML_SUFFIXES and path.is_file()
        entries = read_yaml(path).get("sources") if is_yaml else None
        if entries is None:
            specs.append(SourceSpec(path=path.resolve(), rename=dict(rename)))
            continue
        for entry in entries if isinstance(entries, list) else [entries]:
            try:
                spec = SourceSpec.model_validate(entry)
            except ValidationError as error:
                raise InputError(
                    f"{path}, under sources: {format_validation_error(error)}"
                ) from error
            changes = {
                "path": _resolve_path(spec.path, path),
                "box_masks": spec.box_masks and _resolve_path(spec.box_masks, path),
                "rename": {**spec.rename, **rename},
            }
            specs.append(spec.model_copy(update=changes))
    names = deduplicate_names(spec.name or _find_unique_suffix(spec.path, specs) for spec in specs)
    return [spec.model_copy(update={"name": name}) for spec, name in zip(specs, names, strict=True)]


def _resolve_path(path: Path, mix_file: Path) -> Path:
    return (mix_file.parent / Path(os.path.expandvars(path)).expanduser()).resolve()


def _find_unique_suffix(path: Path, specs: Sequence[SourceSpec]) -> str:
    """Return the fewest trailing components of `path` that no other path in `specs` ends with."""
    other_paths = {spec.path for spec in specs} - {path}
    length = 1
    while any(other.parts[-length:] == path.parts[-length:] for other in other_paths):
        length += 1
    return "/".join(path.parts[-length:])


def load_source(spec: SourceSpec, split_version: SplitVersion = 2) -> Source:
    """Read a data set. `split_version=1` reproduces the automatic split of older checkpoints."""
    dataset = read_labels(spec.path)
    new_names = {label: rename_label(label, spec.rename) for label in dataset.names}
    samples = [
        replace(
            sample,
            boxes=tuple(
                box._replace(label=new_names[box.label])
                for box in sample.boxes
                if new_names[box.label] and box.xyxy[2] > box.xyxy[0] and box.xyxy[3] > box.xyxy[1]
            ),
        )
        for sample in dataset.samples
        if sample.image_path.stem not in spec.exclude
    ]
    labels = list(dict.fromkeys(filter(None, new_names.values())))
    samples = assign_splits(samples, split_version)
    if spec.box_masks:
        samples = attach_box_masks(samples, spec.box_masks)
    return Source(spec, labels, samples, dataset.skipped)


def list_labeled_classes(sources: Sequence[Source]) -> list[str]:
    """Return the distinct labels that have at least one box."""
    used = {box.label for source in sources for sample in source.samples for box in sample.boxes}
    return deduplicate_class_names(
        label for source in sources for label in source.labels if label in used
    )
