"""Poses, trajectory error and map points, with the TUM and PLY formats."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import import_optional
from underwater_detect.core.transforms import convert_to_transform

Trajectory = dict[int, list[float]]  # by frame index: x, y, z, qx, qy, qz, qw
Positions = NDArray[np.float64]  # N×3
SPEED_WINDOW_RADIUS = 15  # frames
VOXEL_SIZE = 0.01  # in map units; metres, or a monocular map's initial median depth


def format_tum_line(stamp_ns: int, pose: Sequence[float]) -> str:
    return f"{Decimal(stamp_ns).scaleb(-9):.9f} {' '.join(f'{value:.7f}' for value in pose)}\n"


def get_positions(trajectory: Trajectory) -> Positions:
    return np.array([pose[:3] for pose in trajectory.values()], np.float64).reshape(-1, 3)


def align_trajectories(
    trajectory: Trajectory, reference: Trajectory
) -> tuple[Positions, Positions] | None:
    """Return both trajectories' positions on their common frames, the first aligned in Sim(3).

    Return None if there are fewer than three common frames, or the motion is degenerate.
    """
    geometry = import_optional("evo.core.geometry", "slam")
    frame_indices = sorted(trajectory.keys() & reference.keys())
    if len(frame_indices) < 3:
        return None
    source = get_positions({index: trajectory[index] for index in frame_indices})
    target = get_positions({index: reference[index] for index in frame_indices})
    try:
        rotation, translation, scale = geometry.umeyama_alignment(
            source.T, target.T, with_scale=True
        )
    except geometry.GeometryException:
        return None
    return scale * source @ rotation.T + translation, target


def compute_rms_distance(first: Positions, second: Positions) -> float:
    return float(np.sqrt(np.square(first - second).sum(axis=1).mean()))


def compute_relative_error(trajectory: Trajectory, reference: Trajectory) -> float | None:
    """Return the RMS distance after `align_trajectories`, divided by `reference`'s path length."""
    aligned_pair = align_trajectories(trajectory, reference)
    if aligned_pair is None:
        return None
    path_length = np.linalg.norm(np.diff(get_positions(reference), axis=0), axis=1).sum()
    return compute_rms_distance(*aligned_pair) / float(path_length)


def _compute_speed_ratio(live: Trajectory, optimized: Trajectory, frame_index: int) -> float:
    """Return the median of optimized step length / live step length near `frame_index`."""
    indices = range(frame_index - SPEED_WINDOW_RADIUS, frame_index + SPEED_WINDOW_RADIUS + 1)
    common_indices = [index for index in indices if index in live and index in optimized]
    live_steps, optimized_steps = (
        np.linalg.norm(np.diff([poses[index][:3] for index in common_indices], axis=0), axis=1)
        for poses in (live, optimized)
    )
    is_moving = live_steps > 0
    ratios = optimized_steps[is_moving] / live_steps[is_moving]
    return float(np.median(ratios)) if len(ratios) else 1.0


class MapPoints:
    """Keeps the newest point per voxel. pyorbslam3 exposes only each frame's matched points."""

    def __init__(self) -> None:
        self._row_by_voxel: dict[tuple[int, ...], list[float]] = {}  # x, y, z, frame index

    def add(self, points: NDArray[np.floating[Any]], frame_index: int = 0) -> None:
        """Insert the finite rows of N×3 `points`, which the frame `frame_index` has matched."""
        points = points[np.isfinite(points).all(axis=1)]
        voxels = map(tuple, (points / VOXEL_SIZE).round().astype(int).tolist())
        rows = ([*point, frame_index] for point in points.tolist())
        self._row_by_voxel.update(zip(voxels, rows, strict=True))

    def clear(self) -> None:
        self._row_by_voxel.clear()

    def apply_corrections(
        self, live: Trajectory, optimized: Trajectory, *, with_scale: bool
    ) -> "MapPoints":
        """Return the points, each moved with its frame from the live to the optimized pose.

        `with_scale` also applies the ratio of the two trajectories' speeds around that frame.
        """
        points_by_frame = defaultdict(list)
        for *point, frame_index in self._row_by_voxel.values():
            points_by_frame[int(frame_index)].append(point)
        corrected = MapPoints()
        for index in sorted(points_by_frame.keys() & live.keys() & optimized.keys()):
            map_to_camera = np.linalg.inv(convert_to_transform(live[index]))
            if with_scale:
                map_to_camera[:3] *= _compute_speed_ratio(live, optimized, index)
            correction = convert_to_transform(optimized[index]) @ map_to_camera
            corrected.add(points_by_frame[index] @ correction[:3, :3].T + correction[:3, 3], index)
        return corrected

    def get_xyz(self) -> NDArray[np.float32]:
        """Return the points as a little-endian N×3 array."""
        rows = np.array(list(self._row_by_voxel.values()), "<f4").reshape(-1, 4)
        return np.ascontiguousarray(rows[:, :3])

    def encode_ply(self) -> bytes:
        xyz = self.get_xyz()
        properties = "".join(f"property float {axis}\n" for axis in "xyz")
        header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(xyz)}\n{properties}"
        return header.encode() + b"end_header\n" + xyz.tobytes()
