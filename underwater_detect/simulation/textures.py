"""Procedural textures and sprites, and sprites extracted from labeled images."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import InputError
from underwater_detect.core.images import list_image_files
from underwater_detect.core.types import Image, get_size_wh
from underwater_detect.datasets.suim import extract_untruncated_instances, find_mask_pairs

Sprite = Image  # H×W×4 BGRA; an animal faces right
FISH_COLORS = (  # BGR of the body, the bands and the fins
    ((30, 205, 245), (25, 25, 30), (40, 215, 250)),
    ((190, 190, 175), (70, 55, 45), (50, 195, 225)),
    ((20, 110, 240), (240, 240, 240), (25, 85, 200)),
    ((200, 110, 30), (70, 35, 20), (40, 210, 240)),
)
MIN_CUTOUT_AREA = 6000  # pixels


def generate_smooth_noise(
    side: int, cell_count: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Return `side`×`side` noise of about unit variance, with `cell_count` cells per side."""
    cells = rng.standard_normal((cell_count, cell_count), np.float32)
    noise: NDArray[Any] = cv2.resize(cells, (side, side), interpolation=cv2.INTER_CUBIC)
    return noise


def seabed(side: int, seed: int) -> Image:
    """Generate a `side`×`side` BGR texture of sand, rock and pebbles, with directional shading."""
    rng = np.random.default_rng(seed)

    def generate_octave(cell_size: int) -> NDArray[np.float32]:
        return generate_smooth_noise(side, max(side // cell_size, 2), rng)

    octaves = {cell_size: generate_octave(cell_size) for cell_size in (3, 6, 12, 25, 60, 150)}
    bump_map = np.sum([octave * cell_size**0.7 for cell_size, octave in octaves.items()], 0)
    rock_noise = octaves[150] + 0.6 * octaves[60] + 0.3 * octaves[25] + 0.2 * octaves[12]
    rock_weight = np.clip(rock_noise, 0, 0.5) * 2
    slope = cv2.Sobel(bump_map, cv2.CV_32F, 1, 0)
    shading = 1 + slope * (0.005 + 0.012 * rock_weight) + 0.05 * octaves[6]
    tint = np.dstack([generate_octave(40) for _ in range(3)]) * 9
    albedo = (150, 170, 175) + rock_weight[..., None] * (tint - (65, 60, 62))
    texture: Image = cv2.convertScaleAbs(np.maximum(albedo * shading[..., None], 0))
    for x, y, length, rotation, brightness in rng.uniform(0, 1, (side**2 // 700, 5)).tolist():
        axes = 2 + 7 * length**3, 2 + 4 * length**3
        for offset, gray in ((1.2, 55), (0, 90 + 130 * brightness)):  # the shadow, then the pebble
            ellipse = (x * side + offset, y * side + offset), axes, 180 * rotation
            cv2.ellipse(texture, ellipse, (0.9 * gray, gray, gray), -1, cv2.LINE_AA)
    return texture


def fish(seed: int) -> Sprite:
    """Generate a 288×400×4 sprite of a banded reef fish."""
    rng = np.random.default_rng(seed)
    body_color, band_color, fin_color = np.array(FISH_COLORS[seed % len(FISH_COLORS)], float)
    y, x = np.mgrid[-0.36:0.36:288j, 0:1:400j]  # in body lengths, from the tail
    body_x = np.clip((x - 0.17) / 0.82, 0, 1)
    body_profile = np.sin(np.pi * body_x**1.25) ** 0.75
    half_height = rng.uniform(0.17, 0.22) * body_profile + 0.035 * (1 - body_x)
    is_body = (abs(y) < half_height) & (x > 0.15) & (x < 0.99)
    is_tail = (abs(y) < 0.03 + 0.8 * (0.18 - x)) & (x > 0.07 - 0.45 * abs(y))
    fin_profile = np.sin(np.pi * np.clip((x - 0.22) / 0.56, 0, 1)) ** 0.4
    fin_height = np.select([y < 0, x < 0.55], [0.075, 0.06]) * fin_profile  # dorsal, then anal
    is_fin = (abs(y) < half_height + fin_height) & (x > 0.22) & (x < 0.78)

    body_y = np.clip(y / np.maximum(half_height, 1e-3), -1, 1)
    band_wave = np.sin(rng.uniform(24, 34) * (x + 0.7 * y**2) + rng.uniform(0, 6))
    band_weight = np.where(x < 0.88, np.clip(4 * band_wave - 1.2, 0, 1), 0)[..., None]
    skin_noise = generate_smooth_noise(400, 70, rng)[:288]
    skin_pattern = 1 + 0.07 * np.sin(170 * x + 3 * np.sin(170 * y)) + 0.05 * skin_noise
    shading = (0.55 + 0.5 * np.sqrt(1 - body_y**2) + 0.12 * body_y) * skin_pattern
    skin_bgr = (body_color + band_weight * (band_color - body_color)) * shading[..., None]
    fin_phase = np.where(is_tail, 45 * np.arctan2(y, 0.3 - x), 190 * (x + 0.5 * abs(y)))
    fin_bgr = fin_color * (0.8 + 0.1 * np.sin(fin_phase))[..., None]
    bgr = cv2.convertScaleAbs(np.where(is_body[..., None], skin_bgr, fin_bgr))
    # The gill, the pectoral fin and the eye.
    cv2.ellipse(bgr, (315, 144), (20, 42), 0, 110, 250, (body_color * 0.5).tolist(), 2, cv2.LINE_AA)
    cv2.ellipse(bgr, ((272, 168), (56, 20), -25), (fin_color * 0.75).tolist(), -1, cv2.LINE_AA)
    for radius, gray in ((11, 205), (8, 15)):
        cv2.circle(bgr, (354, 130), radius, (gray,) * 3, -1, cv2.LINE_AA)
    return cv2.GaussianBlur(_add_alpha_channel(bgr, is_body | is_tail | is_fin), (0, 0), 1)


def generate_debris(texture: Image, seed: int) -> Sprite:
    """Return a 400×400×4 crop of the BGR `texture`, with an irregular outline."""
    rng = np.random.default_rng(seed)
    left, top = rng.integers(0, np.array(get_size_wh(texture)) - 400).tolist()
    y, x = np.mgrid[-1:1:400j, -1:1:400j]
    is_opaque = x**4 + (y / 0.75) ** 4 + 0.06 * generate_smooth_noise(400, 9, rng) < 0.75
    return _add_alpha_channel(texture[top : top + 400, left : left + 400], is_opaque)


def _add_alpha_channel(bgr: Image, is_opaque: NDArray[np.bool_]) -> Sprite:
    return np.dstack([bgr, np.where(is_opaque, np.uint8(255), np.uint8(0))])


def cutouts(directory: Path) -> list[Sprite]:
    """Extract the untruncated animals from SUIM's `images` and `masks`, by descending area."""
    subdirectories = [directory / name for name in ("images", "masks")]
    files = [file for path in subdirectories if path.is_dir() for file in list_image_files(path)]
    sprites = [
        np.dstack([bgr, alpha])
        for paths in find_mask_pairs(files).items()
        for _, bgr, alpha, _ in extract_untruncated_instances(*paths, MIN_CUTOUT_AREA)
    ]
    if not sprites:
        raise InputError(
            f"{directory} has no untruncated animal of at least {MIN_CUTOUT_AREA} pixels. "
            "Give a directory with SUIM's images/ and masks/."
        )
    return sorted(sprites, key=lambda sprite: -np.count_nonzero(sprite[..., 3]))
