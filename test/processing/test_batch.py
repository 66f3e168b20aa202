import subprocess
import time

import psutil
import pytest
from support import (
    CLI_EXECUTABLE,
    make_noise_image,
    read_detection_records,
    read_summary,
    write_video,
)


@pytest.fixture
def videos(tmp_path, dive_views):
    for day in ("mon", "tue"):
        (tmp_path / day).mkdir()
    paths = [tmp_path / name for name in ("mon/a.mp4", "tue/a.mp4", "b.mp4")]
    return [
        write_video(path, [view.image for view in dive_views[: 3 + index]])
        for index, path in enumerate(paths)
    ]


def test_run_batch_rerun_after_corrupt_input_skips_complete_jobs(run_cli, videos, tmp_path):
    output, original_bytes = tmp_path / "output", videos[2].read_bytes()
    videos[2].write_text("broken")
    assert "1 of 3" in run_cli("run", *videos, "-o", output, "--jobs", 2, status=2)
    assert (read_summary(output)["frames"], read_summary(output)["complete"]) == (7, False)
    expected_mtime_ns = (output / "mon-a.mp4/detections.jsonl").stat().st_mtime_ns
    videos[2].write_bytes(original_bytes)
    run_cli("run", *videos, "-o", output, "--jobs", 2)
    assert (read_summary(output)["frames"], read_summary(output)["complete"]) == (12, True)
    assert (output / "mon-a.mp4/detections.jsonl").stat().st_mtime_ns == expected_mtime_ns
    assert 'href="./b/report.html"' in (output / "report.html").read_text()


def wait_for_first_record(output, process):
    while process.poll() is None and not any(
        path.stat().st_size for path in output.glob("long/*.jsonl")
    ):
        time.sleep(0.02)


def test_run_batch_killed_worker_fails_only_its_job(videos, tmp_path):
    long_video, output = (
        write_video(tmp_path / "long.mp4", [make_noise_image()] * 2000),
        tmp_path / "output",
    )
    process = subprocess.Popen([CLI_EXECUTABLE, "run", long_video, videos[2], "-o", output])
    wait_for_first_record(output, process)
    next(
        child
        for child in psutil.Process(process.pid).children()
        if "spawn_main" in str(child.cmdline())
    ).kill()
    assert process.wait(90) == 1
    assert read_summary(output / "b")["complete"] and not read_summary(output / "long")["complete"]


def test_run_batch_killed_dask_worker_matches_local_result(run_cli, videos, tmp_path):
    distributed = pytest.importorskip("distributed")
    long_video, output = (
        write_video(tmp_path / "long.mp4", [make_noise_image()] * 200),
        tmp_path / "output",
    )
    options = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster:
        process = subprocess.Popen(
            [
                CLI_EXECUTABLE,
                "run",
                long_video,
                videos[2],
                "-o",
                output,
                "--scheduler",
                cluster.scheduler_address,
            ]
        )
        wait_for_first_record(output, process)
        psutil.Process(cluster.workers[0].pid).kill()
        assert process.wait(180) == 0
    run_cli("run", videos[2], "-o", tmp_path / "local")
    assert (
        read_detection_records(output / "b") == read_detection_records(tmp_path / "local")
        and len(read_detection_records(output / "long")) == 200
    )
