"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from underwater_detect.core.schema import parse_assignments
from underwater_detect.core.settings import Settings, load_settings

Output = Annotated[Path, Option("--output", "-o", help="The output directory.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Topic = Annotated[str | None, Option(help="A bag's image topic, if it has several.")]
Camera = Annotated[
    Path | None, Option("--camera", help="A calibration file. Default: the bag's CameraInfo.")
]
RightTopic = Annotated[str | None, Option(help="A stereo pair's right image topic.")]
DepthTopic = Annotated[str | None, Option(help="A depth image topic.")]
ImuTopic = Annotated[str | None, Option(help="A sensor_msgs/Imu topic.")]
Fps = Annotated[float, Option(help="The frame rate, for frames that have no timestamp.")]
Model = Annotated[str | None, Option(help="A shipped model's name, or a model file.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N.")]
Params = Annotated[
    Path | None, Option(help="A YAML file of settings, or the node's parameter file.")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Override one value. Repeatable.")
]
Rename = Annotated[
    list[str] | None,
    Option(
        metavar="LABEL=CLASS",
        help="Rename or merge a label; * is every other label, and no class drops it. Repeatable.",
    ),
]


def resolve_settings(
    params: Path | None, assignments: list[str] | None, **named_options: object
) -> Settings:
    """Merge `params`, `assignments` and the `named_options` that are set. Later ones win."""
    overrides = {name: value for name, value in named_options.items() if value is not None}
    return load_settings(params, parse_assignments(assignments or []) | overrides)


def split_comma_list(arguments: list[str] | None) -> list[str]:
    names = (name.strip() for argument in arguments or [] for name in argument.split(","))
    return list(dict.fromkeys(filter(None, names)))
