import json
import os
import shutil
import signal
import subprocess
import time

import av
import cv2
import numpy as np
import pytest
from support import (
    CLI_EXECUTABLE,
    make_noise_image,
    read_detection_records,
    read_summary,
    write_images,
    write_video,
    write_voc,
)

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import MODELS_DIRECTORY
from underwater_detect.core.settings import Settings
from underwater_detect.datasets.source import SourceSpec, load_source
from underwater_detect.processing.job import Job, run_job

SAVE_DATASET = "--save", "dataset", "--frames", "all"


@pytest.fixture
def images(tmp_path, dive_views):
    return write_images(tmp_path / "images", [view.image for view in dive_views[:5]])


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_run_overwrite_corrected_labels_exits_2_and_names_them(run_cli, images, output):
    run_cli("run", images, "-o", output, *SAVE_DATASET)
    (output / "dataset/labels/1.txt").write_text("0 .5 .5 .1 .1\n")
    (output / "dataset/images/added.png").write_text("added")
    expected = read_files(output)
    message = run_cli("run", images, "-o", output, "--overwrite", status=2)
    assert "labels/1.txt" in message and "added.png" in message and "labels/2.txt" not in message
    assert read_files(output) == expected


def test_run_overwrite_unreadable_input_keeps_old_result(run_cli, images, output, tmp_path):
    run_cli("run", images, "-o", output, "--save", "masks,bag,video,colmap")
    expected = read_files(output)
    (tmp_path / "broken.png").write_text("not an image")
    run_cli("run", tmp_path / "broken.png", "-o", output, "--overwrite", status=2)
    assert read_files(output) == expected
    run_cli("run", images / "0.png", "-o", output, "--overwrite")
    assert len(read_files(output)) == 6  # five outputs and the manifest


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_run_rerun_after_signal_keeps_user_edits(run_cli, output, tmp_path, signal_number):
    video = write_video(tmp_path / "long.mp4", [make_noise_image()] * 120)
    arguments = "run", video, "-o", output, "--save", "dataset,video,bag", "--frames", "all/5"
    process = subprocess.Popen([CLI_EXECUTABLE, *arguments])
    while process.poll() is None and not (output / "dataset/images/000020.png").exists():
        time.sleep(0.005)
    process.send_signal(signal_number)
    assert process.wait(60) and not read_summary(output)["complete"]
    with av.open(str(output / "annotated.mp4")) as annotated:
        assert len(list(annotated.decode(video=0))) >= len(read_detection_records(output)) - 10
    assert len(load_source(SourceSpec(path=output / "dataset")).get_split("train")) >= 4

    originals = {output / name: None for name in ("dataset/labels/000005.txt", "tracks.csv")}
    for path in originals:
        originals[path] = path.read_bytes()
        path.write_bytes(originals[path] + b"0 .5 .5 .1 .1\n")
    expected = read_files(output)
    message = run_cli(*arguments, status=2)
    assert all(str(path) in message for path in originals) and read_files(output) == expected
    for path, content in originals.items():
        path.write_bytes(content)
    run_cli(*arguments)
    assert read_summary(output)["complete"] and len(read_detection_records(output)) == 120


def test_run_save_dataset_splits_by_time_and_accepts_edits(run_cli, images, output):
    run_cli("run", images, "-o", output, *SAVE_DATASET)

    def get_splits():
        source = load_source(SourceSpec(path=output / "dataset"))
        return [
            [sample.image_path.stem for sample in source.get_split(split)]
            for split in ("train", "val")
        ]

    assert get_splits() == [["0", "1", "2", "3"], ["4"]]
    (output / "dataset/images/1.png").rename(output / "dataset/images/added.png")
    assert get_splits() == [["0", "2", "3", "added"], ["4"]]


@pytest.mark.parametrize("name", ["mask.bmp", "frame.bmp"])
def test_run_job_input_content_changed_result_is_not_reused(output, tmp_path, name):
    image = np.zeros((48, 64), np.uint8)
    image[:9] = 255
    for path in (tmp_path / "mask.bmp", tmp_path / "frame.bmp"):
        cv2.imwrite(str(path), image)
    settings = Settings.parse({"mask.file": tmp_path / "mask.bmp"}, "test")
    job = Job(tmp_path / "frame.bmp", output, settings)
    assert run_job(job) == run_job(job, keep_finished=True)
    file_stat = (tmp_path / name).stat()
    cv2.imwrite(str(tmp_path / name), image[::-1])
    os.utime(tmp_path / name, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    with pytest.raises(InputError, match="--overwrite"):
        run_job(job, keep_finished=True)


def test_run_batch_edited_report_exits_2(run_cli, images, output):
    arguments = "run", images / "0.png", images / "1.png", "-o", output, "--overwrite"
    run_cli(*arguments)
    (output / "report.html").write_text("edited")
    assert "report.html" in run_cli(*arguments, status=2)
    assert (output / "report.html").read_text() == "edited"


def test_evaluate_overwrite_edited_scores_exits_2(run_cli, output, tmp_path):
    data = write_voc(tmp_path / "data", 2)
    arguments = "evaluate", data, "--split", "all", "--rename", "*=fish", "-o", output
    run_cli(*arguments)
    run_cli(*arguments, status=2)
    run_cli(*arguments, "--overwrite")
    assert json.loads((output / "scores.json").read_text())["pictures"] == 2
    (output / "confusion.png").write_text("edited")
    assert "confusion.png" in run_cli(*arguments, "--overwrite", status=2)


def test_demo_overwrite_user_video_exits_2(run_cli, tmp_path):
    (tmp_path / "simulated-dive.mp4").write_text("mine")
    assert "simulated-dive.mp4" in run_cli("demo", "-o", tmp_path, "--overwrite", status=2)
    assert list(read_files(tmp_path).values()) == [b"mine"]


def test_explain_overwrite_replaces_only_unmodified_heat_maps(run_cli, images, output):
    pytest.importorskip("torch", reason="needs the train extra")
    run_cli("explain", images / "0.png", "-o", output)
    run_cli("explain", images / "1.png", "-o", output)
    (output / "1-heat.png").write_text("edited")
    run_cli("explain", images / "0.png", "-o", output, "--overwrite")
    assert "1-heat.png" in run_cli(
        "explain", images / "1.png", "-o", output, "--overwrite", status=2
    )
    assert (output / "1-heat.png").read_text() == "edited"


def test_export_overwrite_failure_or_foreign_file_replaces_nothing(run_cli, output, tmp_path):
    pytest.importorskip("nncf", reason="needs the train extra")
    output.mkdir()
    for name in ("reefnet.onnx", "reefnet.int8.onnx"):
        shutil.copyfile(MODELS_DIRECTORY / name, output / name)
    (output / "other.onnx").write_text("mine")
    expected = read_files(output)
    message = run_cli("export", "reefnet", "-o", output / "other.onnx", "--overwrite", status=2)
    assert "not a readable" in message
    (tmp_path / "broken.png").write_text("not an image")
    options = "--overwrite", "--moving", "none", "--int8", tmp_path
    message = run_cli("export", "reefnet", "-o", output / "reefnet.onnx", *options, status=2)
    assert "broken.png" in message and read_files(output) == expected
