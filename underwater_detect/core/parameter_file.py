"""ROS parameter files: their sections, and which of them configure a given node."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import read_yaml

PARAMETERS_KEY = "ros__parameters"
ALL_NODES = "/**"
WILDCARD_PATTERNS = {"**": "(/[^/]+)*", "*": "/(?!\\*\\*)[^/]+"}
ROS_BUILTIN_PARAMETERS = ("use_sim_time", "qos_overrides.", "start_type_description_service")

Sections = dict[str, dict[str, Any]]  # node name or pattern -> dotted parameter name -> value


def read_node_parameters(file: Path, default_name: str, names: Collection[str]) -> dict[str, Any]:
    """Return the values that `file` gives the node with the parameters `names`, under any name.

    Sections apply in file order, as in ROS. Sections that configure two such nodes differently
    are an error.
    """
    sections = _read_sections(file)
    nodes = [
        node
        for node, values in sections.items()
        if node.rpartition("/")[2] in (default_name, *WILDCARD_PATTERNS)
        or _has_parameters_of(values, names)
    ] or list(sections)
    # A pattern that matches another of these sections holds that node's defaults.
    nodes = [
        node
        for node in nodes
        if not any(_matches_node(node, other) and not _matches_node(other, node) for other in nodes)
    ]
    configurations = [_merge_sections(sections, node) for node in nodes]
    if any(values != configurations[0] for values in configurations):
        raise InputError(
            f"{file} has different settings for the nodes {', '.join(nodes)}. Give a file with "
            f"only one of these sections, or put the settings under '{ALL_NODES}'."
        )
    return configurations[0] if configurations else {}


def validate_parameter_files(argv: Sequence[str], node_name: str, names: Collection[str]) -> None:
    """Raise `InputError` if ROS would ignore values in a `--params-file` of `argv`.

    `node_name` is fully qualified, and `names` are the node's parameters.
    """
    for file in (Path(value) for option, value in pairwise(argv) if option == "--params-file"):
        sections = _read_sections(file)
        matching = [node for node in sections if _matches_node(node, node_name)]
        ignored = [
            node
            for node, values in sections.items()
            if node not in matching and _has_parameters_of(values, names)
        ]
        has_own_section = any(node not in (ALL_NODES, "/*") for node in matching)
        if ignored and not has_own_section:
            raise InputError(
                f"{file}: ROS would ignore the section for {', '.join(ignored)}, because this node "
                f"is {node_name}. Rename the section to '{node_name}' or '{ALL_NODES}'. If it is "
                f"for another node, add a section for '{node_name}'."
            )


def _read_sections(file: Path) -> Sections:
    """Values outside any `ros__parameters` belong to `ALL_NODES`."""
    sections: Sections = {}
    for keys, value in _iterate_leaves(read_yaml(file)):
        node = ALL_NODES
        if PARAMETERS_KEY in keys:
            index = keys.index(PARAMETERS_KEY)
            node = "/" + "/".join(key.strip("/") for key in keys[:index]) if index else ALL_NODES
            keys = keys[index + 1 :]
            if not keys and value not in (None, {}):
                raise InputError(
                    f"{file}: {node}'s {PARAMETERS_KEY} must hold 'name: value' lines, with a "
                    f"space after each colon; got {value!r}."
                )
            if not re.fullmatch(r"(/(\w+|\*\*?))+", node, re.ASCII):
                raise InputError(
                    f"{file}: {node!r} is not a node name. Use letters, digits and `_`, separated "
                    "by `/`, or the wildcards `*` and `**`."
                )
        values, name = sections.setdefault(node, {}), ".".join(keys)
        if not keys or value == {} or name.startswith(ROS_BUILTIN_PARAMETERS):
            continue
        if name in values and values[name] != value:
            raise InputError(
                f"{file}: the key '{name}' is repeated with different values, {values[name]!r} "
                f"and {value!r}. Delete one."
            )
        values[name] = value
    return sections


def _iterate_leaves(mapping: Mapping[Any, Any]) -> Iterator[tuple[list[str], Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            yield from (([str(key), *keys], leaf) for keys, leaf in _iterate_leaves(value))
        else:
            yield [str(key)], value


def _merge_sections(sections: Sections, node_name: str) -> dict[str, Any]:
    return {
        name: value
        for pattern, values in sections.items()
        if _matches_node(pattern, node_name)
        for name, value in values.items()
    }


def _matches_node(pattern: str, node_name: str) -> bool:
    """`*` matches one component of `node_name`, and `**` any number."""
    parts = (WILDCARD_PATTERNS.get(part, f"/{re.escape(part)}") for part in pattern.split("/")[1:])
    return re.fullmatch("".join(parts), node_name) is not None


def _has_parameters_of(values: Mapping[str, Any], names: Collection[str]) -> bool:
    """Whether most of a section's keys are among `names`, allowing for typos."""
    known_names = [
        name
        for name, value in values.items()
        if difflib.get_close_matches(name, names, 1, cutoff=0.85)
        and not str(value).startswith("/dev/")  # a camera driver's `device`
    ]
    return 2 * len(known_names) > len(values)
