"""Animated sprites that are composited over an image."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from underwater_detect.core.types import Image, get_size_wh
from underwater_detect.simulation.textures import Sprite

OBJECT_DEPTH_M = 1.0  # every object is in this plane of the camera's frame


@dataclass(frozen=True, eq=False)
class DynamicObject:
    """A sprite on an elliptical path. Positions are fractions of the image's width and height."""

    sprite: Sprite
    length: float  # the sprite's longer side, as a fraction of the image's width
    center_xy: tuple[float, float]
    radius_xy: tuple[float, float]  # a negative x radius mirrors the path and the sprite
    period_s: float
    phase: float = 0.0  # radians
    tail_amplitude: float = 0.03  # the tail's deflection, as a fraction of `length`

    def draw(self, image: Image, mask: Image, time_s: float, disparity: float = 0) -> None:
        """Blend the sprite into the BGR `image`, and set its pixels in `mask` to 255."""
        size = np.array(get_size_wh(image))
        angle = 2 * np.pi * time_s / self.period_s + self.phase
        position = size * (
            self.center_xy + np.array([np.sin(angle), np.cos(angle)]) * self.radius_xy
        )
        position[0] -= disparity
        length = self.length * size[0]
        scale = length / max(self.sprite.shape[:2])
        sprite = cv2.resize(self.sprite, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        half_size = np.array(get_size_wh(sprite)) / 2
        amplitude = self.tail_amplitude * length
        (left, top), (right, bottom) = (
            (position + sign * (half_size + amplitude + 2)).clip(0, size).astype(int)
            for sign in (-1, 1)
        )
        if left == right or top == bottom:
            return
        y, x = np.mgrid[top:bottom, left:right]
        x = (x - position[0]) * np.sign(self.radius_xy[0]) + half_size[0]
        tail_weight = np.clip(1 - x / (2 * half_size[0]), 0, 1)
        deflection = amplitude * tail_weight**2 * np.sin(7 * time_s + 4 * tail_weight + self.phase)
        sprite_xy = np.dstack([x, y - position[1] + half_size[1] + deflection]).astype(np.float32)
        warped = cv2.remap(sprite, sprite_xy, None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
        alpha = cv2.GaussianBlur(warped[..., 3], (3, 3), 0) * np.float32(1 / 255)
        window = np.s_[top:bottom, left:right]
        image[window] = cv2.blendLinear(warped[..., :3].copy(), image[window], alpha, 1 - alpha)
        mask[window][alpha > 0.5] = 255


def composite_dynamic_objects(
    image: Image, dynamic_objects: Sequence[DynamicObject], time_s: float, disparity: float = 0
) -> tuple[Image, Image]:
    """Return a copy of the BGR `image` with the objects drawn on it, and their H×W mask.

    The objects are shifted left by `disparity` pixels, as a right camera sees them.
    """
    image, mask = image.copy(), np.zeros(image.shape[:2], np.uint8)
    for dynamic_object in dynamic_objects:
        dynamic_object.draw(image, mask, time_s, disparity)
    return image, mask
