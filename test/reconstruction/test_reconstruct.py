"""The command, on small rendered dives with known geometry."""

import csv
import os
import sys
from contextlib import nullcontext
from dataclasses import replace

import cv2
import numpy as np
import open3d
import pycolmap
import pytest
from support import make_fake_pipeline, read_summary, write_bag, write_images, write_video

from underwater_detect import Pipeline
from underwater_detect.core.errors import MissingExtraError
from underwater_detect.inference.detector import Detector
from underwater_detect.reconstruction import depth, job, keyframes
from underwater_detect.reconstruction.options import QUALITIES
from underwater_detect.simulation import dive_bag
from underwater_detect.simulation.dive import METERS_PER_TEXEL, Dive
from underwater_detect.simulation.scenes import school
from underwater_detect.simulation.textures import fish, seabed
from underwater_detect.simulation.true_geometry import align_reconstruction, compare_to_seabed

SIZE_WH = 256, 192
START_S = dive_bag.START_STAMP_NS / 1e9
CLASS_NAME = '=<img src=x onerror="document.title=1"></script>'
ANIMALS_XY = [(2.4, 1.6), (3.2, 1.8), (2.8, 2.3)]


@pytest.fixture(scope="module", autouse=True)
def limit_feature_count():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(QUALITIES, "fast", QUALITIES["fast"]._replace(feature_count=700))
        yield


@pytest.fixture(scope="module")
def texture():
    return cv2.GaussianBlur(seabed(1400, seed=2), (0, 0), 0.8)


def disable_orbslam3(patch):
    def raise_missing():
        raise MissingExtraError("ORB-SLAM3 is not installed.")

    patch.setattr(job, "check_installed", raise_missing)


def compare_cloud(output, dive, views, start_s=0):
    scale, transform = align_reconstruction(np.loadtxt(output / "trajectory.tum"), dive, start_s)
    points = open3d.t.io.read_point_cloud(str(output / "cloud.ply")).point.positions.numpy()
    return scale, compare_to_seabed(points @ transform[:3, :3].T + transform[:3, 3], dive, views)


@pytest.fixture(scope="module")
def rgbd_result(texture, tmp_path_factory):
    """An RGB-D dive over three red discs, which are detected as static, without ORB-SLAM3."""
    directory, texture = tmp_path_factory.mktemp("rgbd"), texture.copy()
    for position_xy in ANIMALS_XY:
        center_xy = [round(value / METERS_PER_TEXEL) for value in position_xy]
        cv2.circle(texture, center_xy, 25, (0, 0, 255), -1)
    dive = Dive(texture, size_wh=SIZE_WH, speed=1.5)
    views = list(dive.views(16))
    for view in views:  # saturate the red that the water has attenuated
        view.image[view.image[..., 2] > 3 * view.image[..., 1].astype(int)] = 0, 0, 255
    bag = dive_bag.write_dive_bag(directory / "a&<b>", dive, views, depth=True)
    fake_pipeline, backend = make_fake_pipeline(moving=False)
    metadata = fake_pipeline.card.model_copy(update={"classes": [CLASS_NAME]})
    pipeline = Pipeline(fake_pipeline.settings, Detector(metadata, backend))
    output = directory / "output"
    with pytest.MonkeyPatch.context() as patch:
        disable_orbslam3(patch)
        patch.setattr(job, "Pipeline", lambda _: pipeline)
        job.run_reconstruction(
            job.ReconstructionJob(
                source=bag,
                output_directory=output,
                depth_topic=dive_bag.DEPTH_TOPIC,
                use_masks=False,
            ),
            lambda _: nullcontext(lambda *_: None),
        )
    return output, dive, views


def test_reconstruct_depth_topic_without_orbslam3_is_metric(rgbd_result):
    output, dive, views = rgbd_result
    summary = read_summary(output)
    assert (summary["complete"], summary["scale"], summary["poses"]) == (True, "metric", "colmap")
    assert summary["frames"] == 16 and summary["registered_frames"] == summary["keyframes"]
    scale, comparison = compare_cloud(output, dive, views, START_S)
    assert scale == pytest.approx(1, abs=0.02)
    assert comparison.median_error < 0.01 and comparison.pixel_coverage > 0.9


