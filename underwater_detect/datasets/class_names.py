"""Matching the class names in label files to a model's classes."""

from collections.abc import Iterable, Sequence

MERGED_DYNAMIC_CLASS = "dynamic"

SYNONYMS = {
    "urchin": "echinus",
    "seaurchin": "echinus",
    "seacucumber": "holothurian",
    "seastar": "starfish",
    "humandiver": "diver",
    "rov": "robot",
    "auv": "robot",
}
# A label that a model has no class for maps to its parent class.
PARENT_CLASSES = {
    **dict.fromkeys(
        ("shark", "ray", "stingray", "turtle", "cuttlefish", "penguin", "puffin"), "fish"
    ),
    **dict.fromkeys(("fish", "jellyfish", "diver", "robot"), MERGED_DYNAMIC_CLASS),
}


def normalize_class_name(name: str) -> str:
    """Return a comparison key: `Sea_Urchin`, `urchin` and `echinus` all give `echinus`."""
    key = "".join(character for character in name.casefold() if character not in " _-")
    return SYNONYMS.get(key, key)


def find_class_index(label: str, classes: Sequence[str]) -> int | None:
    """Return the index in `classes` of `label` or of its nearest parent class, or None."""
    indices = {normalize_class_name(name): index for index, name in enumerate(classes)}
    name = normalize_class_name(label)
    while name not in indices and name in PARENT_CLASSES:
        name = PARENT_CLASSES[name]
    return indices.get(name)


def is_known_dynamic_class(name: str) -> bool:
    return find_class_index(name, [MERGED_DYNAMIC_CLASS]) is not None


def deduplicate_class_names(names: Iterable[str]) -> list[str]:
    """Keep the first spelling of each normalized name."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(normalize_class_name(name), name)
    return list(spellings.values())
