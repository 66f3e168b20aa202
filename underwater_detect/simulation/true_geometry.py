"""Comparison of a reconstruction with a rendered dive's true poses and seabed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import import_optional
from underwater_detect.core.transforms import Transform, build_transform, convert_to_transform
from underwater_detect.simulation.dive import Dive, View

# As fractions of the viewing distance.
MAX_COVERED_DISTANCE, MIN_OUTLIER_ERROR = 0.01, 0.05
SEABED_CELL_M, PIXEL_STRIDE = 0.03, 3


class SeabedComparison(NamedTuple):
    median_error: float  # along the nearest view's ray, as a fraction of the viewing distance
    coverage: float  # the fraction of the visible seabed's area that has a point nearby
    pixel_coverage: float  # the same, weighted by the pixels that show each part
    outlier_fraction: float  # of the points; it includes every point on a dynamic object


def align_reconstruction(
    tum_rows: NDArray[np.float64], dive: Dive, start_s: float = 0
) -> tuple[float, Transform]:
    """Return the scale and the 4×4 similarity from the poses in N×8 `tum_rows` to the true ones.

    The rotation is fitted to the orientations, since the positions are nearly collinear.
    """
    poses = np.array([convert_to_transform(row[1:]) for row in tum_rows.tolist()])
    true_poses = np.array([dive.compute_pose(time_s - start_s) for time_s in tum_rows[:, 0]])
    left, _, right = np.linalg.svd(
        np.einsum("nij,nkj->ik", true_poses[:, :3, :3], poses[:, :3, :3])
    )
    source, target = poses[:, :3, 3] @ (left @ right).T, true_poses[:, :3, 3]
    scale = float(np.sqrt(target.var(axis=0).sum() / source.var(axis=0).sum()))
    return scale, build_transform(scale * left @ right, (target - scale * source).mean(axis=0))


def compare_to_seabed(
    points: NDArray[np.float64], dive: Dive, views: Sequence[View]
) -> SeabedComparison:
    """Compare N×3 `points` in the true frame with the seabed that `views` show."""
    matrix, (width, height) = dive.camera.matrix, dive.size_wh
    errors, distances = np.full((2, len(points)), np.inf)
    rows, columns = np.mgrid[:height:PIXEL_STRIDE, :width:PIXEL_STRIDE]
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(matrix).T
    seabed_samples = []
    for view in views:
        rotation, center = view.pose[:3, :3], view.pose[:3, 3]
        x, y, depths = matrix @ rotation.T @ (points - center).T
        x, y = np.rint([x / depths, y / depths]).astype(int)
        is_inside = (depths > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        indices = np.flatnonzero(is_inside & (depths < distances))
        distances[indices] = depths[indices]
        errors[indices] = np.abs(depths[indices] / view.seabed_depth[y[indices], x[indices]] - 1)
        is_visible = view.mask[rows, columns] == 0
        true_depths = view.seabed_depth[rows, columns][is_visible, None]
        true_points = true_depths * rays[is_visible] @ rotation.T + center
        seabed_samples.append(np.hstack([true_points, true_depths]))
    samples = np.vstack(seabed_samples)
    samples = samples[np.argsort(samples[:, 3])]  # each cell keeps its nearest sample
    cells = (samples[:, :2] // SEABED_CELL_M) @ (1, 1e6)
    _, cell_indices, pixel_counts = np.unique(cells, return_index=True, return_counts=True)
    tree = import_optional("scipy.spatial", "reconstruct").KDTree(points)
    gaps = tree.query(samples[cell_indices, :3], distance_upper_bound=0.2)[0]
    is_covered = gaps < MAX_COVERED_DISTANCE * samples[cell_indices, 3]
    errors = errors[np.isfinite(errors)]
    return SeabedComparison(
        median_error=float(np.median(errors)),
        coverage=float(np.mean(is_covered)),
        pixel_coverage=float(np.average(is_covered, weights=pixel_counts)),
        outlier_fraction=float(np.mean(errors > MIN_OUTLIER_ERROR)),
    )