def test_reconstruct_files_open_in_open3d_and_colmap(rgbd_result):
    output, _, _ = rgbd_result
    summary = read_summary(output)
    mesh = open3d.io.read_triangle_mesh(str(output / "mesh.ply"))
    assert (len(mesh.vertices), len(mesh.triangles)) == (summary["points"], summary["faces"])
    assert np.asarray(mesh.compute_triangle_normals().triangle_normals)[:, 2].mean() > 0.8
    assert np.ptp(np.mean(mesh.vertex_colors, axis=0)) < 0.04  # the blue cast is removed
    model = pycolmap.Reconstruction(output / "colmap/sparse/0")
    model.update_point_3d_errors()
    assert model.compute_mean_reprojection_error() < 0.5
    images = sorted(model.images.values(), key=lambda image: image.name)
    positions = np.loadtxt(output / "trajectory.tum")[:, 1:4]
    assert np.allclose([image.projection_center() for image in images], positions, atol=1e-5)
    for image in images:
        assert image.camera.model_name == "PINHOLE"
        for name in (f"images/{image.name}", f"masks/{image.name}.png"):
            shape = cv2.imread(str(output / "colmap" / name)).shape
            assert shape[:2] == (image.camera.height, image.camera.width)
    assert os.listdir(output / ".underwater_detect/reconstruct") == ["manifest.jsonl"]


