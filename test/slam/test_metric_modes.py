import json
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest

from underwater_detect.core.sensor_rig import SensorRig
from underwater_detect.core.transforms import build_transform, convert_to_transform
from underwater_detect.simulation import dive_bag
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.scenes import school
from underwater_detect.simulation.textures import fish, seabed
from underwater_detect.slam.driver import SlamDriver
from underwater_detect.slam.install import has_mask_patch
from underwater_detect.slam.vocabulary import open_vocabulary

pytestmark = pytest.mark.usefixtures("orbslam3")

DIVE = Dive(seabed(1200, 4), school([fish(0)]), (480, 360), baseline_m=0.12, surge_m=0.1, fps=8)


@pytest.fixture(scope="module")
def views():
    return list(DIVE.views(36))


def track_frames(frames, rig, tmp_path):
    with (
        open_vocabulary() as vocabulary_path,
        closing(SlamDriver(vocabulary_path, tmp_path / "orbslam3.log", is_offline=True)) as driver,
    ):
        return [driver.track_frame(frame, rig) for frame in frames], driver.finish_mapping()


def run_slam_command(run_cli, views, tmp_path, *options):
    bag = dive_bag.write_dive_bag(tmp_path / "bag", DIVE, views, depth=True, imu=True)
    output = tmp_path / "output"
    message = run_cli("slam", bag, "-o", output, "--topic", dive_bag.IMAGE_TOPIC, *options)
    return (
        message,
        json.loads((output / "slam.json").read_text()),
        np.loadtxt(output / "trajectory.tum"),
    )


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("stereo", ["--right-topic", dive_bag.RIGHT_TOPIC]),
        (
            "rgbd-inertial",
            ["--depth-topic", dive_bag.DEPTH_TOPIC, "--imu-topic", dive_bag.IMU_TOPIC],
        ),
    ],
)
def test_slam_metric_mode_gives_trajectory_and_points_in_metres(
    run_cli, views, tmp_path, mode, options
):
    message, summary, rows = run_slam_command(run_cli, views, tmp_path, *options)
    assert "scale is metric" in message and (summary["mode"], summary["scale"]) == (mode, "metric")
    assert len(rows) > 30
    first, last = (
        DIVE.compute_pose(row[0] - dive_bag.START_STAMP_NS / 1e9) for row in rows[[0, -1]]
    )
    distance_m = np.linalg.norm((last - first)[:3, 3])
    assert np.linalg.norm(rows[-1, 1:4] - rows[0, 1:4]) == pytest.approx(distance_m, rel=0.02)
    map_to_world = first @ np.linalg.inv(convert_to_transform(rows[0, 1:]))
    assert summary["gravity_aligned"] == (map_to_world[2, 2] > 0.995) == ("inertial" in mode)
    body = (tmp_path / "output/map.ply").read_bytes().partition(b"end_header\n")[2]
    heights_m = np.frombuffer(body, "<f4").reshape(-1, 3) @ map_to_world[2, :3] + map_to_world[2, 3]
    assert np.mean(abs(heights_m) < 0.45) > 0.97


def test_slam_short_monocular_inertial_run_reports_arbitrary_scale(run_cli, views, tmp_path):
    message, summary, _ = run_slam_command(
        run_cli, views, tmp_path, "--imu-topic", dive_bag.IMU_TOPIC
    )
    assert "scale is arbitrary: the IMU" in message and summary["scale"] == "arbitrary"


def test_slam_driver_rotated_left_camera_gives_poses_of_that_camera(views, tmp_path):
    rotation = build_transform(cv2.Rodrigues(np.array([0.02, 0.06, 0.05]))[0])  # to the true camera
    homography = DIVE.camera.matrix @ rotation[:3, :3].T @ np.linalg.inv(DIVE.camera.matrix)
    frames = [
        replace(
            view.build_sensor_frame(),
            image=cv2.warpPerspective(view.clean, homography, DIVE.size_wh),
            stamp_ns=view.stamp_ns + 10**18,
        )
        for view in views[:16]
    ]
    rig = SensorRig(DIVE.camera, DIVE.camera, rotation.T @ DIVE.right_camera.stereo_pose)
    results, optimized = track_frames(frames, rig, tmp_path)
    expected = [rotation.T @ np.linalg.inv(views[0].pose) @ view.pose @ rotation for view in views]
    np.testing.assert_allclose(results[-1].pose, expected[15], atol=0.025)
    assert results[-1].is_metric and optimized.is_metric and len(optimized.keyframes) > 1
    for keyframe in optimized.keyframes:
        assert keyframe.stamp_ns == frames[keyframe.frame_index].stamp_ns
        np.testing.assert_allclose(keyframe.pose, expected[keyframe.frame_index], atol=0.025)


def test_slam_driver_rgbd_map_reset_starts_new_map(views, tmp_path):
    frames = [view.build_sensor_frame() for view in views[:8]]
    frames[3] = replace(frames[3], image=np.zeros_like(frames[3].image))
    results, _ = track_frames(frames, DIVE.build_rig(depth=True), tmp_path)
    assert results[3].pose is None
    assert [result.frame_index for result in results if result.is_new_map] == [0, 4]


def test_slam_driver_depth_without_measurements_starts_no_map(views, tmp_path):
    frames = [replace(view.build_sensor_frame(), depth=view.depth * np.nan) for view in views[:3]]
    results, optimized = track_frames(frames, DIVE.build_rig(depth=True), tmp_path)
    assert all(result.pose is None for result in results) and not optimized.is_metric


def test_slam_driver_mask_patch_maps_no_point_under_either_mask(views, tmp_path):
    if not has_mask_patch():
        pytest.skip("needs pyorbslam3 with the mask patch (docs/slam.md)")
    mask, right_mask = np.zeros((2, 360, 480), np.uint8)
    mask[:120], right_mask[240:] = 255, 255
    frame = replace(views[0].build_sensor_frame(), mask=mask, right_mask=right_mask)
    (result,), _ = track_frames([frame], DIVE.build_rig(), tmp_path)
    rows = result.points @ DIVE.camera.matrix[1] / result.points[:, 2]
    assert len(rows) > 200 and rows.min() > 115 and rows.max() < 250
