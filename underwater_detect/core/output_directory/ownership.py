"""Deciding which existing files a command may delete or replace."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from underwater_detect.core.errors import InputError
from underwater_detect.core.output_directory.manifest import FileRecord, read_manifest

MAX_LISTED_FILES = 100
# After SIGKILL, a library or a child process can have written this long after the last record.
EXTERNAL_WRITE_TOLERANCE_S = 5.0


@dataclass
class Ownership:
    """What is known about the files of one result. Names are relative to `directory`."""

    directory: Path
    records: dict[str, list[FileRecord]] = field(default_factory=dict)
    # Files that have no checksum, but whose name and mtime fit the result.
    unverified: set[str] = field(default_factory=set)

    @classmethod
    def load(cls, directory: Path, manifest_path: Path) -> "Ownership":
        records = read_manifest(manifest_path)
        external = [name for name, history in records.items() if history[-1].sha256 is None]
        unverified = select_not_newer(
            directory, external, manifest_path, EXTERNAL_WRITE_TOLERANCE_S
        )
        return cls(directory, records, unverified)

    def list_entries(self) -> set[str]:
        """Return the result's top-level files and directories."""
        return {get_top_level_entry(name) for name in (*self.records, *self.unverified)}

    def check_unchanged(self, entries: Collection[str]) -> None:
        """Raise `InputError` unless every file under `entries` is ours and unmodified."""
        own_entries = self.list_entries()
        conflicts = []
        for entry in entries:
            names = list(list_files(self.directory, entry))
            conflicts += [name for name in names if not self._is_unchanged(name)]
            if not names and entry not in own_entries and (self.directory / entry).exists():
                conflicts.append(entry)
        if not conflicts:
            return
        lines = [f"  {self.directory / name}" for name in sorted(conflicts)[:MAX_LISTED_FILES]]
        if len(conflicts) > MAX_LISTED_FILES:
            lines.append(f"  and {len(conflicts) - MAX_LISTED_FILES} more")
        raise InputError(
            "These files were modified, or are not recorded as this command's output, so even "
            "--overwrite does not replace them. Move them, or choose another output directory:\n"
            + "\n".join(lines)
        )

    def _is_unchanged(self, name: str) -> bool:
        path = os.path.join(self.directory, name)
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            return False
        history = reversed(self.records.get(name, []))
        return name in self.unverified or any(
            record.matches_file(path, status) for record in history
        )


def get_top_level_entry(name: str) -> str:
    """Return the first component of a relative path."""
    return name.partition("/")[0]


def list_files(directory: Path, entry: str) -> Iterator[str]:
    """Yield the relative name of everything under `entry` except directories. Links are files."""
    path = directory / entry
    if path.is_symlink() or not path.is_dir():
        if os.path.lexists(path):
            yield entry
        return
    with os.scandir(path) as children:
        for child in children:
            if child.is_dir(follow_symlinks=False):
                yield from list_files(directory, f"{entry}/{child.name}")
            else:
                yield f"{entry}/{child.name}"


def select_not_newer(
    directory: Path, names: Iterable[str], reference: Path, tolerance_s: float
) -> set[str]:
    """Return the `names` that exist with an mtime at most `tolerance_s` after `reference`'s."""
    if not reference.exists():
        return set()
    limit_s = reference.stat().st_mtime + tolerance_s
    paths = {name: os.path.join(directory, name) for name in names}
    return {
        name
        for name, path in paths.items()
        if os.path.isfile(path) and os.path.getmtime(path) <= limit_s
    }
