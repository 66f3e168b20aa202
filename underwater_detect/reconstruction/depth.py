"""Multi-view stereo by optical flow. It needs no rectification, which fails on forward motion.

Each neighbor is warped onto the reference view by the current depth estimate, which removes
rotation, scale and most of the parallax. DIS optical flow measures the rest, and each pixel's
inverse depth follows by least squares. The first estimate is interpolated from the sparse points.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Image, Size, get_size_wh
from underwater_detect.reconstruction.contrast import MEAN, normalize_contrast
from underwater_detect.reconstruction.interpolation import fill_unknown_pixels
from underwater_detect.reconstruction.progress import ProgressFactory, map_with_progress
from underwater_detect.reconstruction.scale import measure_depth_ratio
from underwater_detect.reconstruction.views import DepthMap, View, select_neighbors
from underwater_detect.tracking.optical_flow import get_pixel_grid, sample_bilinear

PYRAMID_FACTORS = (4, 2, 1)
CONTRAST_SIGMA_PX = 5
CORRELATION_WINDOW, MIN_CORRELATION = (9, 9), 0.5
MAX_EPIPOLAR_ERROR_PX, MAX_DISAGREEMENT_PX = 1.0, 1.0
MIN_PARALLAX_PX = 8  # the root of the sum of squares over the neighbors
MAX_DEPTH_RATIO = 2.0  # to the 95th percentile of the sparse points' depths
MAX_RELATIVE_DIFFERENCE = 0.012  # between the depths of two views that agree
MAX_SURFACE_SLOPE = 8  # the tangent of the viewing angle; a steeper surface is an occlusion edge
MAX_HOLE_WIDTH_PX, MAX_HOLE_SLOPE = 17, 2.5
MAX_WATER_CONTRAST = 3  # gray levels within 3×3 pixels
MAX_WATER_DEPTH_FRACTION = 0.5
MIN_REGION_AREA = 0.0005  # as a fraction of the image


class _Level(NamedTuple):
    """A view at one level of the image pyramid."""

    image: Image  # grayscale, with normalized contrast
    mask: Image
    matrix: NDArray[np.float64]
    camera_to_world: NDArray[np.float64]


def compute_depth_maps(
    views: list[View], neighbor_count: int, use_sensor_depth: bool, show_progress: ProgressFactory
) -> None:
    """Write the depth that `View.read_depth` returns. Existing files are kept."""
    neighbors = select_neighbors(views, 2 * neighbor_count)

    def write_raw_depth(view: View) -> None:
        if view.workspace.has_file(view.get_file_name("raw.npy")):
            return
        depth = estimate_depth(view, neighbors[view][:neighbor_count])
        if use_sensor_depth:
            depth = _complete_from_sensor(view, depth)
        view.workspace.write_array(view.get_file_name("raw.npy"), depth)

    def write_filtered_depth(view: View) -> None:
        if not view.workspace.has_file(view.get_file_name("depth.npy")):
            depth = _fill_small_holes(view, _filter_depth(view, neighbors[view]))
            view.workspace.write_array(view.get_file_name("depth.npy"), depth)

    list(map_with_progress(write_raw_depth, views, "Depth maps", show_progress))
    list(map_with_progress(write_filtered_depth, views, "Depth consistency", show_progress))


def estimate_depth(view: View, neighbors: Sequence[View]) -> DepthMap:
    """Return the depth of the unmasked pixels that have texture and parallax."""
    positions_xy, sparse_depths = view.project_points(view.points_xyz)
    is_inside = view.contains_pixels(positions_xy) & (sparse_depths > 0)
    if not neighbors or not is_inside.any():
        return np.zeros(view.size_wh[::-1], np.float32)
    layers = [(each, each.read_image(), each.read_mask()) for each in (view, *neighbors)]
    coarse_shape = view.size_wh[1] // 8 + 1, view.size_wh[0] // 8 + 1
    inverse_depth: NDArray[Any] = np.zeros(coarse_shape, np.float32)
    columns, rows = (positions_xy[is_inside] // 8).astype(int).T
    inverse_depth[rows, columns] = 1 / sparse_depths[is_inside]
    is_valid = inverse_depth > 0
    for factor in PYRAMID_FACTORS:
        reference, *sources = (_create_level(*layer, factor) for layer in layers)
        prior = cv2.medianBlur(fill_unknown_pixels(inverse_depth, is_valid), 5)
        prior = cv2.resize(cv2.GaussianBlur(prior, (0, 0), 1), get_size_wh(reference.image))
        measurements = [_measure_inverse_depth(reference, source, prior) for source in sources]
        inverse_depth, information = _combine_measurements(measurements)
        is_valid = inverse_depth * np.sqrt(information) > MIN_PARALLAX_PX / factor
        if not is_valid.any():
            return np.zeros(view.size_wh[::-1], np.float32)
    inverse_depth = cv2.medianBlur(fill_unknown_pixels(inverse_depth, is_valid), 5)
    is_valid &= ~_find_open_water(layers[0][1], is_valid)
    is_valid &= inverse_depth * MAX_DEPTH_RATIO * np.percentile(sparse_depths, 95) > 1
    return np.where(is_valid, 1 / np.maximum(inverse_depth, 1e-9), 0).astype(np.float32)


def _find_open_water(image: Image, has_depth: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the flat regions that mostly have no depth. Their rims match with the silhouettes."""
    grayscale = cv2.blur(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), (3, 3))
    kernel = np.ones((3, 3), np.uint8)
    is_flat = cv2.morphologyEx(grayscale, cv2.MORPH_GRADIENT, kernel) <= MAX_WATER_CONTRAST
    opened = cv2.morphologyEx(is_flat.astype(np.uint8), cv2.MORPH_OPEN, kernel, iterations=3)
    labels: NDArray[Any] = cv2.connectedComponents(cv2.dilate(opened, kernel, iterations=2))[1]
    depth_counts = np.bincount(labels.ravel(), has_depth.ravel())
    is_water = depth_counts < MAX_WATER_DEPTH_FRACTION * np.bincount(labels.ravel())
    is_water[0] = False  # the label of all textured pixels
    return is_water.take(labels)


