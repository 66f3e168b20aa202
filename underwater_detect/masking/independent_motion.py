"""Classify the pixels of a motion measurement as static, or as moving against the camera's motion.

The camera's motion is fitted on coarse cells. It gives the flow that a static scene would have,
and comparing that flow's prediction with the image gives outlines finer than the flow's own.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Image, get_size_wh
from underwater_detect.masking.egomotion import (
    MIN_FIT_POINTS,
    find_egomotion_outliers,
    find_homography_outliers,
    fit_background_homography,
)
from underwater_detect.masking.motion_measurement import (
    MAX_FLOW_ERROR,
    MIN_CONTRAST,
    MotionMeasurement,
    compute_prediction_error,
)
from underwater_detect.tracking.optical_flow import get_pixel_grid, warp_layer

# Lengths are in pixels of the measurement's grid, and errors from `compute_prediction_error`.
CELL_SIZE = 4
FOCAL_RATIO = 0.75  # the assumed focal length, over the long side
FLOW_TOLERANCE = 0.3
MAX_FLOW_GRADIENT = 0.75  # between a cell's neighbors on one surface
MAX_STATIC_ERROR = 0.3  # strict, since a slim fish that swims along its axis changes little
MAX_BORDER_ERROR = 0.55  # the same beside a large object, whose edge the window overlaps
LARGE_OBJECT_RADIUS, BORDER_WIDTH = 3, 5
MIN_CHANGED_ERROR = 0.53
MIN_INDEPENDENT_ERROR = 0.55  # below it, the texture is still in place and only light has moved
# By how much the measured flow may predict a static pixel better, and must predict a moving one.
MAX_STATIC_ADVANTAGE, MIN_MOVING_ADVANTAGE = 0.03, 0.15
MASKED_CELL_WEIGHT = 0.05  # in the static flow, against an unmasked cell's
SEED_KERNEL = np.ones((5, 5), np.uint8)  # smaller patches of independent flow are mostly light
MAX_GROWTH = 8  # from such a patch into the changed pixels around it
OBJECT_WINDOWS = (9, 17)  # over which an object's flow is averaged, and extended
PARALLAX_WINDOWS = (1, 3, 9)  # likewise for the static scene's, in cells
MAX_INDEPENDENT_RATIO = 0.5  # of the image; above it, the egomotion estimate is probably wrong
CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
SQUARE_KERNEL = np.ones((3, 3), np.uint8)


class MotionLabels(NamedTuple):
    """Arrays are h×w, and flows h×w×2 and backward. Untextured pixels have no label."""

    is_static: NDArray[np.bool_]  # the camera's motion predicts the pixel
    is_changed: NDArray[np.bool_]  # it does not: a dynamic object, a near rock, or changing light
    is_independent: NDArray[np.bool_]  # on an object whose flow no static point can have
    is_followed: NDArray[np.bool_]  # on a large dynamic object whose flow was measured
    is_near_large_object: NDArray[np.bool_]  # or on it; only such an outline can be refined
    flow: NDArray[
        np.float32
    ]  # the objects' flow on and around them, and the static scene's elsewhere


class _StaticScene(NamedTuple):
    """On cells."""

    flow: NDArray[np.float32]
    is_outlier: NDArray[np.bool_]
    is_in_both_images: NDArray[np.bool_]


def classify_motion(
    measurement: MotionMeasurement, is_masked: NDArray[np.bool_]
) -> MotionLabels | None:
    """Return None if the pixels outside the h×w `is_masked` do not show the camera's motion."""
    scene = _fit_static_scene(measurement, is_masked)
    if scene is None:
        return None
    size = get_size_wh(is_masked)
    static_flow: NDArray[Any] = cv2.resize(scene.flow, size)
    static_error = compute_prediction_error(measurement.previous, measurement.current, static_flow)
    flow_advantage = static_error - measurement.flow_error
    is_textured = measurement.current.contrast > MIN_CONTRAST
    has_own_flow = measurement.is_reliable & (flow_advantage > MIN_MOVING_ADVANTAGE)
    is_changed = has_own_flow | (is_textured & (static_error > MIN_CHANGED_ERROR))
    is_changed &= _resize_cells(scene.is_in_both_images, is_masked)
    cell_errors = cv2.resize(cv2.blur(static_error, (5, 5)), get_size_wh(scene.is_outlier))
    is_outlier = _drop_isolated_cells(scene.is_outlier & (cell_errors > MIN_INDEPENDENT_ERROR))
    is_independent = has_own_flow & _resize_cells(is_outlier, is_masked)
    is_followed = is_independent | (is_changed & is_masked & measurement.is_reliable)

    is_predicted = is_textured & (flow_advantage < MAX_STATIC_ADVANTAGE)
    is_static = is_predicted & (static_error < MAX_STATIC_ERROR)
    flow, is_near_large_object = static_flow, np.zeros_like(is_static)
    if is_followed.any():
        relative_flow = _interpolate_flow(
            measurement.flow - static_flow, is_followed.astype(np.float32), OBJECT_WINDOWS
        )
        flow = static_flow + relative_flow
        # The background that an object uncovered has changed too. Unlike the object's pixels, it
        # originates from outside the changed region under the object's flow.
        is_background = is_predicted & (static_error < MAX_BORDER_ERROR)
        is_uncovered = warp_layer(is_background.view(np.uint8), relative_flow) > 0
        is_changed &= ~is_uncovered
        is_independent &= ~is_uncovered
        is_near_large_object = _find_large_objects(is_changed & is_masked)
        is_static |= (is_background | is_uncovered) & is_near_large_object
    # Each window that overlaps an object has changed, so the region is wider than the object.
    is_changed = cv2.erode(is_changed.view(np.uint8), CROSS_KERNEL) > 0
    is_independent = _grow_region(is_independent, is_changed)
    if np.count_nonzero(is_independent) > MAX_INDEPENDENT_RATIO * is_independent.size:
        return None
    return MotionLabels(
        is_static=is_static,
        is_changed=is_changed,
        is_independent=is_independent,
        is_followed=is_followed & is_near_large_object,
        is_near_large_object=is_near_large_object,
        flow=flow,
    )


