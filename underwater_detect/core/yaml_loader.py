"""A safe YAML loader that never lets a repeated key replace an earlier value."""

from typing import Any

import yaml

MERGE_TAG = "tag:yaml.org,2002:merge"
NodePair = tuple[yaml.Node, yaml.Node]


class UniqueKeyLoader(yaml.SafeLoader):
    """Merges mappings that share a key, and rejects a key with two different values."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        node.value = _merge_repeated_keys(node.value)
        return node


def _construct_list(loader: yaml.SafeLoader, node: Any) -> list[Any]:
    return loader.construct_sequence(node, deep=True)


# launch_ros writes list parameters with this tag.
UniqueKeyLoader.add_constructor("tag:yaml.org,2002:python/tuple", _construct_list)


def _merge_repeated_keys(pairs: list[NodePair]) -> list[NodePair]:
    merged: dict[object, NodePair] = {}
    for key, value in pairs:
        is_plain_key = isinstance(key, yaml.ScalarNode) and key.tag != MERGE_TAG
        identity = key.value if is_plain_key else key
        first_key, first_value = merged.setdefault(identity, (key, value))
        if first_value is value:
            continue
        if isinstance(first_value, yaml.MappingNode) and isinstance(value, yaml.MappingNode):
            children = _merge_repeated_keys(first_value.value + value.value)
            merged[identity] = first_key, yaml.MappingNode(value.tag, children, value.start_mark)
        elif yaml.serialize(first_value) != yaml.serialize(value):
            raise yaml.YAMLError(
                f"the key '{key.value}' is repeated with different values, on lines "
                f"{first_key.start_mark.line + 1} and {key.start_mark.line + 1}. Delete one."
            )
    return list(merged.values())
