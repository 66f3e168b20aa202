"""The time, memory and accuracy of `underwater-detect reconstruct`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import open3d
import pycolmap
from scipy.spatial import KDTree

from benchmarks.common import (
    FRAME_PERIOD_NS,
    get_data_path,
    load_video_frames,
    print_hardware,
    print_table,
)
from underwater_detect import Pipeline
from underwater_detect.processing.writers.video import VideoWriter
from underwater_detect.reconstruction.database import build_database
from underwater_detect.reconstruction.keyframes import KeyframeExtractor
from underwater_detect.reconstruction.options import QUALITIES
from underwater_detect.reconstruction.sensors import Sensors
from underwater_detect.reconstruction.sparse import estimate_poses
from underwater_detect.reconstruction.workspace import Workspace
from underwater_detect.simulation import dive_bag
from underwater_detect.simulation.dive import FPS, Dive
from underwater_detect.simulation.scenes import school
from underwater_detect.simulation.textures import fish, seabed
from underwater_detect.simulation.true_geometry import align_reconstruction, compare_to_seabed

DIVE_FRAME_COUNT, INERTIAL_FRAME_COUNT = 300, 900
MAX_COLOR_DIFFERENCE = 50  # gray levels, in any channel


def run_reconstruct(source, output, *arguments):
    """Return the summary, with the process's wall time, CPU time and peak memory."""
    command = [sys.executable, "-m", "underwater_detect", "reconstruct", source, "-o", output]
    start_time = time.perf_counter()
    with subprocess.Popen([*command, "--overwrite", *arguments]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"reconstruct failed on {source}.")
    return json.loads((output / "summary.json").read_text()) | {
        "wall_s": time.perf_counter() - start_time,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss / 2**20,
    }


def write_video(path, images):
    with closing(VideoWriter(path)) as video:
        for index, image in enumerate(images):
            video.write_image(image, index * FRAME_PERIOD_NS)
    return path


def print_costs(summaries):
    keys = "frames", "keyframes", "registered_frames", "points", "wall_s", "cpu_s", "peak_gb"
    rows = [[name, *(summary[key] for key in keys)] for name, summary in summaries.items()]
    print_table(["input", *keys], rows)


def measure_reef(directory):
    video, calibration = get_data_path("video/reef.mp4"), get_data_path("video/reef_camera.yaml")
    print_costs(
        {
            "reef.mp4": run_reconstruct(video, directory / "reef"),
            "with --camera": run_reconstruct(video, directory / "camera", "--camera", calibration),
        }
    )


def measure_length(directory):
    """The reef video five times forward and backward: the same scene, at ten times the length."""
    frames = load_video_frames("reef", (1920, 1080), 211)
    video = write_video(directory / "long.mp4", 5 * (frames + frames[::-1]))
    del frames
    print_costs({"ten times reef.mp4": run_reconstruct(video, directory / "long")})


def measure_poses(directory):
    """Features, matching and mapping of the same keyframes, self-calibrated."""

    def show_no_progress(_title):
        return nullcontext(lambda *_: None)

    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    quality, workspace = QUALITIES["fast"], Workspace(directory / "poses", "workspace")
    keyframe_set = KeyframeExtractor(
        Sensors(get_data_path("video/reef.mp4")),
        workspace,
        long_side=quality.long_side,
        use_masks=True,
    ).extract_keyframes(Pipeline(), None, show_no_progress)

    def run_ours():
        path = build_database(
            keyframe_set, None, quality.feature_count, workspace, show_no_progress
        )
        return estimate_poses(path, keyframe_set, False, show_no_progress).models

    def run_stock():
        images, path = workspace.get_path("images"), workspace.get_path("stock.db")
        images.mkdir()
        for keyframe in keyframe_set.keyframes:
            (images / f"{keyframe.index:06d}.jpg").hardlink_to(
                workspace.get_path(keyframe.image_file)
            )
        pycolmap.extract_features(path, images, camera_mode=pycolmap.CameraMode.SINGLE)
        pycolmap.match_sequential(path)
        return pycolmap.incremental_mapping(path, images, workspace.directory).values()

    rows = []
    for name, run_method in (("ours", run_ours), ("stock pycolmap", run_stock)):
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        model = max(run_method(), key=lambda model: model.num_reg_images())
        costs = time.perf_counter() - start_time, time.process_time() - start_cpu_time
        rows.append([name, model.num_reg_images(), model.compute_mean_reprojection_error(), *costs])
    print_table(["poses", "registered", "reprojection error, px", "wall_s", "cpu_s"], rows)


def create_dive(**fields):
    return Dive(seabed(2400, seed=1), school([fish(seed) for seed in range(6)]), seed=1, **fields)


def read_aligned_cloud(output, dive, start_s=0):
    """Return the points in the true frame, their colors, and the scale that aligned them."""
    cloud = open3d.t.io.read_point_cloud(str(output / "cloud.ply")).point
    scale, transform = align_reconstruction(np.loadtxt(output / "trajectory.tum"), dive, start_s)
    points = cloud.positions.numpy() @ transform[:3, :3].T + transform[:3, 3]
    return points, cloud.colors.numpy().astype(int), scale


