"""How every command writes into an output directory without losing a file.

A first result is written in place, so that it can be read while it grows. A result that replaces
another is written to a staging directory, and swapped in by renames once it has succeeded. Each
command keeps its state in `.underwater_detect/<command>/`:

    manifest.jsonl   the files of the current result
    staging/         a replacement that is not committed, and `staging.jsonl`, its manifest
    previous/        the current result, during the swap
    backup*/         replaced files that had no checksum; never deleted
"""

import fcntl
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from underwater_detect.core.concurrency import catch_stop_signals
from underwater_detect.core.errors import InputError, StoppedError
from underwater_detect.core.file_io import deduplicate_names
from underwater_detect.core.output_directory.manifest import (
    FileRecord,
    OutputWriter,
    write_manifest,
)
from underwater_detect.core.output_directory.ownership import Ownership, get_top_level_entry

log = logging.getLogger(__name__)

STATE_DIRECTORY = ".underwater_detect"


@contextmanager
def open_output(
    directory: Path,
    command: str,
    entries: Sequence[str],
    *,
    overwrite: bool,
    inputs: Iterable[Path] = (),
    keep_other_entries: bool = False,
    find_legacy_files: Callable[[Path], set[str]] = lambda _: set(),
) -> Iterator[OutputWriter]:
    """Yield a writer for `command`'s result, which is committed if the block does not raise.

    Args:
        entries: The top-level files and directories to write. The first one marks a result as
            present: a swap removes it first and adds it last.
        overwrite: Whether the unmodified files of an earlier result may be replaced.
        inputs: Paths that the command reads, and that therefore must not be replaced.
        keep_other_entries: Keep the earlier result's entries that are not in `entries`.
        find_legacy_files: Returns the apparently unmodified files of a result with no manifest.

    Raises:
        InputError: An existing file would be lost. The earlier result is unchanged.
    """
    if os.path.lexists(directory) and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give a directory for the output.")
    transaction = _Transaction(directory, command, entries, keep_other_entries, find_legacy_files)
    with transaction.lock_state():
        transaction.recover_swap()
        ownership, replaced = transaction.check_existing()
        for path in inputs:
            if any(
                path.resolve().is_relative_to(directory.resolve() / entry) for entry in replaced
            ):
                raise InputError(
                    f"{path} is part of the result in {directory}. Choose another output directory."
                )
        if replaced and not overwrite:
            raise InputError(
                f"{directory} holds an earlier result ({', '.join(replaced[:10])}). "
                "Add --overwrite to replace it."
            )
        transaction.discard_staging()
        with transaction.stage() if replaced else transaction.write_in_place(ownership) as writer:
            yield writer


