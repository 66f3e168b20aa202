"""Case-insensitive path lookup, for data sets that were made on Windows or macOS."""

import unicodedata
from pathlib import Path

from underwater_detect.core.errors import InputError


def fold_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case or Unicode normalization."""
    return unicodedata.normalize("NFC", name).casefold()


class PathResolver:
    """Caches directory listings, so that each lookup takes constant time."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find_path(self, path: Path) -> Path | None:
        """Return `path` if it exists, else the existing path that differs only in case, or None."""
        if path.exists():
            return path
        parent = self.find_path(path.parent) if path.parent != path else None
        if parent is None or not parent.is_dir():
            return None
        if (parent / path.name).exists():
            return parent / path.name
        matches = self._list_directory(parent).get(fold_name(path.name), [])
        if len(matches) > 1:
            raise InputError(f"{path} matches both {matches[0]} and {matches[1]}. Rename one.")
        return matches[0] if matches else None

    def _list_directory(self, directory: Path) -> dict[str, list[Path]]:
        if directory not in self._listings:
            listing = self._listings[directory] = {}
            for path in directory.glob("*"):  # unlike iterdir, empty without read permission
                if path.exists():
                    listing.setdefault(fold_name(path.name), []).append(path)
        return self._listings[directory]
