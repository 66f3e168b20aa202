"""Camera motions from which a model or a focal length cannot be estimated."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

SAMPLED_IMAGE_COUNT, MIN_SHARED_POINT_COUNT = 8, 20
MAX_ERROR_RATIO = 3  # to the model's reprojection error, which two-view transfer nearly doubles
MIN_ROTATION_DEG = 6
# The focal length in long sides, and k1. An infinite focal length would explain any shift.
LENS_BOUNDS = (0.3, -0.4), (2.5, 0.4)


def is_pure_rotation(model: Any) -> bool:
    """Return whether rotation explains the widest pairs of a `pycolmap.Reconstruction`.

    With a wrong lens model, the mapper can take rotation for translation over a plane.
    """
    max_error_px = MAX_ERROR_RATIO * model.compute_mean_reprojection_error()
    image_ids, pair_count = sorted(model.reg_image_ids()), 0
    for image_id in image_ids[:: max(len(image_ids) // SAMPLED_IMAGE_COUNT, 1)]:
        image = model.image(image_id)
        matches_by_image = defaultdict(list)
        for point in image.get_observation_points2D():
            for element in model.point3D(point.point3D_id).track.elements:
                other_xy = model.image(element.image_id).point2D(element.point2D_idx).xy
                matches_by_image[element.image_id].append((point.xy, other_xy))
        baselines = {
            other: np.linalg.norm(
                model.image(other).projection_center() - image.projection_center()
            )
            for other, matches in matches_by_image.items()
            if other != image_id and len(matches) >= MIN_SHARED_POINT_COUNT
        }
        if not baselines:
            continue
        size_wh = np.array([image.camera.width, image.camera.height])
        matches_xy = np.array(matches_by_image[max(baselines, key=baselines.__getitem__)])
        if _fit_rotation((matches_xy - size_wh / 2) / size_wh.max()) * size_wh.max() > max_error_px:
            return False
        pair_count += 1
    return pair_count > 0


def is_pure_translation(model: Any) -> bool:
    """Return whether the camera rotates too little to determine its focal length."""
    first, *others = (
        model.image(image_id).cam_from_world().rotation
        for image_id in sorted(model.reg_image_ids())
    )
    return bool(np.degrees(max(map(first.angle_to, others))) < MIN_ROTATION_DEG)


def _fit_rotation(matches_xy: NDArray[np.float64]) -> float:
    """Return the median error of N×2×2 centered matches under the best rotation and lens."""

    def compute_residuals(lens: NDArray[np.float64]) -> Any:
        normalized_xy = matches_xy / lens[0]
        radii_squared = np.square(normalized_xy).sum(axis=2, keepdims=True)
        rays = np.concatenate([normalized_xy, 1 + lens[1] * radii_squared], axis=2)
        first, second = (rays / np.linalg.norm(rays, axis=2, keepdims=True)).swapaxes(0, 1)
        left, _, right = np.linalg.svd(first.T @ second)
        return (lens[0] * (first @ left @ right - second)).ravel()

    residuals = least_squares(compute_residuals, (0.85, 0.0), bounds=LENS_BOUNDS).fun
    return float(np.median(np.linalg.norm(residuals.reshape(-1, 3), axis=1)))