def measure_accuracy(directory):
    dive = create_dive()
    views = list(dive.views(DIVE_FRAME_COUNT))
    video = write_video(directory / "school.mp4", (view.image for view in views))
    clean_video = write_video(directory / "clean.mp4", (view.clean for view in views))
    depth_bag = dive_bag.write_dive_bag(directory / "school", dive, views, depth=True)
    depth_arguments = ["--depth-topic", dive_bag.DEPTH_TOPIC]
    rows, clean_tree, clean_colors = [], None, None
    for index, (name, source, arguments) in enumerate(
        [
            ("video without fish", clean_video, []),
            ("video", video, []),
            ("video, --no-masks", video, ["--no-masks"]),
            ("RGB-D bag", depth_bag, depth_arguments),
            ("RGB-D bag, --no-masks", depth_bag, [*depth_arguments, "--no-masks"]),
        ]
    ):
        output = directory / f"accuracy{index}"
        run_reconstruct(source, output, *arguments)
        start_s = dive_bag.START_STAMP_NS / 1e9 if source == depth_bag else 0
        points, colors, _ = read_aligned_cloud(output, dive, start_s)
        if clean_tree is None:
            clean_tree, clean_colors = KDTree(points), colors
        nearest_colors = clean_colors[clean_tree.query(points[::10])[1]]
        is_discolored = np.abs(colors[::10] - nearest_colors).max(axis=1) > MAX_COLOR_DIFFERENCE
        comparison = compare_to_seabed(points, dive, views[::5])
        rows.append([name, *(f"{value:.3%}" for value in (*comparison, is_discolored.mean()))])
    print_table(
        ["input", "median error", "area covered", "pixels covered", "off the seabed", "discolored"],
        rows,
    )


def measure_scale(directory):
    rows = []
    for name, dive, frame_count, option, topic in (
        (
            "stereo",
            create_dive(baseline_m=0.12),
            DIVE_FRAME_COUNT,
            "--right-topic",
            dive_bag.RIGHT_TOPIC,
        ),
        ("RGB-D", create_dive(), DIVE_FRAME_COUNT, "--depth-topic", dive_bag.DEPTH_TOPIC),
        (
            "inertial",
            replace(create_dive(surge_m=0.1), speed=0.25),
            INERTIAL_FRAME_COUNT,
            "--imu-topic",
            dive_bag.IMU_TOPIC,
        ),
    ):
        views, output = dive.views(frame_count), directory / f"{name}-model"
        bag = dive_bag.write_dive_bag(
            directory / name, dive, views, depth=name == "RGB-D", imu=name == "inertial"
        )
        summary = run_reconstruct(bag, output, option, topic)
        scale = read_aligned_cloud(output, dive, dive_bag.START_STAMP_NS / 1e9)[2]
        error = f"{abs(1 / scale - 1):.2%}"
        rows.append([name, frame_count // FPS, summary["poses"], summary["scale"], error])
    print_table(["sensor", "seconds", "poses", "scale", "scale error"], rows)


def render_mesh(output, size_wh=(880, 480)):
    """Return an oblique BGR view of `mesh.ply` by ray casting, which needs no display."""
    mesh = open3d.t.io.read_triangle_mesh(str(output / "mesh.ply"))
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(mesh)
    lower, upper = np.percentile(mesh.vertex.positions.numpy(), (3, 97), axis=0)
    center = np.median(mesh.vertex.positions.numpy(), axis=0)
    eye = center + 0.55 * np.linalg.norm(upper - lower) * np.array([0.1, -1.0, 0.55])
    supersampled_wh = 2 * size_wh[0], 2 * size_wh[1]
    hits = scene.cast_rays(scene.create_rays_pinhole(70, center, eye, [0, 0, -1], *supersampled_wh))
    is_hit = np.isfinite(hits["t_hit"].numpy())
    faces = mesh.triangle.indices.numpy()[hits["primitive_ids"].numpy()[is_hit]]
    colors = mesh.vertex.colors.numpy()[faces].mean(axis=1)[:, ::-1]
    image = np.full((*is_hit.shape, 3), (46, 38, 21), np.uint8)
    image[is_hit] = colors * (255 if colors.max() <= 1 else 1)
    return cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA)


MEASUREMENTS = {
    "reef": measure_reef,
    "poses": measure_poses,
    "accuracy": measure_accuracy,
    "scale": measure_scale,
    "length": measure_length,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument("--keep", type=Path, help="a new directory for the inputs and the models")
    parser.add_argument(
        "--render", nargs=2, type=Path, metavar=("RESULT", "IMAGE"), help="only render a mesh"
    )
    arguments = parser.parse_args()
    if arguments.render:
        cv2.imwrite(
            str(arguments.render[1]),
            render_mesh(arguments.render[0]),
            [cv2.IMWRITE_WEBP_QUALITY, 85],
        )
        return
    print_hardware()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.keep or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        for name in arguments.only:
            MEASUREMENTS[name](directory)


if __name__ == "__main__":
    main()