def _complete_from_sensor(view: View, depth: DepthMap) -> DepthMap:
    """Fill the unknown, unmasked pixels from the stereo pair or the depth topic.

    Triangulated depth has priority, since its baseline is several times a stereo pair's.
    """
    sensor_depth = view.read_sensor_depth()
    if sensor_depth is None or (ratio := measure_depth_ratio(view, sensor_depth)) is None:
        return depth
    return np.where((depth == 0) & (view.read_mask() == 0), sensor_depth / ratio, depth)


def _create_level(view: View, image: Image, mask: Image, factor: int) -> _Level:
    size_wh: Size = max(view.size_wh[0] // factor, 32), max(view.size_wh[1] // factor, 32)
    scale_xy = np.array(size_wh) / view.size_wh
    matrix = view.matrix.copy()
    matrix[:2] *= scale_xy[:, None]
    matrix[:2, 2] += (scale_xy - 1) / 2
    grayscale = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    resized_image = cv2.resize(grayscale, size_wh, interpolation=cv2.INTER_AREA)
    return _Level(
        image=normalize_contrast(resized_image, CONTRAST_SIGMA_PX),
        mask=cv2.resize(mask, size_wh, interpolation=cv2.INTER_AREA),
        matrix=matrix,
        camera_to_world=view.camera_to_world,
    )


def _compute_relative_projection(
    reference: _Level | View, source: _Level | View, size_wh: Size
) -> tuple[list[NDArray[np.float32]], list[float]]:
    """Return three H×W `rays` and an `epipole`: a reference pixel of inverse depth `d` is at the
    homogeneous position `rays + d * epipole` in the source."""
    relative_pose = np.linalg.inv(source.camera_to_world) @ reference.camera_to_world
    homography = source.matrix @ relative_pose[:3, :3] @ np.linalg.inv(reference.matrix)
    x, y = (np.arange(length, dtype=np.float32) for length in size_wh)
    rays = [row[0] * x + (row[1] * y + row[2])[:, None] for row in homography.astype(np.float32)]
    return rays, (source.matrix @ relative_pose[:3, 3]).tolist()


def _project_inverse_depth(
    rays: list[NDArray[np.float32]], epipole: list[float], inverse_depth: NDArray[Any]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return H×W×2 positions in the source, and the H×W ratio of its depth to the reference's."""
    x, y, z = (ray + offset * inverse_depth for ray, offset in zip(rays, epipole, strict=True))
    z = np.maximum(z, 1e-3)
    positions_xy: NDArray[Any] = cv2.merge([x / z, y / z])
    return positions_xy, z


def _measure_inverse_depth(
    reference: _Level, source: _Level, prior: NDArray[Any]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the inverse depth, and its information in squared pixels; 0 where it is invalid."""
    size_wh = get_size_wh(reference.image)
    rays, epipole = _compute_relative_projection(reference, source, size_wh)
    predicted_xy, depth_ratio = _project_inverse_depth(rays, epipole, prior)
    is_static = cv2.compare(source.mask, 0, cv2.CMP_EQ)  # type: ignore[call-overload]

    def warp_source(positions_xy: NDArray[Any]) -> tuple[Image, NDArray[np.bool_]]:
        is_visible = sample_bilinear(is_static, positions_xy, cv2.BORDER_CONSTANT) == 255
        return sample_bilinear(source.image, positions_xy), is_visible & (reference.mask == 0)

    warped_image, is_visible = warp_source(predicted_xy)
    # Where the source is missing, equal images keep the coarse levels of the flow at zero.
    flow = _compute_flow(reference.image, np.where(is_visible, warped_image, reference.image))
    matched_xy = sample_bilinear(predicted_xy, flow + get_pixel_grid(size_wh))
    matched_image, is_match_visible = warp_source(matched_xy)
    x, y = cv2.split(matched_xy)
    # The match satisfies `offset = inverse_depth * direction`.
    offset_x, offset_y = x * rays[2] - rays[0], y * rays[2] - rays[1]
    direction_x, direction_y = epipole[0] - x * epipole[2], epipole[1] - y * epipole[2]
    squared_length = direction_x * direction_x + direction_y * direction_y + 1e-12
    inverse_depth = (offset_x * direction_x + offset_y * direction_y) / squared_length
    cross_product = offset_x * direction_y - offset_y * direction_x
    squared_ratio = depth_ratio * depth_ratio
    is_valid = is_visible & is_match_visible & (inverse_depth > 0)
    is_valid &= cross_product**2 < MAX_EPIPOLAR_ERROR_PX**2 * squared_length * squared_ratio
    is_valid &= _compute_correlation(reference.image, matched_image) > MIN_CORRELATION
    # A source that is nearer has more pixels, but the match is no finer than the reference's.
    information = squared_length / np.maximum(squared_ratio, 1)
    return np.where(is_valid, inverse_depth, 0), np.where(is_valid, information, 0)


def _compute_flow(reference: Image, source: Image) -> NDArray[Any]:
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(0)
    solver.setGradientDescentIterations(8)
    solver.setVariationalRefinementIterations(0)
    flow: NDArray[Any] = solver.calc(reference, source, None)  # type: ignore[call-overload]
    return flow


def _compute_correlation(first: Image, second: Image) -> NDArray[np.float32]:
    """Return the windowed correlation of two outputs of `normalize_contrast`."""
    first, second = (image.astype(np.float32) - MEAN for image in (first, second))
    covariance, first_variance, second_variance = (
        cv2.blur(product, CORRELATION_WINDOW)
        for product in (first * second, first * first, second * second)
    )
    # The constant rejects smooth gradients, such as open water.
    correlation: NDArray[np.float32] = covariance / (
        np.sqrt(np.abs(first_variance * second_variance)) + 30
    )
    return correlation


def _combine_measurements(
    measurements: list[tuple[NDArray[np.float32], NDArray[np.float32]]],
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the weighted mean of the inverse depths that agree, and its information."""
    values, weights = (np.array(arrays) for arrays in zip(*measurements, strict=True))
    mean = (values * weights).sum(axis=0) / (weights.sum(axis=0) + 1e-12)
    weights = np.where(np.square(values - mean) * weights < MAX_DISAGREEMENT_PX**2, weights, 0)
    information = weights.sum(axis=0)
    return (values * weights).sum(axis=0) / (information + 1e-12), information


def _filter_depth(view: View, neighbors: Sequence[View]) -> DepthMap:
    """Keep the depths that neighbors confirm, without occlusion edges and small regions."""
    depth = view.workspace.read_array(view.get_file_name("raw.npy"))
    inverse_depth = np.where(depth > 0, 1 / np.maximum(depth, 1e-9), 0)
    observed_counts, confirmed_counts = np.zeros((2, *depth.shape), np.uint8)
    correction_sum = np.zeros_like(depth)
    for neighbor in neighbors:
        rays, epipole = _compute_relative_projection(view, neighbor, view.size_wh)
        positions_xy, depth_ratio = _project_inverse_depth(rays, epipole, inverse_depth)
        neighbor_depth = cv2.remap(  # type: ignore[call-overload]
            neighbor.workspace.read_array(neighbor.get_file_name("raw.npy")),
            positions_xy,
            None,
            cv2.INTER_NEAREST,
        )
        difference = neighbor_depth * inverse_depth / depth_ratio - 1
        is_confirmed = np.abs(difference) < MAX_RELATIVE_DIFFERENCE
        observed_counts += neighbor_depth > 0
        confirmed_counts += is_confirmed
        correction_sum += np.where(is_confirmed, difference, 0)
    # A survey of low overlap sees much of the seabed only twice.
    is_valid = confirmed_counts >= np.where(observed_counts > 2, 2, 1)
    depth = depth * (1 + correction_sum / (confirmed_counts + 1))
    is_valid &= _is_slope_below(view, depth, MAX_SURFACE_SLOPE, window_px=3)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_valid.astype(np.uint8))
    is_valid &= (statistics[:, cv2.CC_STAT_AREA] > MIN_REGION_AREA * depth.size)[labels]
    return np.where(is_valid, depth, 0).astype(np.float32)


def _fill_small_holes(view: View, depth: DepthMap) -> DepthMap:
    """Interpolate unmasked holes in smooth surfaces, such as sand with little texture."""
    kernel = np.ones((MAX_HOLE_WIDTH_PX, MAX_HOLE_WIDTH_PX), np.uint8)
    is_enclosed = cv2.morphologyEx((depth > 0).astype(np.uint8), cv2.MORPH_CLOSE, kernel) > 0
    filled_depth = fill_unknown_pixels(depth, depth > 0)
    is_filled = is_enclosed & (view.read_mask() == 0)
    is_filled &= _is_slope_below(view, filled_depth, MAX_HOLE_SLOPE, MAX_HOLE_WIDTH_PX)
    return np.where(is_filled, filled_depth, depth)


def _is_slope_below(view: View, depth: DepthMap, slope: float, window_px: int) -> NDArray[np.bool_]:
    kernel = np.ones((window_px, window_px), np.uint8)
    depth_range = cv2.dilate(depth, kernel) - cv2.erode(np.where(depth > 0, depth, np.inf), kernel)
    is_below: NDArray[np.bool_] = depth_range < (window_px - 1) * slope / view.matrix[0, 0] * depth
    return is_below
