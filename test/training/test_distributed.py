"""Training in two CPU processes under torchrun."""

import csv
import socket
import subprocess
import sys

from support import TINY_RECIPE_OVERRIDES, make_set_arguments

from underwater_detect.training.checkpoint import Checkpoint

# Runs `train` with 1 + rank workers, and appends each step's crop width to `<rank>.txt`.
CROP_RECORDER_SCRIPT = """
import os, pathlib, sys
from underwater_detect.cli.main import main
from underwater_detect.training import trainer
from underwater_detect.training.training_state import TrainingState

rank, train_step = int(os.environ["RANK"]), TrainingState.train_step

def record_train_step(state, batch, *arguments):
    with pathlib.Path(__file__).with_name(f"{rank}.txt").open("a") as stream:
        print(batch.images.shape[2], file=stream)
    return train_step(state, batch, *arguments)

TrainingState.train_step = record_train_step
trainer.MAX_STEP_DURATION_S = 0.001  # every step then uses exactly 1 ms of the budget
main([*sys.argv[1:], "--device", "cpu", "--workers", str(1 + rank)])
"""


def run_torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    command = [sys.executable, "-m", "torch.distributed.run", *options, *map(str, arguments)]
    subprocess.run(command, check=True)


def test_train_two_processes_start_final_phase_at_same_step(make_train_arguments, tmp_path):
    (tmp_path / "record.py").write_text(CROP_RECORDER_SCRIPT)
    overrides = {"budget.unit": "minutes", "augment.finish": 0.4, "echo.batches": 2, "batch": 2}
    budget_minutes = 0.0095 / 60  # 10 steps, of which 6 start before 60% of the budget
    run_torchrun(
        tmp_path / "record.py",
        *make_train_arguments(tmp_path / "run", f"{budget_minutes:.8f}", overrides),
    )
    for rank in (0, 1):
        assert (tmp_path / f"{rank}.txt").read_text().split() == ["96"] * 6 + ["128"] * 4


def test_ablate_two_processes_write_one_complete_table(run_cli, voc_directory, tmp_path):
    table_path = tmp_path / "table.yaml"
    table_path.write_text(
        "recipe: reefnet\nrows: [{title: =a}, {title: b, box_loss: siou, batch: 2}]"
    )
    overrides = {"budget.amount": 2, "budget.unit": "epochs", "batch": 4, "keep_classes": "false"}
    run_torchrun(
        *("-m", "underwater_detect", "ablate", table_path, "-o", tmp_path / "output"),
        *("--data", voc_directory, "--device", "cpu", "--bootstrap", 5),
        *make_set_arguments(TINY_RECIPE_OVERRIDES | overrides),
    )
    [csv_path] = tmp_path.rglob("*ablation*")
    lines = csv_path.read_text().splitlines()
    assert lines[0].startswith("row,parameters,GFLOPs,ms,")
    rows = list(csv.DictReader(lines))
    assert [row["row"] for row in rows] == ["'=a", "b"]
    assert len({(row["parameters"], row["GFLOPs"]) for row in rows}) == 1
    for row, directory_name in zip(rows, "ab", strict=True):
        assert f"{voc_directory.name} mAP50" in row and all(row.values())
        checkpoint = Checkpoint.load(tmp_path / "output" / directory_name)
        assert checkpoint.recipe.batch == 4  # every row has the first row's
        assert (checkpoint.step, checkpoint.progress) == (5, 1)  # 2 × 19 images, 2 × 4 per step
    assert "trained rows" in run_cli("ablate", table_path, "-o", tmp_path / "output", status=2)
