"""The files of one model: PLY, TUM, CSV, PNG and COLMAP's formats."""

import csv
import io
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pycolmap

from underwater_detect.core.file_io import escape_csv_formula
from underwater_detect.core.images import encode_image
from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.core.transforms import convert_to_position_quaternion
from underwater_detect.reconstruction.objects import StaticObject
from underwater_detect.reconstruction.surface import Surface
from underwater_detect.reconstruction.views import View, sample_nearest
from underwater_detect.slam.trajectory import format_tum_line

CLOUD_FILE, MESH_FILE, TRAJECTORY_FILE = "cloud.ply", "mesh.ply", "trajectory.tum"
ORTHOMOSAIC_FILE, OBJECTS_FILE, COLMAP_DIRECTORY = "orthomosaic.png", "objects.csv", "colmap"
MODEL_ENTRIES = (
    CLOUD_FILE,
    MESH_FILE,
    TRAJECTORY_FILE,
    ORTHOMOSAIC_FILE,
    OBJECTS_FILE,
    COLMAP_DIRECTORY,
)


def write_surface(
    output: OutputWriter, prefix: str, surface: Surface, densities: Mapping[str, float] | None
) -> None:
    output.write_bytes(prefix + CLOUD_FILE, encode_ply(surface, has_faces=False))
    output.write_bytes(prefix + MESH_FILE, encode_ply(surface, has_faces=True))
    output.write_bytes(prefix + ORTHOMOSAIC_FILE, encode_image(surface.orthomosaic, ".png"))
    output.write_bytes(prefix + OBJECTS_FILE, _encode_objects(surface.objects, densities))


def write_trajectory(output: OutputWriter, prefix: str, views: list[View]) -> None:
    lines = (
        format_tum_line(
            view.keyframe.stamp_ns, convert_to_position_quaternion(view.camera_to_world)
        )
        for view in views
    )
    output.write_bytes(prefix + TRAJECTORY_FILE, "".join(lines).encode())


def encode_ply(surface: Surface, has_faces: bool) -> bytes:
    """Open3D's writer takes only a path, and does not raise when the disk is full."""
    vertices = np.empty(len(surface.colors), [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    vertices["xyz"], vertices["rgb"] = surface.mesh.vertices, surface.colors[:, ::-1]
    faces = np.empty(
        len(surface.mesh.faces) if has_faces else 0, [("count", "u1"), ("indices", "<i4", 3)]
    )
    faces["count"], faces["indices"] = 3, surface.mesh.faces[: len(faces)]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header += [f"property float {name}" for name in "xyz"]
    header += [f"property uchar {name}" for name in ("red", "green", "blue")]
    if has_faces:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    return b"".join(["\n".join([*header, "end_header\n"]).encode(), vertices.data, faces.data])


def _encode_objects(objects: list[StaticObject], densities: Mapping[str, float] | None) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["class", "x", "y", "z", "size", "score", "views", "frame", "density_per_m2"])
    for each in objects:
        best_view = max(each.observations, key=lambda view: each.observations[view].score)
        writer.writerow(
            [
                escape_csv_formula(each.class_name),
                *(f"{value:.4f}" for value in (*each.position, each.size, each.score)),
                len(each.observations),
                escape_csv_formula(best_view.keyframe.name),
                f"{densities[each.class_name]:.4g}" if densities else "",
            ]
        )
    return text.getvalue().encode(errors="replace")


def write_colmap(output: OutputWriter, prefix: str, model: Any, views: list[View]) -> None:
    """Write undistorted images, their masks, and `model` with pinhole cameras."""
    directory, pinhole_model = prefix + COLMAP_DIRECTORY, pycolmap.Reconstruction()
    images = {
        model.image(image_id).name: model.image(image_id) for image_id in model.reg_image_ids()
    }
    color_by_point_id: dict[int, Any] = {}
    for view in views:
        name, source, image = (
            f"{view.keyframe.name}.jpg",
            images[view.keyframe.image_file],
            view.read_image(),
        )
        output.write_bytes(f"{directory}/images/{name}", encode_image(image, ".jpg"))
        mask = cv2.bitwise_not(view.read_mask())
        output.write_bytes(f"{directory}/masks/{name}.png", encode_image(mask, ".png"))
        colors = sample_nearest(image, view.project_points(view.points_xyz)[0])[:, ::-1]
        color_by_point_id.update(zip(view.point_ids.tolist(), colors, strict=True))
        if not pinhole_model.exists_camera(source.camera_id):
            camera = view.undistortion.pinhole_camera
            camera.camera_id = source.camera_id
            pinhole_model.add_camera_with_trivial_rig(camera)
        keypoints = np.array([point.xy for point in source.points2D])
        pinhole_image = pycolmap.Image(
            name=name,
            keypoints=np.nan_to_num(view.undistortion.undistort_points(keypoints)),
            camera_id=source.camera_id,
            image_id=source.image_id,
        )
        pinhole_model.add_image_with_trivial_frame(pinhole_image, source.cam_from_world())
    for point_id, point in model.points3D.items():
        pinhole_model.add_point3D(point.xyz, point.track, color_by_point_id[point_id])
    pinhole_model.update_point_3d_errors()
    with tempfile.TemporaryDirectory(dir=views[0].workspace.directory) as temporary_directory:
        pinhole_model.write(temporary_directory)
        for path in sorted(Path(temporary_directory).iterdir()):
            output.write_bytes(f"{directory}/sparse/0/{path.name}", path.read_bytes())
