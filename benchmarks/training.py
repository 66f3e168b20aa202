"""Time the parts of a CPU training step, and the `train`, `evaluate` and `export` commands."""

import tempfile
from pathlib import Path

import torch

from benchmarks.common import (
    get_data_path,
    measure_command,
    print_hardware,
    print_table,
    time_stages,
)
from underwater_detect.datasets.source import SourceSpec, load_source
from underwater_detect.training.data.batch_dataset import BatchDataset, BatchKey
from underwater_detect.training.data.class_selection import resolve_classes
from underwater_detect.training.initial_weights import build_initial_network
from underwater_detect.training.recipe import load_recipe
from underwater_detect.training.training_state import TrainingState

STEP_COUNT = 12


def time_training_step(data_path: Path) -> list[list[object]]:
    """Return the mean ms of the default recipe's step and of its optimizer, on one thread."""
    torch.set_num_threads(1)
    sources = [load_source(SourceSpec(path=data_path))]
    recipe = resolve_classes(load_recipe("reefnet", {}), sources)
    state = TrainingState(build_initial_network(recipe).network, recipe, torch.device("cpu"))
    batch = state.prepare_batch(*BatchDataset(sources, recipe)[BatchKey(0, 0, False)])
    state.train_step(batch, progress=0.5, total_steps=STEP_COUNT)  # warm-up
    times_ms = time_stages(
        {"optimizer": (state.optimizer, "step")},
        lambda _: state.train_step(batch, progress=0.5, total_steps=STEP_COUNT),
        range(STEP_COUNT),
    )
    step_ms, optimizer_ms = times_ms["total"], times_ms["optimizer"]
    return [[step_ms, optimizer_ms, 100 * optimizer_ms / step_ms]]


def main() -> None:
    print_hardware()
    data_path = get_data_path("deepfish")
    print_table(["step, ms", "optimizer, ms", "%"], time_training_step(data_path))
    with tempfile.TemporaryDirectory() as directory:
        run_path, model_path = Path(directory, "run"), Path(directory, "model.onnx")
        budget = "budget.unit=steps", "budget.amount=50", "validations=1"
        commands = {
            "`train`, 50 steps": ["train", data_path, "-o", run_path]
            + [f"--set={value}" for value in budget],
            "`export`": ["export", run_path, "-o", model_path],
            "`export --int8`": [
                "export",
                run_path,
                "-o",
                model_path,
                "--overwrite",
                "--int8",
                data_path,
            ],
            "`evaluate`": ["evaluate", get_data_path("duo"), "-o", Path(directory, "scores")],
        }
        rows = [
            [title, *measure_command("underwater-detect", *arguments)]
            for title, arguments in commands.items()
        ]
    print_table(["command", "s", "MB"], rows)


if __name__ == "__main__":
    main()
