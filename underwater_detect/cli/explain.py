"""`underwater-detect explain`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from underwater_detect.cli import options
from underwater_detect.cli.console import print_message
from underwater_detect.core.errors import InputError, import_optional
from underwater_detect.core.file_io import deduplicate_names
from underwater_detect.core.images import encode_image, list_image_files, read_image


def explain(
    images: Annotated[list[Path], Argument(help="Image files or directories.")],
    output: options.Output,
    model: Annotated[
        list[str] | None, Option(help="A model. Repeat it to compare models side by side.")
    ] = None,
    class_name: Annotated[
        str | None, Option("--class", help="The class to explain. Default: every class.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw class-activation heat maps, which show the regions behind a model's detections."""
    from underwater_detect.core.output_directory.transaction import open_output

    heat_maps = import_optional("underwater_detect.training.heat_maps", "train")
    files = [
        file for path in images for file in (list_image_files(path) if path.is_dir() else [path])
    ]
    if not files:
        raise InputError(f"There is no image in {images[0]}. Give image files or their directory.")
    names = [f"{stem}.png" for stem in deduplicate_names(f"{file.stem}-heat" for file in files)]
    layer_cams = [heat_maps.LayerCam(name, class_name) for name in model or ["reefnet"]]
    with open_output(
        output, "explain", names, overwrite=overwrite, keep_other_entries=True
    ) as writer:
        for file, name in zip(files, names, strict=True):
            image = heat_maps.render_heat_map_panels(read_image(file), layer_cams)
            writer.write_bytes(name, encode_image(image, ".png"))
    print_message(f"Wrote {len(names)} images to {output}.")
