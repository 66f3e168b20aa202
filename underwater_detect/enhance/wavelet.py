"""The wavelet step of LCAHE-WT on one channel."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from underwater_detect.core.types import Image

# A float on the host, or a tensor with one value per image and channel on a device.
Gain = Any

# The closed form rounds its terms to uint8, with an error of at most their span, in gray levels.
# The default constants span 0.3.
MAX_WEIGHT_SPAN = 0.9


class BandGains(NamedTuple):
    wavelet: str
    contrast: float  # LL becomes contrast·LL + (1 − contrast)·mean(LL)
    hl: Gain  # scales the HL band
    overall: Gain  # then scales all four bands


class HaarWeights(NamedTuple):
    """The Haar step without a transform: each output pixel is a weighted sum of four terms.

    In each 2×2 block, LL contributes the block's mean to a pixel, and HL contributes the mean of
    the pixel's column less the block's mean. Scaling a band adds a multiple of its contribution.
    """

    pixel: Gain
    own_column: Gain  # for the mean of the pixel's column in its block
    other_column: Gain  # for the mean of the block's other column
    channel_mean: Gain


def compute_haar_weights(gains: BandGains) -> HaarWeights:
    _, contrast, hl, overall = gains
    other_column = overall * (contrast - hl) / 2
    return HaarWeights(
        pixel=overall,
        own_column=other_column + overall * (hl - 1),
        other_column=other_column,
        channel_mean=overall * (1 - contrast),
    )


def correct_with_pywavelets(plane: Image, gains: BandGains) -> Image:
    """Transform an H×W uint8 plane with any discrete wavelet, scale the bands, and invert."""
    import pywt  # slow to import, and the default wavelet does not need it

    ll, (lh, hl, hh) = pywt.dwt2(plane.astype(np.float32), gains.wavelet)
    ll = gains.contrast * ll + (1 - gains.contrast) * ll.mean()
    restored = gains.overall * pywt.idwt2((ll, (lh, gains.hl * hl, hh)), gains.wavelet)
    corrected: Image = restored[: plane.shape[0], : plane.shape[1]].round().clip(0, 255)
    return corrected.astype(np.uint8)


def correct_haar(plane: Image, gains: BandGains) -> Image:
    """Apply `HaarWeights` to an H×W uint8 plane, to within one gray level of PyWavelets."""
    height, width = plane.shape
    if height % 2 or width % 2:  # PyWavelets repeats the last row and column
        padded = cv2.copyMakeBorder(plane, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        return correct_haar(padded, gains)[:height, :width]
    pixel_weight, own_weight, other_weight, mean_weight = compute_haar_weights(gains)
    span = max(abs(own_weight) + abs(other_weight), 1e-6)
    if span > MAX_WEIGHT_SPAN:
        return correct_with_pywavelets(plane, gains)
    own_means = cv2.addWeighted(plane[0::2], 0.5, plane[1::2], 0.5, 0)
    pairs = own_means.view(np.uint16)
    other_means = ((pairs << np.uint16(8)) | (pairs >> np.uint16(8))).view(np.uint8)
    minimum = 255 * (min(own_weight, 0) + min(other_weight, 0))
    column_terms = cv2.addWeighted(
        own_means, own_weight / span, other_means, other_weight / span, -minimum / span
    )
    offset = minimum + mean_weight * cv2.sumElems(plane)[0] / plane.size
    corrected = np.empty_like(plane)
    for row in (0, 1):
        rows = np.s_[row::2]
        cv2.addWeighted(plane[rows], pixel_weight, column_terms, span, offset, dst=corrected[rows])
    return corrected
