"""The record of the files that a command wrote, and the writer that keeps it.

A manifest is a JSON Lines file. Each record is appended before the change that it describes, so
the manifest is valid after SIGKILL at any point.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import hash_file, write_atomically

HEADER = b'{"format_version": 1}\n'
ALWAYS_HASH_BYTES = 2**16  # a larger file with the recorded size and mtime is not read


class FileRecord(NamedTuple):
    name: str  # relative to the output directory
    size: int
    sha256: str | None  # None while a library or a child process is writing the file
    mtime_ns: int | None = None

    def matches_file(self, path: str, status: os.stat_result) -> bool:
        if status.st_size != self.size:
            return False
        if self.size > ALWAYS_HASH_BYTES and status.st_mtime_ns == self.mtime_ns:
            return True
        return hash_file(path) == self.sha256


def read_manifest(path: Path) -> dict[str, list[FileRecord]]:
    """Return the last two records of each file: the last write may not have reached the file."""
    records: dict[str, list[FileRecord]] = {}
    if not path.exists():
        return records
    try:
        # The last element is empty, or a truncated record.
        lines = path.read_bytes().split(b"\n")[:-1]
        header, *rows = json.loads(b"[" + b",".join(lines) + b"]")
        if header != json.loads(HEADER):
            raise ValueError(f"unsupported header {header}")
        for record in map(FileRecord._make, rows):
            records[record.name] = [*records.get(record.name, [])[-1:], record]
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read the manifest {path}: {error}. Choose another output directory."
        ) from error
    return records


def write_manifest(path: Path, records: Sequence[FileRecord]) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(HEADER + b"".join(map(_encode_record, records)))


def _encode_record(record: FileRecord) -> bytes:
    return json.dumps(record).encode() + b"\n"


def _append_atomically(stream: BinaryIO, data: bytes) -> None:
    """Append all of `data` to an unbuffered `stream`, or none of it if the disk is full."""
    start = stream.tell()
    try:
        while data:
            data = data[stream.write(data) :]
    except OSError:
        stream.truncate(stream.seek(start))
        raise


class OutputWriter:
    """Creates files under `directory` and records them. Use it from one thread."""

    def __init__(
        self, directory: Path, manifest_path: Path, retained: Sequence[FileRecord] = ()
    ) -> None:
        self.directory = directory
        self.records = {record.name: record for record in retained}
        self._manifest_path = manifest_path
        self._temporary_path = manifest_path.with_suffix(".part")
        write_manifest(manifest_path, retained)
        self._journal = manifest_path.open("ab", buffering=0)

    def write_bytes(self, name: str, data: bytes) -> None:
        """Write a whole file atomically. It may replace only this writer's own, unchanged file."""
        path = self._check_writable(name)
        try:
            with self._temporary_path.open("wb") as stream:
                stream.write(data)
                if name in self.records:
                    stream.flush()
                    os.fsync(stream.fileno())
            mtime_ns = self._temporary_path.stat().st_mtime_ns
            record = FileRecord(name, len(data), hashlib.sha256(data).hexdigest(), mtime_ns)
            with self.record_change(record):
                path.parent.mkdir(parents=True, exist_ok=True)
                self._temporary_path.replace(path)
        except OSError:
            self._temporary_path.unlink(missing_ok=True)
            raise

    def write_json(self, name: str, content: object) -> None:
        self.write_bytes(name, json.dumps(content, indent=2).encode() + b"\n")

    def open_stream(self, name: str) -> "OutputStream":
        self.write_bytes(name, b"")
        return OutputStream(self, name)

    @contextmanager
    def track_external(self, *names: str) -> Iterator[None]:
        """Record files that a library or a child process writes within the `with` block."""
        for name in names:
            self._check_writable(name)
            _append_atomically(self._journal, _encode_record(FileRecord(name, 0, None)))
            self.records[name] = FileRecord(name, 0, None)
        try:
            yield
        finally:
            for name in names:
                if (path := self.directory / name).is_file():
                    status = path.stat()
                    record = FileRecord(name, status.st_size, hash_file(path), status.st_mtime_ns)
                    self.records[name] = record
                    with suppress(OSError):  # `close` saves the record too
                        _append_atomically(self._journal, _encode_record(record))
                else:
                    del self.records[name]

    @contextmanager
    def record_change(self, record: FileRecord) -> Iterator[None]:
        """Journal `record`; the `with` block then brings the file to that state."""
        try:
            _append_atomically(self._journal, _encode_record(record))
        except OSError:  # on a full disk, compaction may free enough space
            self.close()
            self._journal = self._manifest_path.open("ab", buffering=0)
            _append_atomically(self._journal, _encode_record(record))
        yield
        self.records[record.name] = record

    def close(self) -> None:
        """Compact the manifest to one record per file."""
        write_manifest(self._manifest_path, list(self.records.values()))
        self._journal.close()

    def _check_writable(self, name: str) -> Path:
        path, record = self.directory / name, self.records.get(name)
        if os.path.lexists(path) and not (record and record.matches_file(str(path), path.lstat())):
            raise InputError(
                f"{path} was created or modified by another program during this run, and is "
                "not replaced. Move it, or choose another output directory."
            )
        return path


class OutputStream:
    """An unbuffered, append-only file in which each `write` is complete or absent."""

    def __init__(self, writer: OutputWriter, name: str) -> None:
        self._writer, self._name = writer, name
        self._stream = (writer.directory / name).open("ab", buffering=0)
        self._digest, self._size = hashlib.sha256(), 0

    def write(self, content: str | bytes) -> int:
        data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
        digest = self._digest.copy()
        digest.update(data)
        record = FileRecord(self._name, self._size + len(data), digest.hexdigest())
        with self._writer.record_change(record):
            _append_atomically(self._stream, data)
        self._digest, self._size = digest, record.size
        return len(content)

    def close(self) -> None:
        self._stream.close()
