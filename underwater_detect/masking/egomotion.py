"""Decide which optical flow the camera's motion through a static scene explains.

For small steps, a static point's flow is a rotational part plus a translational part whose
direction is fixed by the camera's heading and whose length depends on the point's depth. So each of
a grid of headings gives the rotation by least squares, from the flow across that direction. Flow is
explained if a heading that fits the background leaves it pointing the right way, at a plausible
depth. `positions` and `flow` are N×2 throughout.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

MIN_FIT_POINTS, MAX_FIT_POINTS = 40, 90
MAX_HEADING_CANDIDATES = 5
MAX_DEPTH_RATIO = 6  # a static point may be this many times nearer than the background
RELATIVE_TOLERANCE = 0.2  # of the flow: for distortion, rolling shutter and the heading grid


def _sample_hemisphere(count: int) -> NDArray[np.float32]:
    """Return `count` unit vectors on a Fibonacci spiral, and the three axes."""
    z, angle = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    radius = np.sqrt(1 - z**2)
    spiral = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), z])
    return np.vstack([spiral, np.eye(3)]).astype(np.float32)


HEADINGS = _sample_hemisphere(64)


def fit_background_homography(
    positions: NDArray[np.float32], flow: NDArray[np.float32], tolerance: float
) -> tuple[NDArray[Any], NDArray[np.int64]] | None:
    """Return the 3×3 homography that most points follow and its inliers' indices, or None.

    Egomotion is fitted to those inliers alone, because a rigid object and a flat seabed together
    always fit some heading.
    """
    if len(positions) < MIN_FIT_POINTS:
        return None
    indices = np.linspace(0, len(positions) - 1, min(len(positions), MAX_FIT_POINTS)).astype(int)
    positions, flow = positions[indices], flow[indices]
    threshold = tolerance + RELATIVE_TOLERANCE * float(_compute_upper_median(np.hypot(*flow.T)))
    homography, inliers = cv2.findHomography(
        positions, positions + flow, cv2.RANSAC, threshold, maxIters=60
    )
    if homography is None or inliers.mean() <= 0.5:
        return None
    return homography, indices[inliers[:, 0] > 0]


def find_homography_outliers(
    positions: NDArray[np.float32],
    flow: NDArray[np.float32],
    homography: NDArray[Any],
    tolerance: float,
) -> NDArray[np.bool_]:
    """Return whether each point deviates from `homography`: it is near, or it moves."""
    errors = cv2.perspectiveTransform(positions[None], homography)[0] - positions - flow
    thresholds = tolerance + RELATIVE_TOLERANCE * np.hypot(*flow.T)
    is_outlier: NDArray[np.bool_] = np.hypot(*errors.T) > thresholds
    return is_outlier


def _compute_upper_median(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Reduce the last axis. On so few values, `np.median` is mostly overhead."""
    return np.sort(values)[..., values.shape[-1] // 2]


def find_egomotion_outliers(
    positions: NDArray[np.float32],
    flow: NDArray[np.float32],
    fit_indices: NDArray[np.int64],
    tolerance: float,
) -> NDArray[np.bool_]:
    """Return whether each point moves independently. Lengths are in focal lengths from the center.

    Vectors are complex numbers here, so that dividing by a direction gives the components along
    and across it.
    """
    x, y = positions.T
    vectors = flow[:, 0] + 1j * flow[:, 1]
    rotation_basis = np.stack([x * y + 1j * (1 + y * y), -1 - x * x - 1j * x * y, y - 1j * x], 1)

    def compute_translational_flow(
        headings: NDArray[np.float32], indices: NDArray[np.int64] | slice
    ) -> NDArray[np.complex64]:
        lateral = headings[:, :1] + 1j * headings[:, 1:2]
        translational: NDArray[np.complex64] = headings[:, 2:] * (x + 1j * y)[indices] - lateral
        return translational + np.float32(1e-6)

    translational = compute_translational_flow(HEADINGS, fit_indices)
    directions = (translational / abs(translational)).conj()
    design = (directions[..., None] * rotation_basis[fit_indices]).imag
    cross_flow = (directions * vectors[fit_indices]).imag
    transposed = design.transpose(0, 2, 1)
    ridge = np.eye(3, dtype=np.float32) * np.float32(1e-3)
    rotations = np.linalg.solve(transposed @ design + ridge, transposed @ cross_flow[..., None])
    residuals = abs(cross_flow - (design @ rotations)[..., 0]).mean(1)
    candidates = np.argsort(residuals)[:MAX_HEADING_CANDIDATES]
    best_residual = residuals[candidates[0]]
    candidates = candidates[residuals[candidates] <= 1.3 * best_residual + tolerance / 50]

    translational = compute_translational_flow(HEADINGS[candidates], slice(None))
    inverse_depths = (vectors - rotations[candidates, :, 0] @ rotation_basis.T) / translational
    limits = MAX_DEPTH_RATIO * _compute_upper_median(inverse_depths.real[:, fit_indices])[:, None]
    plausible = inverse_depths.real.clip(np.minimum(limits, 0), np.maximum(limits, 0))
    errors = (abs(inverse_depths - plausible) * abs(translational)).min(0)
    thresholds = tolerance + 4 * best_residual + RELATIVE_TOLERANCE * abs(vectors)
    is_outlier: NDArray[np.bool_] = errors > thresholds
    return is_outlier
