"""A validated input image, which the host resizes only on demand."""

import numpy as np

from underwater_detect.core.errors import FrameError
from underwater_detect.core.images import (
    compute_resized_size,
    convert_to_bgr,
    resize_long_side,
    validate_image_size,
)
from underwater_detect.core.types import Image, get_size_wh


class SourceImage:
    """`image` is contiguous uint8, H×W×3 (BGR) or H×W, and may be the caller's own buffer."""

    def __init__(self, image: Image, input_size: int) -> None:
        self.image = _validate_image(image)
        self.size_wh = get_size_wh(self.image)
        self.resized_size_wh = compute_resized_size(self.size_wh, input_size)
        self._input_size = input_size
        self._resized_image: Image | None = None

    def get_resized_image(self) -> Image:
        """Return the image as BGR at the network's scale. It may be `image` itself."""
        if self._resized_image is None:
            self._resized_image = convert_to_bgr(resize_long_side(self.image, self._input_size))
        return self._resized_image

    def get_owned_resized_image(self) -> Image | None:
        """Return the resized image if it was computed and does not alias `image`."""
        return None if self._resized_image is self.image else self._resized_image


def _validate_image(image: Image) -> Image:
    is_array = isinstance(image, np.ndarray)
    if (
        not is_array
        or image.dtype != np.uint8
        or image.ndim < 2
        or image.shape[2:] not in ((), (1,), (3,))
    ):
        actual = f"{image.dtype} of shape {image.shape}" if is_array else type(image).__name__
        raise FrameError(
            f"Expected a uint8 array, H×W×3 (BGR) or H×W (grayscale), but got {actual}."
        )
    validate_image_size(*get_size_wh(image))
    if image.shape[2:] == (1,):
        image = image[..., 0]
    return np.ascontiguousarray(image)
