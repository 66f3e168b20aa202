"""`--overwrite` on results of release 0.1.0, which have no manifest."""

import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT, read_summary

RESULT = Path("results/dive")
RUN_COMMAND = "run", "dive.mp4", "-o", RESULT, "--model", "model.onnx", "--overwrite"


@pytest.fixture(autouse=True)
def format_1_directory(tmp_path, monkeypatch):
    archive = ROOT / "test/fixtures/format_1/files.tar.xz"
    subprocess.run(["tar", "xf", archive, "--exclude", "run/*", "-C", tmp_path], check=True)
    monkeypatch.chdir(tmp_path)


def read_files(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize("source", ["dive.mp4", "frames"])
def test_run_overwrite_unmodified_legacy_result_is_replaced_and_backed_up(run_cli, source):
    result = Path("results", Path(source).stem)
    expected = read_files(result)
    assert "backup" in run_cli("run", source, "-o", result, "--model", "model.onnx", "--overwrite")
    assert read_summary(result)["complete"] and not (result / "masks").exists()
    assert read_files(result / ".underwater_detect/run/backup") == expected


@pytest.mark.parametrize(
    ("name", "has_old_mtime"),
    [
        ("dataset/labels/000002.txt", True),
        ("dataset/labels/000001.txt", True),
        ("dataset/images/added.png", True),
        ("colmap/database.db", True),
        ("masks/000001.png", False),
        ("tracks.csv", False),
    ],
)
def test_run_overwrite_modified_legacy_result_exits_2(run_cli, name, has_old_mtime):
    (RESULT / name).write_text("0 .5 .5 .1 .1\n")
    if has_old_mtime:
        os.utime(RESULT / name, (0, 0))
    expected = read_files(RESULT)
    message = run_cli(*RUN_COMMAND, status=2)
    assert message.split()[-2:] == ["directory:", str(RESULT / name)]
    assert read_files(RESULT) == expected


def test_evaluate_overwrite_unmodified_legacy_scores_are_replaced(run_cli):
    expected = read_files(Path("scores"))
    run_cli("evaluate", "voc", "--model", "model.onnx", "-o", "scores", "--overwrite")
    assert read_files(Path("scores/.underwater_detect/evaluate/backup")) == expected
