"""Read an ONNX file's `metadata_props` without parsing its graph.

The base install has neither `onnx` nor `protobuf`, and both would parse every weight. This module
walks the top-level fields of the protobuf wire format instead.
"""

from collections.abc import Iterator
from pathlib import Path

VARINT, LENGTH_DELIMITED = 0, 2  # the only wire types that ModelProto's fields use
GRAPH_FIELD, METADATA_FIELD = 7, 14  # of ModelProto
KEY_FIELD, VALUE_FIELD = 1, 2  # of StringStringEntryProto
MAX_VARINT_BYTES = 10


def read_onnx_metadata(path: Path) -> dict[str, str]:
    """Return the model's properties. Raise `ValueError` if the file is truncated or not ONNX."""
    properties, has_graph = {}, False
    for field_number, payload in _iterate_fields(memoryview(path.read_bytes())):
        if field_number == GRAPH_FIELD:
            has_graph = True
        elif field_number == METADATA_FIELD:
            entry = {number: str(text, "utf-8") for number, text in _iterate_fields(payload)}
            properties[entry.get(KEY_FIELD, "")] = entry.get(VALUE_FIELD, "")
    if not has_graph:
        raise ValueError("The model has no graph.")
    return properties


def _iterate_fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the number and the payload of each length-delimited field."""
    offset = 0
    while offset < len(message):
        tag, offset = _read_varint(message, offset)
        field_number, wire_type = divmod(tag, 8)
        if field_number == 0 or wire_type not in (VARINT, LENGTH_DELIMITED):
            raise ValueError(f"Invalid protobuf tag {tag} before offset {offset}.")
        value, offset = _read_varint(message, offset)
        if wire_type == LENGTH_DELIMITED:
            if offset + value > len(message):
                raise ValueError(f"Field {field_number} of {value} bytes is truncated.")
            yield field_number, message[offset : offset + value]
            offset += value


def _read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    """Return the integer at `offset`, and the offset after it."""
    value = 0
    for index, byte in enumerate(message[offset : offset + MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError(f"Invalid varint at offset {offset}.")
