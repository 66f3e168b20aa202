"""The base class of all configurations, and access to nested fields by dotted name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from underwater_detect.core.errors import InputError, format_validation_error

SchemaT = TypeVar("SchemaT", bound="Schema")


class Schema(BaseModel):
    """An immutable model that rejects unknown field names and non-finite numbers."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls: type[SchemaT], values: Mapping[str, Any], origin: object) -> SchemaT:
        """Validate `values`, with nested or dotted keys. An `InputError` starts with `origin`."""
        try:
            return cls.model_validate(unflatten_mapping(flatten_mapping(values)))
        except ValidationError as error:
            raise InputError(f"{origin}: {format_validation_error(error)}") from error

    def with_overrides(self: SchemaT, values: Mapping[str, Any], origin: object) -> SchemaT:
        """Return a validated copy in which `values` replace the current ones."""
        return self.parse(flatten_mapping(self.model_dump()) | flatten_mapping(values), origin)


def flatten_mapping(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Convert `{"mask": {"margin": 4}}` to `{"mask.margin": 4}`."""
    flat = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten_mapping(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def unflatten_mapping(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `flatten_mapping`."""
    nested: dict[str, Any] = {}
    for dotted_name, value in flat.items():
        *groups, name = dotted_name.split(".")
        parent = nested
        for group in groups:
            parent = parent.setdefault(group, {})
            if not isinstance(parent, dict):
                raise InputError(
                    f"{dotted_name}: '{group}' has both a value and nested keys. Remove one."
                )
        parent[name] = value
    return nested


def parse_key_value_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """Parse `NAME=VALUE` command-line arguments."""
    values = {}
    for pair in pairs:
        name, separator, value = pair.partition("=")
        if not separator:
            raise InputError(f"'{pair}' is not of the form NAME=VALUE.")
        values[name.strip()] = value.strip()
    return values


def parse_assignments(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse `--set` arguments. `[a, b]` becomes a list; the schema converts all other text."""
    try:
        return {
            name: yaml.load(text, yaml.BaseLoader) if text.startswith("[") else text
            for name, text in parse_key_value_pairs(pairs).items()
        }
    except yaml.YAMLError as error:
        raise InputError(f"Write a list as [a, b]: {error}") from error


def iterate_leaf_fields(schema: type[Schema], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted name and the definition of each field that is not a nested schema."""
    for name, field in schema.model_fields.items():
        if isinstance(field.default, Schema):
            yield from iterate_leaf_fields(type(field.default), f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", field


def get_field_range(field: FieldInfo) -> tuple[float, float] | None:
    """Return a numeric field's inclusive minimum and maximum, or None unless it has both."""
    minimums = [constraint.ge for constraint in field.metadata if hasattr(constraint, "ge")]
    maximums = [constraint.le for constraint in field.metadata if hasattr(constraint, "le")]
    return (minimums[-1], maximums[-1]) if minimums and maximums else None
