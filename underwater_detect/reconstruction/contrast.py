"""Local contrast normalization, which precedes all tracking and matching."""

import cv2
import numpy as np

from underwater_detect.core.images import convert_to_grayscale
from underwater_detect.core.types import Image

MEAN, STD = 128, 40  # of the output, in gray levels
NOISE_VARIANCE = 9  # weaker contrast is not amplified, so open water stays flat


def normalize_contrast(image: Image, sigma_px: float) -> Image:
    """Return uint8 grayscale with the same mean and variance within about `sigma_px` of any pixel.

    This removes lamp falloff, haze and exposure changes.
    """
    grayscale = convert_to_grayscale(image)
    window = (2 * round(1.7 * sigma_px) + 1,) * 2
    detail = grayscale.astype(np.float32) - cv2.boxFilter(grayscale, cv2.CV_32F, window)
    normalized = detail / np.sqrt(cv2.blur(detail * detail, window) + NOISE_VARIANCE)
    quantized: Image = np.clip(STD * normalized + MEAN, 0, 255).astype(np.uint8)
    return quantized
