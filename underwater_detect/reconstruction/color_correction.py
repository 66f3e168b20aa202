"""Removes lamp falloff, exposure changes, backscatter and the water's color cast.

Illumination is fitted to the brightness of the same sparse points in different views. The water
follows the model of Akkaynak and Treibitz (Sea-thru, CVPR 2019), with simpler estimates: at each
range, the darkest pixels give the backscatter, and the mean of the rest is gray.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from underwater_detect.core.types import Image
from underwater_detect.reconstruction.views import View, sample_nearest
from underwater_detect.tracking.optical_flow import get_pixel_grid

SAMPLE_COUNT = 300_000  # pixels over all views
RANGE_BIN_COUNT = 12
DARK_PERCENTILE = 0.5
BACKSCATTER_FRACTION = 0.8  # of the darkest pixels' value; the seabed is nowhere entirely black
TARGET_MEAN, TARGET_HIGHLIGHT = 125, 225  # gray levels; the second is the 98th percentile
MAX_GAIN = 3.0
MIN_CHANNEL_RATIO = 0.45  # to the strongest channel; a weaker one is completed from the luminance
ILLUMINATION_ITERATIONS = 10


class ColorCorrection:
    def __init__(self, views: list[View]) -> None:
        self._fit_illumination(views)
        colors, ranges = [], []
        pixel_count = sum(view.size_wh[0] * view.size_wh[1] for view in views)
        stride = max(round((pixel_count / SAMPLE_COUNT) ** 0.5), 1)
        for view in views:
            depths = view.read_depth()[::stride, ::stride]
            positions_xy = get_pixel_grid(view.size_wh)[::stride, ::stride][depths > 0]
            samples = view.read_image()[::stride, ::stride][depths > 0]
            colors.append(samples * self._compute_gains(view, positions_xy)[:, None])
            ranges.append(_compute_ranges(view, positions_xy, depths[depths > 0]))
        self._fit_water(np.vstack(colors), np.concatenate(ranges))

    def correct_image(self, view: View, depth: NDArray[np.float32]) -> Image:
        """Return `view`'s image as it would be in air. `depth` has no unknown pixels."""
        # The correction is smooth, so it is computed on a coarse grid.
        coarse_size = view.size_wh[0] // 4, view.size_wh[1] // 4
        positions_xy, depths = (
            cv2.resize(layer, coarse_size).astype(np.float32, copy=False)
            for layer in (get_pixel_grid(view.size_wh), depth)
        )
        ranges = _compute_ranges(view, positions_xy, depths)

        def interpolate_table(table: NDArray[np.float64]) -> NDArray[np.float32]:
            layers = [np.interp(ranges, self._bin_ranges, column) for column in table.T]
            upsampled = cv2.resize(np.dstack(layers).astype(np.float32), view.size_wh)
            return upsampled.astype(np.float32, copy=False)

        gains = cv2.resize(self._compute_gains(view, positions_xy), view.size_wh)
        direct = view.read_image() * gains[..., None] - interpolate_table(self._backscatter)
        corrected = direct * interpolate_table(self._channel_gains)
        luminance = cv2.transform(corrected, np.array([[0.5, 0.5, 0]]))[..., None]
        corrected += interpolate_table(self._luminance_fractions) * luminance
        # Highlights are compressed instead of clipped.
        highlights = np.maximum(corrected - 190, 0)
        corrected += 65 * np.tanh(highlights / 65) - highlights
        return np.clip(corrected + 0.5, 0, 255).astype(np.uint8)

    def _compute_gains(self, view: View, positions_xy: NDArray[np.float32]) -> NDArray[np.float32]:
        log_brightness = _evaluate_basis(view, positions_xy) @ self._falloff + self._exposures[view]
        gains = np.exp(-log_brightness).clip(1 / MAX_GAIN, MAX_GAIN)
        return np.asarray(gains, np.float32)

    def _fit_illumination(self, views: list[View]) -> None:
        """Solve log brightness = point's albedo + view's exposure + polynomial of the position."""
        brightnesses, bases = [], []
        for view in views:
            positions_xy, _ = view.project_points(view.points_xyz)
            image = cv2.blur(cv2.cvtColor(view.read_image(), cv2.COLOR_BGR2GRAY), (7, 7))
            brightnesses.append(np.log(sample_nearest(image, positions_xy) + 4.0))
            bases.append(_evaluate_basis(view, np.clip(positions_xy, 0, view.size_wh)))
        _, points = np.unique(
            np.concatenate([view.point_ids for view in views]), return_inverse=True
        )
        view_indices = np.repeat(np.arange(len(views)), [len(view.point_ids) for view in views])

        def compute_means(
            groups: NDArray[np.intp], values: NDArray[np.float64]
        ) -> NDArray[np.float64]:
            return np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)

        def remove_albedo(values: NDArray[np.float64]) -> NDArray[np.float64]:
            return values - compute_means(points, values)[points]

        brightness, basis = np.concatenate(brightnesses), np.vstack(bases)
        design = np.column_stack([remove_albedo(column) for column in basis.T])
        normal_matrix = design.T @ design + 1e-4 * len(design) * np.eye(design.shape[1])
        exposures = np.zeros(len(views))
        for _ in range(ILLUMINATION_ITERATIONS):
            residuals = remove_albedo(brightness - exposures[view_indices])
            self._falloff = np.linalg.solve(normal_matrix, design.T @ residuals)
            # The decay keeps errors from accumulating along a transect.
            exposures = 0.95 * exposures + compute_means(
                view_indices, residuals - design @ self._falloff
            )
        exposures -= exposures.mean() + np.mean(basis @ self._falloff)
        self._exposures = dict(zip(views, exposures, strict=True))

    def _fit_water(self, colors: NDArray[np.float32], ranges: NDArray[np.float32]) -> None:
        bins = np.array_split(np.argsort(ranges), RANGE_BIN_COUNT)
        self._bin_ranges = np.array([ranges[indices].mean() for indices in bins])

        log_ranges = np.log(self._bin_ranges / self._bin_ranges.mean())

        def fit_trend(table: NDArray[Any], degree: int) -> NDArray[np.float64]:
            """Keep what changes steadily with range; the rest is the scene's own color."""
            design = np.vander(log_ranges, degree + 1)
            return np.asarray(design @ np.linalg.lstsq(design, table, rcond=None)[0], np.float64)

        darkest = np.array([np.percentile(colors[each], DARK_PERCENTILE, axis=0) for each in bins])
        means = np.array([colors[indices].mean(axis=0) for indices in bins])
        self._backscatter = np.clip(BACKSCATTER_FRACTION * fit_trend(darkest, 1), 0, 0.7 * means)
        direct = means - self._backscatter + 1
        brightness = direct.max(axis=1, keepdims=True)
        chromaticity = fit_trend(direct / brightness, 1).clip(0.01, 1)
        # Red falls steeply, and then stays near zero. It never rises with range.
        red = isotonic_regression(fit_trend(direct / brightness, 3)[:, 2], increasing=False).x
        chromaticity[:, 2] = red.clip(0.01, 1)
        direct = np.exp(fit_trend(np.log(brightness), 1)) * chromaticity
        strongest = direct.max(axis=1, keepdims=True)
        # Brightness is equalized only in part: sand near the camera and rock far from it differ.
        targets = TARGET_MEAN * (strongest / strongest.mean()) ** 0.3
        brightest = np.array([np.percentile(colors[each].max(axis=1), 98) for each in bins])
        highlights = (brightest - self._backscatter.max(axis=1)) * (targets / strongest).ravel()
        targets *= min(TARGET_HIGHLIGHT / max(np.median(highlights), 1), 1)
        self._channel_gains = targets / np.maximum(direct, MIN_CHANNEL_RATIO * strongest)
        missing = targets - self._channel_gains * direct
        luminance = (self._channel_gains * direct)[:, :2].mean(axis=1, keepdims=True)
        self._luminance_fractions = missing / luminance


def _evaluate_basis(view: View, positions_xy: NDArray[np.float32]) -> NDArray[np.float32]:
    x, y = np.moveaxis(2 * positions_xy / np.array(view.size_wh, np.float32) - 1, -1, 0)
    return np.stack([x, y, x * x, x * y, y * y, (x * x + y * y) ** 2 / 2], axis=-1)


def _compute_ranges(
    view: View, positions_xy: NDArray[np.float32], depths: NDArray[np.float32]
) -> NDArray[np.float32]:
    offsets = view.unproject_pixels(positions_xy, depths) - view.center.astype(np.float32)
    ranges: NDArray[np.float32] = np.linalg.norm(offsets, axis=-1)
    return ranges