def _fit_static_scene(
    measurement: MotionMeasurement, is_masked: NDArray[np.bool_]
) -> _StaticScene | None:
    """Fit a homography to the background, and add the parallax of the cells that are static."""
    width, height = get_size_wh(is_masked)
    size = np.array([width, height], np.float32)
    cell_grid_size = max(width // CELL_SIZE, 1), max(height // CELL_SIZE, 1)

    def sample_cells(layer: NDArray[Any]) -> NDArray[Any]:
        return cv2.resize(layer, cell_grid_size)

    positions = sample_cells(get_pixel_grid((width, height)))
    flow = sample_cells(measurement.flow)
    is_inside = abs(positions + flow - (size - 1) / 2) <= (size - 3) / 2
    is_in_both_images = is_inside[..., 0] & is_inside[..., 1]
    is_reliable = sample_cells(cv2.blur(measurement.flow_error, (3, 3))) < MAX_FLOW_ERROR
    is_reliable &= is_in_both_images & (sample_cells(measurement.current.contrast) > MIN_CONTRAST)
    is_masked = sample_cells(cv2.dilate(is_masked.view(np.uint8), SQUARE_KERNEL, iterations=3)) > 0
    is_background = _select_dominant_surface(flow, is_reliable & ~is_masked)
    background_indices = np.flatnonzero(is_background[is_reliable])
    points, vectors = positions[is_reliable], flow[is_reliable]
    background = fit_background_homography(
        points[background_indices], vectors[background_indices], FLOW_TOLERANCE
    )
    if background is None:
        return None
    homography, inlier_indices = background
    is_off_plane, is_outlier = np.zeros_like(is_reliable), np.zeros_like(is_reliable)
    is_off_plane[is_reliable] = find_homography_outliers(
        points, vectors, homography, FLOW_TOLERANCE
    )
    if _drop_isolated_cells(is_off_plane).any():
        focal_length = FOCAL_RATIO * max(width, height)
        is_outlier[is_reliable] = find_egomotion_outliers(
            (points - size / 2) / focal_length,
            vectors / focal_length,
            background_indices[inlier_indices],
            FLOW_TOLERANCE / focal_length,
        )
        is_outlier &= is_off_plane
        outlier_area = _compute_hull_area(positions[_drop_isolated_cells(is_outlier & ~is_masked)])
        inlier_area = _compute_hull_area(points[background_indices[inlier_indices]])
        if outlier_area > inlier_area:  # the fit is to an object with most of the texture
            return None
    is_parallax = is_reliable & ~is_outlier & ~(is_masked & is_off_plane)
    is_parallax &= _count_neighbors(_drop_isolated_cells(is_outlier)) == 0
    weights = np.where(is_parallax, np.where(is_masked, MASKED_CELL_WEIGHT, 1), 0)
    planar_flow = cv2.perspectiveTransform(positions, homography) - positions
    parallax = _interpolate_flow(flow - planar_flow, weights.astype(np.float32), PARALLAX_WINDOWS)
    return _StaticScene(planar_flow + parallax, is_outlier, is_in_both_images)


def _compute_hull_area(points: NDArray[np.float32]) -> float:
    return cv2.contourArea(cv2.convexHull(points)) if len(points) else 0


def _interpolate_flow(
    flow: NDArray[Any], weights: NDArray[np.float32], window_sides: tuple[int, ...]
) -> NDArray[np.float32]:
    """Return the weighted mean of `flow` in the smallest window that has weight, or else 0."""
    weighted_flow = flow * cv2.merge([weights, weights])
    flow_sum: NDArray[Any] = np.zeros_like(flow)
    weight_sum: NDArray[Any] = np.full_like(weights, 1e-4)
    for level, side in enumerate(window_sides):
        flow_sum = cv2.scaleAdd(cv2.blur(weighted_flow, (side, side)), 0.1**level, flow_sum)
        weight_sum = cv2.scaleAdd(cv2.blur(weights, (side, side)), 0.1**level, weight_sum)
    mean_flow: NDArray[Any] = flow_sum / cv2.merge([weight_sum, weight_sum])
    return mean_flow


def _find_large_objects(is_object: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the parts of `is_object` that survive an opening, dilated by BORDER_WIDTH."""
    cores = cv2.erode(is_object.view(np.uint8), SQUARE_KERNEL, iterations=LARGE_OBJECT_RADIUS)
    return cv2.dilate(cores, SQUARE_KERNEL, iterations=LARGE_OBJECT_RADIUS + BORDER_WIDTH) > 0


def _grow_region(seeds: NDArray[np.bool_], is_allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the solid patches of `seeds`, grown MAX_GROWTH steps into `is_allowed`."""
    region: Image = cv2.erode(seeds.view(np.uint8), SEED_KERNEL)
    limit = (seeds | is_allowed).view(np.uint8)
    for _ in range(MAX_GROWTH if region.any() else 0):
        region = cv2.bitwise_and(cv2.dilate(region, SQUARE_KERNEL), limit)
    return region > 0


def _resize_cells(cells: NDArray[np.bool_], like: NDArray[Any]) -> NDArray[np.bool_]:
    return cv2.resize(cells.view(np.uint8), get_size_wh(like)) > 0


def _count_neighbors(cells: NDArray[np.bool_]) -> Image:
    """Count the true cells in each 3×3 neighborhood, its center included."""
    return cv2.boxFilter(
        cells.view(np.uint8), -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT
    )


def _drop_isolated_cells(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Groups of one or two cells are noise."""
    return cells & (_count_neighbors(cells) >= 3)


def _select_dominant_surface(
    displacements: NDArray[np.float32], is_usable: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return the largest region of continuous flow if it is the majority, else `is_usable`.

    One homography can fit an object on one side and the seabed on the other, but the flow is
    discontinuous between them.
    """
    gradient = cv2.morphologyEx(displacements, cv2.MORPH_GRADIENT, CROSS_KERNEL)
    is_smooth = is_usable & (cv2.max(gradient[..., 0], gradient[..., 1]) < MAX_FLOW_GRADIENT)
    labels: NDArray[Any] = cv2.connectedComponents(is_smooth.view(np.uint8), connectivity=4)[1]
    areas = np.bincount(labels[is_smooth], minlength=1)
    is_largest: NDArray[np.bool_] = labels == areas.argmax()
    return is_largest if areas.max() > max(areas.sum() / 2, MIN_FIT_POINTS) else is_usable
