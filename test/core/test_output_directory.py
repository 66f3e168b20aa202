import os
import shutil
from pathlib import Path

import pytest

from underwater_detect.core.errors import InputError, StoppedError
from underwater_detect.core.output_directory.transaction import STATE_DIRECTORY, open_output

OLD = {"summary": b"old", "labels/a": b"0 1", "labels/large": bytes(2**17), "stale/b": b"b"}
NEW = {"summary": b"new", "labels/a": b"2 3", "extra": b"c"}


def open_test_output(directory, files=NEW, **options):
    entries = [name.split("/")[0] for name in files]
    return open_output(directory, "test", entries, **{"overwrite": True} | options)


def write_result(directory, files, **options):
    with open_test_output(directory, files, **options) as writer:
        for name, data in files.items():
            writer.write_bytes(name, data)


def read_files(directory):
    paths = {str(path.relative_to(directory)): path for path in directory.rglob("*")}
    return {
        name: path.read_bytes() for name, path in paths.items() if path.is_file() and name[0] != "."
    }


@pytest.fixture
def output(tmp_path):
    write_result(tmp_path / "output", OLD)
    return tmp_path / "output"


def edit_keeping_size_and_mtime(path):
    status = path.stat()
    path.write_bytes(b"9 9")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_open_output_overwrite_replaces_only_own_files(output):
    (output / "notes").write_bytes(b"mine")
    with pytest.raises(InputError, match="Add --overwrite"):
        write_result(output, NEW, overwrite=False)
    write_result(output, NEW)
    assert read_files(output) == NEW | {"notes": b"mine"}
    assert os.listdir(output / STATE_DIRECTORY / "test") == ["manifest.jsonl"]


def test_open_output_copy_without_mtimes_is_replaced(output, tmp_path):
    shutil.copytree(output, tmp_path / "copy", copy_function=shutil.copyfile)
    write_result(tmp_path / "copy", NEW)
    assert read_files(tmp_path / "copy") == NEW


def test_open_output_keep_other_entries_still_owns_them(output):
    write_result(output, {"summary": b"2"}, keep_other_entries=True)
    write_result(output, {"extra": b"3"}, keep_other_entries=True, overwrite=False)
    assert read_files(output) == OLD | {"summary": b"2", "extra": b"3"}
    write_result(output, NEW)
    assert read_files(output) == NEW


@pytest.mark.parametrize(
    ("name", "modify"),
    [
        ("labels/a", edit_keeping_size_and_mtime),
        ("labels/a", lambda path: path.write_bytes(b"")),
        ("labels/large", lambda path: path.write_bytes(b"1" * 2**17)),
        ("labels/.added", Path.touch),
        ("labels/link", lambda path: path.symlink_to("a")),
        ("stale/added", Path.touch),
        ("extra", Path.touch),
    ],
)
@pytest.mark.parametrize("during_run", [False, True])
def test_open_output_user_file_is_named_and_kept(output, name, modify, during_run):
    if not during_run:
        modify(output / name)
    expected = read_files(output)
    with pytest.raises(InputError, match=name), open_test_output(output) as writer:
        assert during_run
        writer.write_bytes("summary", b"new")
        modify(output / name)
        expected = read_files(output)
    assert read_files(output) == expected


def test_output_writer_file_appears_during_first_run_is_not_replaced(tmp_path):
    with pytest.raises(InputError, match="extra"), open_test_output(tmp_path) as writer:
        (tmp_path / "extra").write_bytes(b"mine")
        writer.write_bytes("extra", b"ours")
    assert read_files(tmp_path) == {"extra": b"mine"}


@pytest.mark.parametrize("error", [InputError, OSError, StoppedError, KeyboardInterrupt])
def test_open_output_new_run_fails_old_result_survives(output, error):
    with pytest.raises(error), open_test_output(output) as writer:
        writer.write_bytes("summary", b"new")
        raise error
    assert read_files(output) == OLD
    write_result(output, NEW)
    assert read_files(output) == NEW


@pytest.mark.parametrize("rename_count", range(6))
@pytest.mark.parametrize("error", [OSError, SystemExit], ids=["rolled back", "process ended"])
def test_open_output_swap_stops_old_result_is_restored(output, monkeypatch, rename_count, error):
    rename, calls = Path.rename, []

    def fail_once(source, target):
        calls.append(source)
        if len(calls) == rename_count + 1:
            raise error
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_once)
    with pytest.raises(error):
        write_result(output, NEW)
    with pytest.raises(InputError, match="Add --overwrite"):
        write_result(output, NEW, overwrite=False)
    assert read_files(output) == OLD
    write_result(output, NEW)
    assert read_files(output) == NEW


def test_open_output_second_writer_is_refused(output):
    with open_test_output(output), pytest.raises(InputError, match="Another process"):
        write_result(output, NEW)


def test_open_output_damaged_manifest_replaces_nothing(output):
    (output / STATE_DIRECTORY / "test/manifest.jsonl").write_text("{\n")
    with pytest.raises(InputError, match="manifest"):
        write_result(output, NEW)
    assert read_files(output) == OLD
