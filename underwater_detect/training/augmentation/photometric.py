"""Photometric augmentation that imitates other water and cameras. It precedes enhancement."""

import cv2
import numpy as np

from underwater_detect.core.types import Image

LEVELS = np.linspace(0, 1, 256, dtype=np.float32)[:, None]
NOISE_TILE_SIZE = 97  # pixels; prime, so that the pattern aligns with no stride


def augment_water_appearance(image: Image, rng: np.random.Generator) -> Image:
    """Return an H×W×3 uint8 BGR image with jittered colors, and optional blur, noise or snow."""
    image = _jitter_colors(image, rng)
    effect = rng.random()
    if effect < 0.15:
        return cv2.GaussianBlur(image, (5, 5), rng.uniform(0.5, 1.4))
    if effect < 0.3:
        return _add_noise(image, rng)
    if effect < 0.38:
        return _add_marine_snow(image, rng)
    return image


def _jitter_colors(image: Image, rng: np.random.Generator) -> Image:
    """Apply a random exposure, gamma and color cast, and haze in the image's mean color."""
    gains = np.exp(rng.normal(0, (0.18, 0.1, 0.25)) + rng.normal(-0.05, 0.15))
    haze = rng.uniform(0, 0.5) if rng.random() < 0.3 else 0
    haze_bgr = np.array(cv2.mean(image[::8, ::8])[:3]) / 255
    curves = gains * ((1 - haze) * LEVELS + haze * haze_bgr) ** np.exp(rng.normal(0, 0.15))
    return cv2.LUT(image, (255 * curves).clip(0, 255).round().astype(np.uint8)[None])


def _add_noise(image: Image, rng: np.random.Generator) -> Image:
    height, width = image.shape[:2]
    patch = (
        rng.normal(0, rng.uniform(1, 5), (NOISE_TILE_SIZE, NOISE_TILE_SIZE, 1)).repeat(3, 2).round()
    )
    noise = np.tile(
        patch.astype(np.int8), (height // NOISE_TILE_SIZE + 1, width // NOISE_TILE_SIZE + 1, 1)
    )
    return cv2.add(image, noise[:height, :width], dtype=cv2.CV_8U)


def _add_marine_snow(image: Image, rng: np.random.Generator) -> Image:
    """Draw up to 200 translucent particles of marine snow."""
    overlay = image.copy()
    for x, y, radius in rng.integers(0, (*image.shape[1::-1], 3), (rng.integers(200), 3)):
        cv2.circle(overlay, (int(x), int(y)), int(radius), (225, 235, 225), -1, cv2.LINE_AA)
    opacity = rng.uniform(0.2, 0.6)
    return cv2.addWeighted(overlay, opacity, image, 1 - opacity, 0)
