"""Generate docs/settings.md from the schemas: `python -m tools.settings_reference`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from underwater_detect.core.schema import flatten_mapping, get_field_range, iterate_leaf_fields
from underwater_detect.core.settings import NodeSettings
from underwater_detect.training.recipe import Recipe

PAGE_PATH = Path(__file__).parents[1] / "docs/settings.md"
PAGE_TEMPLATE = """# Settings

<!-- Written by `python -m tools.settings_reference`. -->

## Pipeline and node

Each name is a ROS parameter, a `--set NAME=VALUE` on the command line, and a field of `Settings`.
`--params FILE` reads the node's YAML, or plain `name: value` lines. In Python a dotted name is
nested: `Settings(mask={{"margin": 4}})`.

{}
## Training recipes

These are the defaults for keys that a recipe omits. `extends: NAME` starts from another recipe,
and `--set` changes one value. See [Training](training.md).

{}"""


def render_table(schema) -> str:
    defaults = flatten_mapping(schema().model_dump())
    rows = ["| Name | Default | Values | |", "|---|---|---|---|"]
    for name, field in iterate_leaf_fields(schema):
        values = "{:g} to {:g}".format(*bounds) if (bounds := get_field_range(field)) else ""
        if get_origin(field.annotation) is Literal:
            values = ", ".join(get_args(field.annotation))
        default = json.dumps(defaults.get(name, field.default))
        rows.append(f"| `{name}` | `{default}` | {values} | {field.description} |")
    return "\n".join(rows) + "\n"


def render_page() -> str:
    return PAGE_TEMPLATE.format(render_table(NodeSettings), render_table(Recipe))


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())
