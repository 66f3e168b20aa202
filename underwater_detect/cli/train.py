"""`underwater-detect train`"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from underwater_detect.cli import options
from underwater_detect.cli.console import print_message, print_table, show_progress
from underwater_detect.core.concurrency import catch_stop_signals
from underwater_detect.core.errors import StoppedError, import_optional
from underwater_detect.core.schema import parse_assignments, parse_key_value_pairs
from underwater_detect.inference.backends.selection import get_cpu_count

if TYPE_CHECKING:
    import torch

    from underwater_detect.datasets.source import Source
    from underwater_detect.training.recipe import Recipe
    from underwater_detect.training.run import TrainingRun

Workers = Annotated[
    int | None, Option(min=0, help="Data loader processes. Default: from the CPU count.")
]
Threads = Annotated[
    int | None, Option(min=1, help="CPU threads for the network. Default: torch's.")
]
MAX_WORKERS = 12


def train(
    data: Annotated[list[Path], Argument(help="Data sets, or YAML files that list several.")],
    output: options.Output,
    recipe: Annotated[str, Option(help="A shipped recipe's name, or a YAML file.")] = "reefnet",
    assignments: options.Assignments = None,
    rename: options.Rename = None,
    device: options.Device = None,
    workers: Workers = None,
    threads: Threads = None,
) -> None:
    """Train or fine-tune a model. The same command resumes a run that was stopped."""
    import_optional("underwater_detect.training.run", "train")
    from underwater_detect.training.devices import is_main_process, open_training_device
    from underwater_detect.training.recipe import load_recipe

    resolved_recipe = load_recipe(recipe, parse_assignments(assignments or []))
    sources = load_sources(data, rename)
    with open_training_device(device or "auto", threads) as torch_device:
        checkpoint = train_recipe(
            output, resolved_recipe, sources, torch_device, workers
        ).checkpoint
    if is_main_process():
        print_table(["best weights", ""], checkpoint.best_scores.items())
        print_message(f"Next: underwater-detect export {output} -o {checkpoint.recipe.name}.onnx")


def load_sources(data: list[Path], rename: list[str] | None) -> "list[Source]":
    from underwater_detect.datasets.source import load_source, load_source_specs

    return [
        load_source(spec) for spec in load_source_specs(data, parse_key_value_pairs(rename or []))
    ]


def train_recipe(
    directory: Path,
    recipe: "Recipe",
    sources: "list[Source]",
    device: "torch.device",
    workers: int | None,
) -> "TrainingRun":
    from underwater_detect.training.devices import is_main_process
    from underwater_detect.training.run import open_run

    if workers is None:
        workers = (
            min(get_cpu_count() - 1, MAX_WORKERS) if device.type == "cuda" else get_cpu_count() // 4
        )
    with open_run(directory, recipe, sources, device) as run:
        checkpoint, printed_row_count = run.checkpoint, 0
        if is_main_process():
            _print_data_summary(run.sources, checkpoint.recipe)
        with catch_stop_signals() as stop_event, show_progress("Training, %") as report_progress:
            for _ in run.train(workers, stop_event.is_set):
                report_progress(int(100 * checkpoint.progress), 100)
                for row in checkpoint.history[printed_row_count:]:
                    if "score" in row:
                        print_message(f"Step {row['step']:.0f}: score {row['score']:.3f}")
                printed_row_count = len(checkpoint.history)
    if checkpoint.progress < 1:
        raise StoppedError(
            f"Stopped and saved at step {checkpoint.step}. The same command resumes."
        )
    return run


def _print_data_summary(sources: "Sequence[Source]", recipe: "Recipe") -> None:
    rows = []
    for source in sources:
        class_ids = source.get_class_ids(recipe.classes)
        for split in ("train", "val", "test"):
            samples = source.get_split(split)
            box_counts = Counter(box.label for sample in samples for box in sample.boxes)
            image_counts = Counter(
                label for sample in samples for label in {box.label for box in sample.boxes}
            )
            if samples:
                rows.append([f"{source.name}, {split}", "", "", len(samples), box_counts.total()])
            for label, count in box_counts.most_common():
                name = recipe.classes[class_ids[label]] if label in class_ids else "(not trained)"
                rows.append(["", label, name, image_counts[label], count])
        if source.skipped:
            print_message(
                f"{source.name}: skipped {len(source.skipped)}, such as {source.skipped[0]}."
            )
    if not any(source.get_split(source.get_evaluation_split()) for source in sources):
        print_message("The data has no val or test split, so the run will not be scored.")
    print_table(["data", "label", "class", "images", "boxes"], rows)
    print_message(
        f"Moving classes: {', '.join(recipe.moving or []) or 'none'}. Change: --set 'moving=[a, b]'"
    )
