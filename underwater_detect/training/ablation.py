"""Ablation tables: recipes that are trained at an equal budget and measured in the same way."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import CONFIG_DIRECTORY, deduplicate_names, read_yaml
from underwater_detect.core.schema import Schema, flatten_mapping
from underwater_detect.evaluation.image_evaluation import evaluate_images
from underwater_detect.inference.backends.openvino_backend import OpenVinoBackend
from underwater_detect.inference.backends.selection import get_default_thread_count
from underwater_detect.inference.detector import Detector
from underwater_detect.inference.model_file import ModelMetadata, open_model
from underwater_detect.networks.factory import build_network
from underwater_detect.networks.inference_wrapper import InferenceWrapper
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.training.checkpoint import Checkpoint
from underwater_detect.training.devices import is_main_process
from underwater_detect.training.output_files import encode_csv, open_updated_files, update_file
from underwater_detect.training.recipe import Recipe, load_recipe
from underwater_detect.training.run import TrainingRun
from underwater_detect.training.validation import get_validation_samples

FILE_NAME = "ablation.csv"
LATENCY_IMAGE_SHAPE, LATENCY_RUN_COUNT = (384, 640, 3), 60

TableRow = dict[str, Any]


class AblationTable(Schema):
    recipe: str
    rows: list[dict[str, Any]]  # each has a `title`; its other keys override the recipe


class AblationRow(NamedTuple):
    title: str
    directory_name: str
    recipe: Recipe


def load_rows(names: Sequence[str], overrides: Mapping[str, Any]) -> list[AblationRow]:
    """Load recipes and tables by name. Every row gets the first row's budget, batch and seed."""
    titled_recipes = [pair for name in names for pair in _load_titled_recipes(name, overrides)]
    first_recipe = titled_recipes[0][1]
    common_values = {
        "budget": first_recipe.budget,
        "batch": first_recipe.batch,
        "seed": first_recipe.seed,
    }
    directory_names = deduplicate_names(
        re.sub(r"\W+", "-", title).strip("-").lower() or "row" for title, _ in titled_recipes
    )
    return [
        AblationRow(title, directory_name, recipe.model_copy(update=common_values))
        for (title, recipe), directory_name in zip(titled_recipes, directory_names, strict=True)
    ]


def _load_titled_recipes(name: str, overrides: Mapping[str, Any]) -> list[tuple[str, Recipe]]:
    shipped = {path.stem: path for path in (CONFIG_DIRECTORY / "ablations").glob("*.yaml")}
    file = shipped.get(name, Path(name))
    content = read_yaml(file) if file.is_file() else {}
    if "rows" not in content:
        return [(Path(name).stem, load_recipe(name, overrides))]
    table, titled_recipes = AblationTable.parse(content, file), []
    sibling_path = file.parent / table.recipe
    for row_number, row in enumerate(table.rows, 1):
        row_overrides = flatten_mapping(row)
        title = str(row_overrides.pop("title", f"row {row_number}"))
        base = str(sibling_path) if sibling_path.is_file() else table.recipe
        titled_recipes.append((title, load_recipe(base, {**overrides, **row_overrides})))
    if not titled_recipes:
        raise InputError(f"{file} has no rows. Add at least one entry to `rows`.")
    return titled_recipes


@contextmanager
def open_table(directory: Path, is_trained: bool) -> Iterator[Callable[[Sequence[TableRow]], None]]:
    """Yield a function that writes the table. Only the main process writes.

    Trained rows can be tabulated again from their runs; untrained ones may not replace them.
    """
    if not is_main_process():
        yield lambda _: None
        return
    path = directory / FILE_NAME
    content = path.read_bytes() if path.exists() else b""
    if not is_trained and b"mAP50" in content:
        raise InputError(f"{path} holds trained rows. Give --data again, or another directory.")
    has_our_header = content.startswith(b"row,parameters,GFLOPs,ms")
    with open_updated_files(directory, "ablate", [FILE_NAME], has_our_header) as writer:
        yield lambda rows: update_file(writer, FILE_NAME, encode_csv(rows))


def measure_row(
    row: AblationRow,
    run: TrainingRun | None,
    resample_count: int,
    export_model: Callable[[torch.nn.Module, ModelMetadata, Path], object],
) -> TableRow:
    """Return a row's size, speed and, if `run` is given, accuracy.

    GFLOPs are for 640×640, as in the papers. Latency is the minimum for float OpenVINO at 640×384.
    """
    checkpoint, sources = (run.checkpoint, run.sources) if run else (None, [])
    untrained = row.recipe.model_copy(update={"classes": row.recipe.classes or ["object"]})
    described = checkpoint or Checkpoint(recipe=untrained, sources=[])
    metadata = described.build_metadata()
    network = build_network(described.recipe.network, len(metadata.classes)).eval()
    if checkpoint:
        network.load_state_dict(checkpoint.get_export_weights())
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(torch.zeros(1, 3, 640, 640))
    with tempfile.TemporaryDirectory() as temporary_directory:
        export_model(InferenceWrapper(network), metadata, Path(temporary_directory, "row.onnx"))
        backend = OpenVinoBackend(
            open_model(f"{temporary_directory}/row.onnx"), get_default_thread_count()
        )
    table_row = {
        "row": row.title,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "GFLOPs": round(counter.get_total_flops() / 1e9, 2),
        "ms": round(_measure_latency_ms(backend), 1),
    }
    pipeline = Pipeline(detector=Detector(metadata, backend))
    for source in sources:
        samples = get_validation_samples(source, metadata.classes)
        scores = evaluate_images(pipeline, source, samples) if samples else None
        if not (scores and scores.per_class):
            continue
        metrics = scores.compute_overall_metrics()
        table_row |= {
            f"{source.name} {name}": round(metrics[name], 3) for name in ("mAP50", "mAP50-95")
        }
        if resample_count:
            low, high = scores.bootstrap_map50_interval(resample_count)
            table_row[f"{source.name} mAP50, 95%"] = f"{low:.3f} to {high:.3f}"
    return table_row


def _measure_latency_ms(backend: OpenVinoBackend) -> float:
    image, durations_s = np.zeros(LATENCY_IMAGE_SHAPE, np.uint8), []
    for _ in range(LATENCY_RUN_COUNT):
        start_time = time.perf_counter()
        backend.run(image)
        durations_s.append(time.perf_counter() - start_time)
    return 1000 * min(durations_s)  # other load can only increase a measurement
