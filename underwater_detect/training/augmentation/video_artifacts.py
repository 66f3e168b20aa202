"""Augmentation with the artifacts of a video camera: combing, block artifacts and motion blur."""

import cv2
import numpy as np

from underwater_detect.core.types import Image, get_size_wh


def add_video_artifact(image: Image, rng: np.random.Generator) -> Image:
    """Return an H×W×3 uint8 image with one artifact. Objects stay centered in their boxes."""
    artifacts = (add_combing, add_block_artifacts, add_motion_blur)
    return artifacts[rng.integers(len(artifacts))](image, rng)


def add_combing(image: Image, rng: np.random.Generator) -> Image:
    """Shift the two fields of an interlaced frame apart, by up to 6 pixels."""
    shift = int(rng.integers(1, 4))
    padded = cv2.copyMakeBorder(image, 0, 0, shift, shift, cv2.BORDER_REPLICATE)
    combed = padded[:, 2 * shift :].copy()
    combed[::2] = padded[::2, : image.shape[1]]
    return combed


def add_block_artifacts(image: Image, rng: np.random.Generator) -> Image:
    """Compress as a low-quality JPEG, at a resolution of 60 to 100%."""
    scale = min(rng.uniform(0.6, 1.4), 1)
    size = [max(round(side * scale), 1) for side in get_size_wh(image)]
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(8, 50))]
    encoded = cv2.imencode(".jpg", cv2.resize(image, size), quality)[1]
    decoded = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    assert decoded is not None
    return cv2.resize(decoded, get_size_wh(image))


def add_motion_blur(image: Image, rng: np.random.Generator) -> Image:
    """Blur along a line of 3 to 9 pixels, in any direction."""
    radius, angle = int(rng.integers(1, 5)), rng.uniform(0, np.pi)
    x, y = round(radius * np.cos(angle)), round(radius * np.sin(angle))
    kernel = np.zeros((2 * radius + 1,) * 2, np.float32)
    cv2.line(kernel, (radius - x, radius - y), (radius + x, radius + y), (1,))
    return cv2.filter2D(image, -1, kernel / kernel.sum())
