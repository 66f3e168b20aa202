"""`underwater-detect export`"""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from underwater_detect.cli import options
from underwater_detect.cli.console import print_message, print_table
from underwater_detect.cli.train import load_sources
from underwater_detect.core.concurrency import catch_stop_signals
from underwater_detect.core.errors import InputError, import_optional
from underwater_detect.inference.model_file import get_quantized_path, open_model

MAX_SCORE_LOSS = 0.01


def export(
    source: Annotated[
        str, Argument(help="A run directory, an ultralytics .pt file, or one of our models.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    moving: Annotated[
        list[str] | None, Option(help="The dynamic classes, separated by commas, or 'none'.")
    ] = None,
    int8: Annotated[
        list[Path] | None,
        Option(help="Also write an int8 model, calibrated on this data set or image directory."),
    ] = None,
    weight_bits: Annotated[
        Literal["8", "16"], Option(help="Storage of the weights; 8 halves a large model's file.")
    ] = "16",
    rename: options.Rename = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make a model file that the node and the other commands load."""
    onnx_export = import_optional("underwater_detect.export.onnx_export", "train")
    if output.suffix != ".onnx" or output.name.endswith(".int8.onnx"):
        raise InputError(f"--output {output} must end in .onnx, but not in .int8.onnx.")
    targets = [get_quantized_path(output), output] if int8 else [output]
    _check_replaceable(targets, overwrite)
    dynamic_classes = (
        None
        if moving is None
        else [name for name in options.split_comma_list(moving) if name != "none"]
    )
    module, metadata = onnx_export.load_exportable_model(source, dynamic_classes)
    image_directories = [path for path in int8 or [] if _is_unlabelled_image_directory(path)]
    sources = load_sources([path for path in int8 or [] if path not in image_directories], rename)
    output.parent.mkdir(parents=True, exist_ok=True)
    # The targets are replaced only after both files have been exported.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=output.parent) as staging_directory:
        staged_path = Path(staging_directory, output.name)
        metadata = onnx_export.write_float_model(module, metadata, staged_path, int(weight_bits))
        if int8:
            quantization = import_optional("underwater_detect.export.quantization", "train")
            score_pairs = quantization.write_quantized_model(
                module, metadata, staged_path, sources, image_directories
            )
        _check_replaceable(targets, overwrite)
        with catch_stop_signals():  # the first SIGINT or SIGTERM does not separate the two renames
            for target in targets:
                Path(staging_directory, target.name).replace(target)
    dynamic_names = ", ".join(metadata.moving) or "none"
    print_message(f"Wrote {output}: {', '.join(metadata.classes)}. Moving: {dynamic_names}.")
    if not int8:
        return
    print_message(
        f"Wrote {get_quantized_path(output)}, which OpenVINO on x86 will use "
        "unless precision is float."
    )
    rows = [
        [name, float_score, int8_score, float_score - int8_score]
        for name, (float_score, int8_score) in score_pairs.items()
    ]
    print_table(["score", "float", "int8", "cost"], rows)
    if sources and any(row[-1] > MAX_SCORE_LOSS for row in rows):
        print_message(
            f"int8 lowers a score by more than {MAX_SCORE_LOSS}. "
            f"Delete {get_quantized_path(output)} to use the float model."
        )


def _check_replaceable(paths: list[Path], overwrite: bool) -> None:
    """Raise `InputError` if a path exists, unless `overwrite` is set and it is our model."""
    existing = list(filter(os.path.lexists, paths))
    for path in existing:
        try:
            open_model(str(path.absolute()))
        except InputError as error:
            raise InputError(
                f"{path} is not a readable underwater_detect model, so even --overwrite does not "
                "replace it. Move it, or choose another output file."
            ) from error
    if existing and not overwrite:
        names = ", ".join(map(str, existing))
        raise InputError(f"{names} exists already. Add --overwrite to replace it.")


def _is_unlabelled_image_directory(path: Path) -> bool:
    from underwater_detect.core.images import list_image_files

    label_suffixes = (".txt", ".xml", ".json", ".yaml", ".yml")
    if not path.is_dir() or any(file.suffix.lower() in label_suffixes for file in path.iterdir()):
        return False
    return bool(list_image_files(path))
