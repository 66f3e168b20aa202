import json
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
import yaml
from support import CLI_EXECUTABLE, write_bag, write_images

from underwater_detect.core.errors import StoppedError
from underwater_detect.core.output_directory.transaction import open_output
from underwater_detect.core.sensor_rig import SensorFrame
from underwater_detect.core.transforms import convert_to_position_quaternion
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.scenes import school
from underwater_detect.simulation.textures import fish, seabed
from underwater_detect.slam.mapping import OUTPUT_FILES, run_slam
from underwater_detect.slam.trajectory import align_trajectories, compute_rms_distance
from underwater_detect.slam.vocabulary import open_vocabulary

pytestmark = pytest.mark.usefixtures("orbslam3")

DIVE = Dive(seabed(1200, 4), school([fish(0), fish(1)]))


@pytest.fixture(scope="module")
def views():
    return list(DIVE.views(80))


def test_slam_bag_matches_ground_truth_and_protects_output(run_cli, views, tmp_path):
    bag = write_bag(tmp_path / "bag", [view.image for view in views], camera=DIVE.camera)
    output = tmp_path / "output"
    run_cli("slam", bag, "-o", output, "--compare")
    rows = np.loadtxt(output / "trajectory.tum")
    actual = {round((row[0] - 1) * 30): row[1:] for row in rows}
    expected = {
        index: convert_to_position_quaternion(view.pose) for index, view in enumerate(views)
    }
    assert len(actual) > 45 and compute_rms_distance(*align_trajectories(actual, expected)) < 0.03
    header, _, body = (output / "map.ply").read_bytes().partition(b"end_header\n")
    assert f"element vertex {len(body) // 12}\n".encode() in header and len(body) > 12 * 300
    assert (output / "comparison.png").exists() and (output / "unmasked/trajectory.tum").exists()
    assert "--overwrite" in run_cli("slam", bag, "-o", output, status=2)

    expected_files = {path: path.read_bytes() for path in output.rglob("*") if path.is_file()}
    static_bag = write_bag(tmp_path / "static", [views[0].clean] * 4, camera=DIVE.camera)
    assert "never started" in run_cli("slam", static_bag, "-o", output, "--overwrite", status=1)
    assert {path: path.read_bytes() for path in expected_files} == expected_files
    (output / "unmasked/map.ply").write_text("edited")
    for _ in ("with a manifest", "without one, as release 0.1.0 wrote it"):
        message = run_cli("slam", bag, "-o", output, "--overwrite", status=2)
        assert message.split()[-2:] == ["directory:", str(output / "unmasked/map.ply")]
        (output / ".underwater_detect/slam/manifest.jsonl").unlink(missing_ok=True)


def test_slam_sigterm_writes_trajectory(views, tmp_path):
    images, output = [view.image for view in views], tmp_path / "output"
    bag = write_bag(tmp_path / "bag", images + images[::-1], camera=DIVE.camera)
    process = subprocess.Popen([CLI_EXECUTABLE, "slam", bag, "-o", output])
    live_path = output / "live.tum"
    while process.poll() is None and not (
        live_path.exists() and live_path.read_text().count("\n") > 10
    ):
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 1
    summary = json.loads((output / "slam.json").read_text())
    assert not summary["complete"] and summary["frames"] < 160
    assert len(np.loadtxt(output / "trajectory.tum")) == summary["tracked_in_largest_map"] > 5


def test_run_slam_worker_crash_raises_and_keeps_tracked_poses(views, tmp_path):
    poses = []

    def kill_worker_after_ten_poses(tracking):
        if tracking.pose is not None:
            poses.append(tracking.pose)
        if len(poses) == 10:
            for child in psutil.Process().children():
                if "orbslam_worker" in " ".join(child.cmdline()):
                    child.kill()

    with (
        pytest.raises(StoppedError, match="ORB-SLAM3 crashed"),
        open_output(tmp_path, "slam", OUTPUT_FILES, overwrite=False) as output,
        open_vocabulary() as vocabulary_path,
    ):
        run_slam(
            (SensorFrame(view.clean, view.stamp_ns) for view in views),
            rig=DIVE.build_rig(),
            vocabulary_path=vocabulary_path,
            output=output,
            on_frame=kill_worker_after_ten_poses,
        )
    assert (
        len(np.loadtxt(tmp_path / "trajectory.tum")) == len(np.loadtxt(tmp_path / "live.tum")) == 10
    )
    assert not json.loads((tmp_path / "slam.json").read_text())["complete"]


def test_slam_unusable_input_names_the_cause(run_cli, views, tmp_path):
    image_directory = write_images(tmp_path / "in", [views[0].clean] * 4)
    camera_path = tmp_path / "camera.yaml"
    arguments = "slam", image_directory, "-o", tmp_path / "output", "--overwrite"
    assert "--camera" in run_cli(*arguments, status=2)
    camera = {
        "image_width": 640,
        "image_height": 480,
        "camera_matrix": {"data": DIVE.camera.matrix.ravel().tolist()},
    }
    camera_path.write_text(yaml.safe_dump(camera | {"distortion_model": "equidistant"}))
    assert "not a text vocabulary" in run_cli(
        *arguments, "--camera", camera_path, "--vocabulary", camera_path, status=2
    )
    assert "never started a map" in run_cli(*arguments, "--camera", camera_path, status=1)
    assert not json.loads((tmp_path / "output/slam.json").read_text())["complete"]
    camera_path.write_text(yaml.safe_dump(camera | {"image_height": 360}))
    assert "do not scale" in run_cli(*arguments, "--camera", camera_path, status=2)