def test_objects_seen_in_many_views_are_listed_once_at_their_position(rgbd_result):
    output, dive, _ = rgbd_result
    with (output / "objects.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert [row["class"] for row in rows] == 3 * [f"'{CLASS_NAME}"]
    positions = np.array([[float(row[axis]) for axis in "xyz"] for row in rows])
    _, transform = align_reconstruction(np.loadtxt(output / "trajectory.tum"), dive, START_S)
    true_xy = (positions @ transform[:3, :3].T + transform[:3, 3])[:, :2]
    assert np.allclose(true_xy[np.argsort(true_xy[:, 1])], ANIMALS_XY, atol=0.04)
    model = read_summary(output)["models"][0]
    assert float(rows[0]["size"]) == pytest.approx(0.2, abs=0.04)
    assert float(rows[0]["density_per_m2"]) == pytest.approx(3 / model["area"], rel=1e-3)
    geometry, orthomosaic = model["orthomosaic"], cv2.imread(str(output / "orthomosaic.png"))
    pixels = (positions[:, :2] - geometry["top_left_xy"]) * (1, -1) / geometry["pixel_size"]
    for column, row in pixels.astype(int):
        assert orthomosaic[row, column, 2] > 150 > orthomosaic[row, column, 1]


def test_report_in_browser_rotates_offline_and_escapes_names(rgbd_result, browser):
    from selenium.webdriver import ActionChains

    def read_canvas():
        script = "requestAnimationFrame(() => arguments[0](viewer.toDataURL()))"
        return browser.execute_async_script(script)

    browser.get((rgbd_result[0] / "report.html").as_uri())
    assert browser.title == "a&<b>: reconstruction"
    assert CLASS_NAME in browser.execute_script("return counts.innerText")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert len(browser.find_elements("css selector", "#map circle")) == 3
    before = read_canvas()
    assert len(before) > 100_000  # a blank canvas compresses to a few kilobytes
    canvas = browser.find_element("id", "viewer")
    ActionChains(browser).drag_and_drop_by_offset(canvas, 120, 30).perform()
    after = read_canvas()
    assert after != before and len(after) > 100_000
    assert browser.get_log("browser") == []


def test_reconstruct_stereo_with_fish_is_metric_without_ghosts(
    orbslam3, run_cli, texture, tmp_path
):
    sprites = [fish(seed) for seed in range(2)]
    dive = Dive(texture, school(sprites), size_wh=(320, 240), speed=1.0, baseline_m=0.15)
    views = list(dive.views(18))
    bag, output = dive_bag.write_dive_bag(tmp_path / "bag", dive, views), tmp_path / "output"
    run_cli("reconstruct", bag, "-o", output, "--right-topic", dive_bag.RIGHT_TOPIC)
    summary = read_summary(output)
    assert (summary["scale"], summary["poses"]) == ("metric", "orbslam3")
    scale, comparison = compare_cloud(output, dive, views, START_S)
    assert scale == pytest.approx(1, abs=0.02)
    assert comparison.median_error < 0.01 and comparison.outlier_fraction < 0.003


def test_reconstruct_interrupted_survey_of_two_sites_resumes_with_both(
    run_cli, texture, tmp_path, monkeypatch
):
    y, x = np.mgrid[-1 : 1 : SIZE_WH[1] * 1j, -1 : 1 : SIZE_WH[0] * 1j]
    lamp = 0.15 + np.exp(-1.5 * ((x - 0.2) ** 2 + y**2))
    images = []
    for site_texture, count in ((texture, 5), (seabed(1400, seed=3), 4)):
        for view in Dive(site_texture, size_wh=SIZE_WH, speed=12).views(count):
            images.append(cv2.convertScaleAbs(view.image[..., 1] * lamp))
    source = write_images(tmp_path / "survey", [*images, np.full((200, 100), 90, np.uint8)])
    (source / "broken.png").write_bytes(b"not an image")
    output = tmp_path / "output"
    arguments = "reconstruct", source, "-o", output, "--stills", "--no-masks"
    estimate_depth, estimated_names = depth.estimate_depth, []

    def interrupt_second_model(view, neighbors):
        if view.model_index == 1 and "interrupted" not in estimated_names:
            raise KeyboardInterrupt
        estimated_names.append(view.keyframe.name)
        return estimate_depth(view, neighbors)

    monkeypatch.setattr(depth, "estimate_depth", interrupt_second_model)
    assert "Repeat the command" in run_cli(*arguments, status=1)
    assert not (output / "summary.json").exists()
    estimated_names.append("interrupted")
    monkeypatch.delattr(keyframes.KeyframeExtractor, "extract_keyframes")
    text = run_cli(*arguments)
    assert "Resuming" in text and "Skipped frame broken" in text
    assert len(estimated_names) == len(set(estimated_names)) == 10
    summary = read_summary(output)
    assert [model["frames"] for model in summary["models"]] == [list("01234"), list("5678")]
    assert summary["unregistered_frames"] == ["9"] and summary["scale"] == "arbitrary"
    assert (output / "submodels/1/mesh.ply").stat().st_size > 100_000

    assert "--overwrite" in run_cli(*arguments, status=2)
    (output / "mesh.ply").write_text("edited")
    assert "mesh.ply" in run_cli(*arguments, "--overwrite", status=2)
    assert (output / "mesh.ply").read_text() == "edited"


@pytest.mark.parametrize(
    ("focal_ratio", "k1"), [(1, -0.3), (0.75, 0)], ids=["distortion", "in air"]
)
def test_reconstruct_wrong_calibration_is_named_and_replaced(
    run_cli, texture, tmp_path, focal_ratio, k1
):
    dive = Dive(texture, size_wh=SIZE_WH, speed=0.3)
    matrix = dive.camera.matrix * (focal_ratio, focal_ratio, 1)
    wrong_camera = replace(dive.camera, matrix=matrix, distortion=np.array([k1, -k1 / 3, 0, 0, 0]))
    views = list(dive.views(101))[::20]  # without rotation, the focal length is unobservable
    bag = write_bag(tmp_path / "bag", [view.image for view in views], camera=wrong_camera)
    text = run_cli("reconstruct", bag, "-o", tmp_path / "output", "--stills", "--no-masks")
    assert "The calibration does not fit" in text
    assert read_summary(tmp_path / "output")["calibration"] == "estimated"


def render_rotation(texture):
    matrix = Dive(texture, size_wh=SIZE_WH).camera.matrix
    crop_matrix = matrix + np.array([[0, 0, 500], [0, 0, 500], [0, 0, 0]])
    rotations = (cv2.Rodrigues(np.array([0.02, 0.06, 0.02]) * step)[0] for step in range(-3, 4))
    homographies = (matrix @ rotation @ np.linalg.inv(crop_matrix) for rotation in rotations)
    return [cv2.warpPerspective(texture, homography, SIZE_WH) for homography in homographies]


@pytest.mark.parametrize(
    ("create_images", "cause"),
    [
        (lambda texture: 6 * [texture[:192, :256]], "too little motion"),
        (render_rotation, "too little motion"),
        (
            lambda texture: 6 * [np.full((192, 256, 3), (130, 110, 20), np.uint8)],
            "too little texture",
        ),
        (lambda texture: [texture[200 * i :][:192, :256] for i in range(5)], "too little overlap"),
        (lambda texture: [texture[:192, :256]], "at least 3"),
    ],
    ids=["at rest", "rotation", "open water", "disjoint", "one frame"],
)
def test_reconstruct_unusable_video_names_cause_and_writes_nothing(
    run_cli, texture, tmp_path, create_images, cause
):
    video = write_video(tmp_path / "dive.mp4", create_images(texture))
    assert cause in run_cli("reconstruct", video, "-o", tmp_path / "output", "--no-masks", status=2)
    assert not (tmp_path / "output").exists()


def test_reconstruct_without_open3d_names_the_extra(run_cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "open3d", None)
    assert ".[reconstruct]" in run_cli("reconstruct", tmp_path, "-o", tmp_path / "output", status=2)
