"""Dense optical flow between two frames, and warping along it."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.images import compute_resized_size
from underwater_detect.core.types import Image, Size, get_size_wh

FLOW_LONG_SIDE = 320
FLOW_MIN_SIDE = 32  # the flow's pyramid needs this many pixels
BOX_SAMPLE_POINTS = np.array([(x, y) for x in (0.3, 0.5, 0.7) for y in (0.3, 0.5, 0.7)])


def make_flow_image(resized_bgr: Image) -> Image:
    """Return a new, small grayscale image on which to compute optical flow."""
    width, height = compute_resized_size(get_size_wh(resized_bgr), FLOW_LONG_SIDE)
    size = max(width, FLOW_MIN_SIDE), max(height, FLOW_MIN_SIDE)
    grayscale = cv2.cvtColor(resized_bgr, cv2.COLOR_BGR2GRAY)
    return cv2.resize(grayscale, size, interpolation=cv2.INTER_AREA)


def sample_bilinear(
    layer: NDArray[Any], positions_xy: NDArray[np.float32], border: int = cv2.BORDER_REPLICATE
) -> NDArray[Any]:
    """Interpolate `layer`, of any dtype, bilinearly at h×w×2 pixel positions."""
    sampled: NDArray[Any] = cv2.remap(
        layer, positions_xy, None, cv2.INTER_LINEAR, borderMode=border
    )  # type: ignore[call-overload]
    return sampled


@lru_cache(8)
def get_pixel_grid(size: Size) -> NDArray[np.float32]:
    """Return each pixel's x and y as h×w×2. The array is shared: do not modify it."""
    return np.dstack(np.meshgrid(*(np.arange(length, dtype=np.float32) for length in size)))


def resize_flow(flow: NDArray[np.float32], size: Size) -> NDArray[np.float32]:
    """Resize an h×w×2 flow field to `size`, and convert its vectors to that size's pixels."""
    width, height = get_size_wh(flow)
    if (width, height) == size:
        return flow
    resized: NDArray[Any] = cv2.resize(flow, size)
    resized[..., 0] *= size[0] / width
    resized[..., 1] *= size[1] / height
    return resized


def warp_layer(layer: NDArray[Any], backward_flow: NDArray[np.float32]) -> NDArray[Any]:
    """Return, for each pixel, the value of `layer` at that pixel plus its `backward_flow`."""
    return sample_bilinear(layer, get_pixel_grid(get_size_wh(backward_flow)) + backward_flow)


class OpticalFlow:
    """`backward` (h×w×2) is the displacement from each pixel of `current` to `previous`."""

    def __init__(self, previous: Image, current: Image) -> None:
        estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        estimator.setFinestScale(1)
        estimator.setGradientDescentIterations(6)
        self.backward: NDArray[np.float32] = estimator.calc(current, previous, None)  # type: ignore[call-overload]

    def resize_to(self, size: Size) -> NDArray[np.float32]:
        """Return `backward` for an image of this `size`, in that image's pixels."""
        return resize_flow(self.backward, size)

    def measure_box_displacements(
        self, xyxy: NDArray[np.float32], size: Size
    ) -> NDArray[np.float32]:
        """Return the N×2 median forward motion inside N boxes, in an image of this `size`."""
        flow_size = np.array(get_size_wh(self.backward))
        points = xyxy[:, None, :2] + BOX_SAMPLE_POINTS * (xyxy[:, None, 2:] - xyxy[:, None, :2])
        pixels = (points * flow_size / size).astype(int).clip(0, flow_size - 1)
        samples = self.backward[pixels[..., 1], pixels[..., 0]]
        displacements: NDArray[np.float64] = -np.median(samples, 1) * size / flow_size
        return displacements.astype(np.float32)
