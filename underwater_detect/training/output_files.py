"""Writing the tables and plots that training updates many times, without losing a user's file."""

import csv
import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import escape_csv_formula
from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.core.output_directory.ownership import Ownership
from underwater_detect.core.output_directory.transaction import STATE_DIRECTORY

log = logging.getLogger(__name__)


@contextmanager
def open_updated_files(
    directory: Path, command: str, names: Sequence[str], may_predate_manifest: bool
) -> Iterator[OutputWriter]:
    """Yield a writer for `names`, or raise InputError if one is not ours or was modified.

    With `may_predate_manifest`, files that no manifest records are moved to a backup instead.
    """
    state_directory = directory / STATE_DIRECTORY / command
    manifest_path = state_directory / "manifest.jsonl"
    state_directory.mkdir(parents=True, exist_ok=True)
    if may_predate_manifest and not manifest_path.exists():
        for name in names:
            if (directory / name).exists():
                backup_path = (directory / name).rename(state_directory / f"backup-{name}")
                log.info("%s has no checksum, so it was moved to %s.", name, backup_path)
    ownership = Ownership.load(directory, manifest_path)
    ownership.check_unchanged(names)
    records = [
        record
        for name, history in ownership.records.items()
        for record in history
        if (path := directory / name).exists() and record.matches_file(str(path), path.stat())
    ]
    with closing(OutputWriter(directory, manifest_path, records)) as writer:
        yield writer


def update_file(writer: OutputWriter, name: str, data: bytes) -> None:
    """Write `name`, unless it was edited during the run: that must not stop the training."""
    try:
        writer.write_bytes(name, data)
    except InputError as error:
        log.warning("%s", error)


def list_columns(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """Return every key of any row, in order of first occurrence."""
    return list(dict.fromkeys(name for row in rows for name in row))


def encode_csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    """Return a UTF-8 table with a column for each key of any row."""
    columns = list_columns(rows)
    stream = io.StringIO()
    lines: list[Sequence[object]] = [columns]
    lines += [[row.get(name, "") for name in columns] for row in rows]
    for cells in lines:
        csv.writer(stream).writerow(
            escape_csv_formula(cell) if isinstance(cell, str) else cell for cell in cells
        )
    return stream.getvalue().encode()
