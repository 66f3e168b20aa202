"""Depth maps to a mesh, through Open3D's sparse volume of truncated signed distances."""

from typing import Any, NamedTuple

import numpy as np
import open3d
from numpy.typing import NDArray
from scipy.sparse import coo_array, csgraph

from underwater_detect.reconstruction.options import Quality
from underwater_detect.reconstruction.progress import ProgressFactory, iterate_with_progress
from underwater_detect.reconstruction.views import View

BLOCK_RESOLUTION, TRUNCATION_VOXELS = 8, 8.0
MAX_DEPTH_RATIO = 4  # to the median depth; a farther pixel spans too many voxels
MIN_VIEW_COUNT = 2
MIN_COMPONENT_VERTICES = 1500
TAUBIN_STEPS = (0.5, 0.5, -0.53, 0.5, -0.53, 0.5)
MIN_DEPTH_COVERAGE = 0.01  # a depth map with a smaller fraction of known pixels is ignored


class Mesh(NamedTuple):
    vertices: NDArray[np.float32]  # N×3
    faces: NDArray[np.int32]  # M×3
    voxel_size: float


def fuse_depth_maps(views: list[View], quality: Quality, show_progress: ProgressFactory) -> Mesh:
    """Return the surface, which may be empty. The voxels grow until `max_voxel_blocks` hold it."""
    median_depths = {}
    for view in views:
        depth = view.read_depth()[::4, ::4]
        if np.mean(depth > 0) > MIN_DEPTH_COVERAGE:
            median_depths[view] = np.median(depth[depth > 0])
    if not median_depths:
        return Mesh(np.empty((0, 3), np.float32), np.empty((0, 3), np.int32), 0.0)
    views = list(median_depths)
    max_depth = MAX_DEPTH_RATIO * float(np.median(list(median_depths.values())))
    pixel_sizes = [depth / view.matrix[0, 0] for view, depth in median_depths.items()]
    voxel_size = quality.voxel_size_px * float(np.median(pixel_sizes))
    while True:
        block_count, capacity = _count_blocks(views, voxel_size, max_depth)
        if block_count <= quality.max_voxel_blocks:
            break
        voxel_size *= 1.03 * (block_count / quality.max_voxel_blocks) ** 0.5
    volume = _create_volume(voxel_size, capacity)
    for view in iterate_with_progress(views, len(views), "Fusion", show_progress):
        if arguments := _get_integration_arguments(view, max_depth):
            volume.integrate(volume.compute_unique_block_coordinates(*arguments), *arguments)
    mesh = volume.extract_triangle_mesh(MIN_VIEW_COUNT - 0.5)
    del volume
    vertices, faces = mesh.vertex.positions.numpy(), mesh.triangle.indices.numpy()
    return _clean_mesh(Mesh(vertices, faces, voxel_size))


def _create_volume(voxel_size: float, capacity: int) -> Any:
    dtypes = [open3d.core.float32, open3d.core.float32]
    return open3d.t.geometry.VoxelBlockGrid(
        ["tsdf", "weight"], dtypes, [[1], [1]], voxel_size, BLOCK_RESOLUTION, capacity
    )


def _get_integration_arguments(view: View, max_depth: float) -> tuple[Any, ...]:
    """Return nothing if no sampled pixel is within `max_depth`, which Open3D treats as an error."""
    depth = view.read_depth()
    if np.mean((depth > 0) & (depth < max_depth)) < MIN_DEPTH_COVERAGE / 2:
        return ()
    matrix = view.matrix.copy()
    matrix[:2, 2] += 0.5  # Open3D truncates pixel coordinates
    return (
        open3d.t.geometry.Image(depth),
        open3d.core.Tensor(matrix),
        open3d.core.Tensor(np.linalg.inv(view.camera_to_world)),
        1.0,
        max_depth,
        TRUNCATION_VOXELS,
    )


def _count_blocks(views: list[View], voxel_size: float, max_depth: float) -> tuple[int, int]:
    """Return the blocks near the surface, and the capacity at which the volume never grows."""
    volume = _create_volume(voxel_size, 1)
    blocks = open3d.core.HashSet(10_000, open3d.core.int32, [3])
    max_view_count = 1
    for view in views:
        if arguments := _get_integration_arguments(view, max_depth):
            coordinates = volume.compute_unique_block_coordinates(*arguments)
            blocks.insert(coordinates)
            max_view_count = max(max_view_count, len(coordinates))
    return blocks.size(), blocks.size() + max_view_count


def _clean_mesh(mesh: Mesh) -> Mesh:
    """Remove small components, and smooth the steps of the depth maps' pixels by Taubin's filter.

    One sparse matrix serves both, and is many times faster than Open3D's functions.
    """
    vertices, faces = mesh.vertices, mesh.faces
    if not len(faces):
        return mesh._replace(vertices=vertices[:0])
    edges = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    weights = np.ones(faces.size, np.float32)
    adjacency = coo_array((weights, edges), (len(vertices), len(vertices))).tocsr()
    _, labels = csgraph.connected_components(adjacency, directed=False)
    degrees = np.maximum(adjacency.sum(axis=1), 1)[:, None]
    for step in TAUBIN_STEPS:
        vertices = vertices + step * (adjacency @ vertices / degrees - vertices)
    keep = np.bincount(labels)[labels] >= MIN_COMPONENT_VERTICES
    new_indices = np.cumsum(keep, dtype=np.int32) - 1
    return Mesh(vertices[keep], new_indices[faces[keep[faces[:, 0]]]], mesh.voxel_size)
