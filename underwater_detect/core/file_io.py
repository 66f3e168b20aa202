"""Package resources, atomic writes, text file readers and file name utilities."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from underwater_detect.core.errors import InputError
from underwater_detect.core.yaml_loader import UniqueKeyLoader

# In a checkout these are symlinks to the top-level directories; builds copy their targets.
MODELS_DIRECTORY = Path(__file__).parents[1] / "models"
CONFIG_DIRECTORY = Path(__file__).parents[1] / "config"
CACHE_DIRECTORY = Path(
    os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "underwater_detect"
)


def resolve_resource_path(name: str, directory: Path, suffix: str, kind: str) -> Path:
    """Return the file in `directory` whose stem is `name`, or else `name` as a path.

    `kind` names the resource type in the error message.
    """
    shipped_paths = {
        path.stem: path for path in directory.glob(f"*{suffix}") if "." not in path.stem
    }
    path = shipped_paths.get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(
            f"There is no {kind} '{name}'. Give the path of a {suffix} file, or one of: "
            + ", ".join(sorted(shipped_paths))
        )
    return path


def read_yaml(path: Path) -> dict[Any, Any]:
    """Return a YAML file's top-level mapping, parsed with the safe loader."""
    try:
        with path.open("rb") as stream:
            content = yaml.load(stream, UniqueKeyLoader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if content is None:
        return {}
    if not isinstance(content, dict):
        raise InputError(
            f"{path} must be a mapping of 'name: value' lines, but is a {type(content).__name__}."
        )
    return content


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write. On success it is fsynced and renamed to `path`."""
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        yield temporary_path
        with temporary_path.open("rb") as stream:
            os.fsync(stream.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def hash_file(path: Path | str) -> str:
    """Return the SHA-256 of a file's content as hexadecimal text."""
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as stream:
        while block := stream.read(2**16):
            digest.update(block)
    return digest.hexdigest()


def get_file_signature(path: Path) -> tuple[int, ...] | None:
    """Return a value that changes when the file is written or replaced; None if it is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def get_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key that orders `2.png` before `10.png`."""
    parts = re.split(r"([0-9]+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the 1-based number and the stripped text of each non-blank line of a UTF-8 file."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}") from error
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def escape_csv_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def deduplicate_names(names: Iterable[str]) -> Iterator[str]:
    """Append -2, -3, ... to duplicates. Case is ignored, as on case-insensitive file systems."""
    used_names: set[str] = set()
    for name in names:
        unique_name, suffixes = name, itertools.count(2)
        while unique_name.casefold() in used_names:
            unique_name = f"{name}-{next(suffixes)}"
        used_names.add(unique_name.casefold())
        yield unique_name
