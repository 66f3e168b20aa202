"""`underwater-detect ablate`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from underwater_detect.cli import options
from underwater_detect.cli.console import print_message, print_table
from underwater_detect.cli.train import Threads, Workers, load_sources, train_recipe
from underwater_detect.core.errors import import_optional
from underwater_detect.core.schema import parse_assignments


def ablate(
    recipes: Annotated[
        list[str], Argument(help="Recipes, or tables of them: agw, pconv, enhancement, or a file.")
    ],
    output: options.Output,
    data: Annotated[
        list[Path] | None,
        Option(help="The data to train on. Without it, only size and speed are measured."),
    ] = None,
    assignments: options.Assignments = None,
    rename: options.Rename = None,
    device: options.Device = None,
    workers: Workers = None,
    threads: Threads = None,
    bootstrap: Annotated[
        int, Option(min=0, help="Bootstrap resamples for the mAP50 interval.")
    ] = 200,
) -> None:
    """Train recipes at an equal budget, and tabulate size, speed and accuracy. It resumes."""
    ablation = import_optional("underwater_detect.training.ablation", "train")
    from underwater_detect.export.onnx_export import write_float_model
    from underwater_detect.training.devices import is_main_process, open_training_device
    from underwater_detect.training.output_files import list_columns

    rows = ablation.load_rows(recipes, parse_assignments(assignments or []))
    sources = load_sources(data or [], rename)
    table: list[dict[str, object]] = []
    with (
        ablation.open_table(output, is_trained=bool(sources)) as write_table,
        open_training_device(device or "auto", threads) as torch_device,
    ):
        for row_number, row in enumerate(rows, 1):
            if is_main_process():
                print_message(f"Row {row_number} of {len(rows)}: {row.title}")
            run = None
            if sources:
                run = train_recipe(
                    output / row.directory_name, row.recipe, sources, torch_device, workers
                )
            if is_main_process():  # only it has the best weights
                table.append(ablation.measure_row(row, run, bootstrap, write_float_model))
                write_table(table)
    if table:
        columns = list_columns(table)  # a row has no scores for a source without its classes
        print_table(columns, [[values.get(name, "") for name in columns] for values in table])
