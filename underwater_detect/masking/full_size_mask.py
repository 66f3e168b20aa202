"""Masks at the source's size."""

from pathlib import Path

import cv2
import numpy as np

from underwater_detect.core.errors import FrameError, InputError
from underwater_detect.core.images import convert_to_bgr, read_image
from underwater_detect.core.types import Image, Size, get_size_wh, has_same_aspect_ratio

FRACTION_BITS = 4


def upscale_mask(dynamic_mask: Image, size: Size, margin: int) -> Image:
    """Return `dynamic_mask` redrawn from its contours at `size`, dilated by `margin` pixels.

    The cost is proportional to the contours' length, whereas resizing and dilating would visit
    every pixel of a large frame several times.
    """
    mask = np.zeros(size[::-1], np.uint8)
    contours, _ = cv2.findContours(dynamic_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return mask
    scale = np.array(size) / get_size_wh(dynamic_mask)
    if margin:
        contours = [cv2.approxPolyDP(contour, 0.8, True) for contour in contours]
    polygons = [
        (((contour + 0.5) * scale - 0.5) * 2**FRACTION_BITS).round().astype(np.int32)
        for contour in contours
    ]
    cv2.fillPoly(mask, polygons, (255,), shift=FRACTION_BITS)
    # A contour runs through the centers of the outermost pixels, half a pixel inside the edge.
    thickness = 2 * (margin + int(scale.max() / 2))
    if thickness:
        cv2.polylines(mask, polygons, True, (255,), thickness, shift=FRACTION_BITS)
    return mask


class FixedMask:
    """The content of `mask.file` when it was read: the pixels that are always masked."""

    def __init__(self, file: str) -> None:
        self._path = Path(file).expanduser()
        try:
            brightness = convert_to_bgr(read_image(self._path)).max(2)
        except FrameError as error:
            raise InputError(f"mask.file cannot be read: {error}") from error
        self._mask = np.where(brightness > brightness.max() // 2, np.uint8(255), np.uint8(0))
        if self._mask.all() or not self._mask.any():
            raise InputError(
                f"mask.file {file} is uniform. Draw the masked region in white on opaque black."
            )
        self._resized_mask: Image = self._mask

    def resize_to(self, size: Size) -> Image:
        """Return the binary uint8 mask at `size`. The array is shared: do not modify it."""
        width, height = get_size_wh(self._mask)
        if not has_same_aspect_ratio((width, height), size):
            raise InputError(
                f"mask.file {self._path} is {width}×{height}, which does not scale to the "
                f"{size[0]}×{size[1]} frames. Draw it on one of them."
            )
        if get_size_wh(self._resized_mask) != size:
            self._resized_mask = cv2.resize(self._mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return self._resized_mask