class _Transaction:
    def __init__(
        self,
        directory: Path,
        command: str,
        entries: Sequence[str],
        keep_other_entries: bool,
        find_legacy_files: Callable[[Path], set[str]],
    ) -> None:
        self._directory, self._entries = directory, dict.fromkeys(entries)
        self._keep_other_entries, self._find_legacy_files = keep_other_entries, find_legacy_files
        self._state = state = directory / STATE_DIRECTORY / command
        self._manifest, self._previous = state / "manifest.jsonl", state / "previous"
        self._staging, self._staging_manifest = state / "staging", state / "staging.jsonl"

    @contextmanager
    def lock_state(self) -> Iterator[None]:
        """Exclude other processes. Directories created here are removed if they stay empty."""
        created = [path for path in (self._state, *self._state.parents) if not path.exists()]
        self._state.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._state, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                created = []
                raise InputError(
                    f"Another process is writing to {self._directory}. Wait until it ends, or "
                    "choose another output directory."
                ) from error
            except OSError as error:  # some network file systems have no locks
                log.debug("Cannot lock %s: %s", self._state, error)
            yield
        finally:
            with suppress(OSError):
                for path in created[:3]:  # a parent of the output directory may be shared
                    path.rmdir()
            os.close(descriptor)

    def check_existing(self) -> tuple[Ownership, list[str]]:
        """Return the current result, and its entries that a commit would remove."""
        if self._manifest.exists():
            ownership = Ownership.load(self._directory, self._manifest)
        else:
            ownership = Ownership(self._directory, {}, self._find_legacy_files(self._directory))
        stale = [] if self._keep_other_entries else sorted(ownership.list_entries())
        candidates = dict.fromkeys([*self._entries, *stale])
        replaced = [entry for entry in candidates if os.path.lexists(self._directory / entry)]
        ownership.check_unchanged(replaced)
        return ownership, replaced

    @contextmanager
    def write_in_place(self, ownership: Ownership) -> Iterator[OutputWriter]:
        writer = OutputWriter(self._directory, self._manifest, self._select_retained(ownership))
        try:
            yield writer
        finally:
            with suppress(OSError):  # the uncompacted manifest is valid too
                writer.close()
            if not writer.records:
                self._manifest.unlink()

    @contextmanager
    def stage(self) -> Iterator[OutputWriter]:
        self._staging.mkdir()
        writer = OutputWriter(self._staging, self._staging_manifest)
        try:
            try:
                yield writer
            finally:
                with suppress(OSError):
                    writer.close()
        except (StoppedError, KeyboardInterrupt):
            self._log_staging_kept()
            raise
        except Exception:
            self.discard_staging()
            raise
        try:
            # The user may have edited the earlier result during the run.
            ownership, replaced = self.check_existing()
        except InputError:
            self._log_staging_kept()
            raise
        if not writer.records:  # an empty result replaces nothing
            self.discard_staging()
            return
        with catch_stop_signals():  # the first SIGINT or SIGTERM does not interrupt the swap
            self._swap_entries(ownership, replaced, list(writer.records.values()))

    def discard_staging(self) -> None:
        if self._staging.exists():
            staged = Ownership.load(self._staging, self._staging_manifest)
            staged.check_unchanged(os.listdir(self._staging))
            shutil.rmtree(self._staging)
        self._staging_manifest.unlink(missing_ok=True)

    def recover_swap(self) -> None:
        """Undo a swap that stopped before its commit point, the rename of the manifest."""
        if not self._previous.exists():
            return
        if not self._staging_manifest.exists():
            self._move_previous_to_backup()
            return
        staged = Ownership.load(self._staging, self._staging_manifest)
        for entry in staged.list_entries():
            is_moved = not os.path.lexists(self._staging / entry)
            if is_moved and os.path.lexists(self._directory / entry):
                (self._directory / entry).rename(self._staging / entry)
        for entry in os.listdir(self._previous):
            if not os.path.lexists(self._directory / entry):
                (self._previous / entry).rename(self._directory / entry)
        self._move_previous_to_backup()

    def _swap_entries(
        self, ownership: Ownership, replaced: list[str], records: list[FileRecord]
    ) -> None:
        marker = next(iter(self._entries))
        added = sorted(
            {get_top_level_entry(record.name) for record in records},
            key=lambda entry: entry == marker,
        )
        self._previous.mkdir()
        try:
            for entry in replaced:
                (self._directory / entry).rename(self._previous / entry)
            for entry in added:
                (self._staging / entry).rename(self._directory / entry)
            self._staging_manifest.replace(self._manifest)
        except OSError:
            self.recover_swap()
            raise
        if retained := self._select_retained(ownership):
            write_manifest(self._manifest, [*retained, *records])
        with suppress(OSError):  # the user may have added a file to it
            self._staging.rmdir()
        for name in ownership.records.keys() - ownership.unverified:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self._previous, name))
        self._move_previous_to_backup()

    def _move_previous_to_backup(self) -> None:
        """Remove the empty directories in `previous`, and keep any file that remains."""
        for parent, _, _ in os.walk(self._previous, topdown=False):
            with suppress(OSError):
                os.rmdir(parent)
        if self._previous.exists():
            *_, name = deduplicate_names([*os.listdir(self._state), "backup"])
            self._previous.rename(self._state / name)
            log.warning(
                "The replaced files had no checksums, so they were moved to %s. Delete that "
                "directory if you do not need them.",
                self._state / name,
            )

    def _select_retained(self, ownership: Ownership) -> list[FileRecord]:
        if not self._keep_other_entries:
            return []
        latest = (history[-1] for history in ownership.records.values())
        return [
            record
            for record in latest
            if record.sha256 and get_top_level_entry(record.name) not in self._entries
        ]

    def _log_staging_kept(self) -> None:
        if os.listdir(self._staging):
            log.warning(
                "The earlier result in %s is unchanged. This run's files stay in %s until the "
                "next run.",
                self._directory,
                self._staging,
            )
