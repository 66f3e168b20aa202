"""A node's ROS parameters, derived from a schema."""

import difflib
import sys
from collections.abc import Callable, Sequence
from typing import Any, Generic

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)

from underwater_detect.core.errors import InputError
from underwater_detect.core.parameter_file import ROS_BUILTIN_PARAMETERS, validate_parameter_files
from underwater_detect.core.schema import (
    SchemaT,
    flatten_mapping,
    get_field_range,
    iterate_leaf_fields,
)


class NodeParameters(Generic[SchemaT]):
    """Declares a parameter for each field of `schema`. `current` always holds valid values."""

    def __init__(
        self, node: Any, schema: type[SchemaT], on_change: Callable[[SchemaT], None] | None = None
    ) -> None:
        """`on_change` rejects new values by raising `InputError`. None makes them read-only."""
        self._fields, self._on_change = dict(iterate_leaf_fields(schema)), on_change
        validate_parameter_files(sys.argv, node.get_fully_qualified_name(), self._fields)
        overrides = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
        known_overrides = {name: overrides[name] for name in overrides if name in self._fields}
        self.current = schema.parse(known_overrides, "Parameters")
        self.unknown_names = [
            name
            for name in overrides
            if name not in self._fields and not name.startswith(ROS_BUILTIN_PARAMETERS)
        ]
        for name in self.unknown_names:
            matches = difflib.get_close_matches(name, self._fields, 1)
            suggestion = f" Did you mean {matches[0]}?" if matches else ""
            node.get_logger().warning(f"There is no parameter {name}; it is ignored.{suggestion}")
        for name, value in flatten_mapping(self.current.model_dump()).items():
            descriptor = self._build_descriptor(name, value)
            if isinstance(value, tuple):
                value = list(value) or [""]  # rclpy cannot infer the type of an empty list
            node.declare_parameter(name, value, descriptor, ignore_override=True)
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def _build_descriptor(self, name: str, value: object) -> Any:
        # Dynamic typing accepts `1` for `1.0`; the schema validates the type.
        descriptor = ParameterDescriptor(
            description=self._fields[name].description,
            dynamic_typing=True,
            read_only=self._on_change is None,
        )
        bounds = get_field_range(self._fields[name])
        if bounds and isinstance(value, int):
            low, high = bounds
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
        elif bounds:
            low, high = map(float, bounds)
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
        return descriptor

    def _on_set_parameters(self, parameters: Sequence[Any]) -> Any:
        changes = {p.name: p.value for p in parameters if p.name in self._fields}
        if changes and self._on_change:
            try:
                new_values = self.current.with_overrides(changes, "Refused")
                self._on_change(new_values)
            except InputError as error:
                return SetParametersResult(successful=False, reason=str(error))
            self.current = new_values
        return SetParametersResult(successful=True)
