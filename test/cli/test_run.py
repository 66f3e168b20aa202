import csv
import resource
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
    write_bag,
    write_images,
    write_video,
)

from underwater_detect import Pipeline
from underwater_detect.datasets.source import SourceSpec, load_source


@pytest.fixture
def image_directory(tmp_path, dive_views):
    return write_images(tmp_path / "in", [view.image for view in dive_views[:6]])


def test_run_all_outputs_match_api(run_cli, image_directory, dive_views, tmp_path):
    output = tmp_path / "output"
    run_cli(
        "run",
        image_directory,
        "-o",
        output,
        "--save",
        "masks,static,enhanced,video,bag,dataset",
        "--frames",
        "1,3-4",
    )
    pipeline = Pipeline()
    for index, record in enumerate(read_detection_records(output)):
        result = pipeline.process(dive_views[index].image, record["stamp_ns"])
        assert (record["frame"], record["name"]) == (index, str(index))
        assert np.allclose(
            [box["box"] for box in record["detections"]], result.detections.xyxy, atol=0.01
        )
        for kind, expected_image in (
            ("masks", result.mask),
            ("static", result.static_image),
            ("enhanced", result.enhanced),
        ):
            assert np.array_equal(
                cv2.imread(str(output / f"{kind}/{index}.png"), -1), expected_image
            )
    summary = read_summary(output)
    assert (summary["frames"], summary["skipped"], summary["complete"]) == (6, 0, True)
    assert summary["settings"]["mask"]["margin"] == -1
    with (output / "tracks.csv").open() as stream:
        tracks = {int(row["track"]) for row in csv.DictReader(stream)}
    assert tracks == {
        box["track"] for record in read_detection_records(output) for box in record["detections"]
    }
    with av.open(str(output / "annotated.mp4")) as video:
        assert [frame.format.name for frame in video.decode(video=0)] == ["yuv420p"] * 6
    samples = load_source(SourceSpec(path=output / "dataset")).samples
    assert [sample.image_path.stem for sample in samples] == ["1", "3", "4"]
    assert len(samples[0].boxes) == len(read_detection_records(output)[1]["detections"])


def test_run_bag_is_deterministic_and_stills_are_untracked(run_cli, dive_views, tmp_path):
    bag = write_bag(tmp_path / "bag", [view.image for view in dive_views[:8]])
    for name, *options in ("a",), ("b",), ("stills", "--stills"):
        run_cli("run", bag, "-o", tmp_path / name, *options)
    assert read_detection_records(tmp_path / "a") == read_detection_records(tmp_path / "b")
    assert read_detection_records(tmp_path / "a")[0]["name"] == "000000"
    assert {
        box["track"]
        for record in read_detection_records(tmp_path / "stills")
        for box in record["detections"]
    } == {None}


def test_run_corrupt_frame_is_skipped_and_counted(run_cli, image_directory, tmp_path):
    (image_directory / "2.png").write_bytes((image_directory / "2.png").read_bytes()[:999])
    assert "2.png" in run_cli("run", image_directory, "-o", tmp_path / "output")
    assert [record["frame"] for record in read_detection_records(tmp_path / "output")] == [
        0,
        1,
        3,
        4,
        5,
    ]
    assert read_summary(tmp_path / "output")["skipped"] == 1


def test_run_existing_result_requires_overwrite(run_cli, image_directory, tmp_path):
    output = tmp_path / "output"
    run_cli("run", image_directory, "-o", output, "--save", "masks")
    (output / "notes.txt").write_text("mine")
    assert "--overwrite" in run_cli("run", image_directory, "-o", output, status=2)
    run_cli("run", output / "masks", "-o", output, "--overwrite", status=2)
    assert len(list((output / "masks").iterdir())) == 6
    run_cli("run", image_directory / "0.png", "-o", output, "--overwrite")
    assert (
        len(read_detection_records(output)) == 1
        and not (output / "masks").exists()
        and (output / "notes.txt").exists()
    )
    (output / "static").mkdir()
    run_cli("run", image_directory, "-o", output, "--overwrite", "--save", "static", status=2)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--save", "gif"], "Choose from"),
        (["--set", "confidence=7"], "confidence"),
        (["--model", "[bold]x"], "no model '[bold]x'"),
        (["--fps", "0"], "--fps"),
        (["--frames", "9-2"], "--frames"),
        (["--params", "absent.yaml"], "absent.yaml"),
        (["--model", "agw-yolov8", "--save", "masks"], "no moving class"),
        (["--unknown"], "--unknown"),
    ],
)
def test_run_invalid_option_exits_2_without_output(
    run_cli, image_directory, tmp_path, options, expected_message
):
    assert expected_message in run_cli(
        "run", image_directory, "-o", tmp_path / "output", *options, status=2
    )
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_run_stop_signal_leaves_readable_files(tmp_path, signal_number):
    video, output = (
        write_video(tmp_path / "long.mp4", [make_noise_image()] * 3000),
        tmp_path / "output",
    )
    process = subprocess.Popen([CLI_EXECUTABLE, "run", video, "-o", output, "--save", "video,bag"])
    while process.poll() is None and not any(
        path.stat().st_size > 500 for path in output.glob("*.jsonl")
    ):
        time.sleep(0.02)
    process.send_signal(signal_number)
    assert process.wait(60) == 1
    summary = read_summary(output)
    assert (
        not summary["complete"]
        and 0 < summary["frames"] == len(read_detection_records(output)) < 3000
    )
    with av.open(str(output / "annotated.mp4")) as annotated:
        assert len(list(annotated.decode(video=0))) == summary["frames"]
    assert (
        "Incomplete" in (output / "report.html").read_text()
        and (output / "bag/metadata.yaml").exists()
    )


def test_run_full_disk_leaves_complete_records(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    video, output = (
        write_video(tmp_path / "long.mp4", [make_noise_image()] * 200),
        tmp_path / "output",
    )
    process = subprocess.run(
        [CLI_EXECUTABLE, "run", video, "-o", output],
        preexec_fn=limit_file_size,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert not read_summary(output)["complete"] and 0 < len(read_detection_records(output)) < 200


def test_demo_default_settings_tracks_and_masks_fish(run_cli, tmp_path):
    assert "simulated" in run_cli("demo", "-o", tmp_path)
    summary = read_summary(tmp_path)
    assert summary["survey"] == {"fish": {"individuals": 4, "max_n": 4}}
    assert summary["tracks"]["fish"] >= 4 and 0.05 < summary["masked_share"] < 0.3
    assert (tmp_path / "annotated.mp4").stat().st_size > 50_000
    run_cli("demo", "-o", tmp_path, status=2)
