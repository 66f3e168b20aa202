"""LCAHE-WT: a wavelet color correction followed by CLAHE on the luminance.

From Cai, Zhang and Mo, Scientific Reports 14:25797 (2024). The paper gives no constants and no
rule for telling deep water from shallow; the defaults and the `auto` mode are ours.
"""

from collections.abc import Iterable
from typing import Literal

import cv2
import numpy as np
from pydantic import Field, field_validator

from underwater_detect.core.schema import Schema
from underwater_detect.core.settings import validate_wavelet
from underwater_detect.core.types import Image
from underwater_detect.enhance.wavelet import BandGains, Gain, correct_haar, correct_with_pywavelets

# Mean red over the stronger of mean green and blue: water is deep below the first value and
# shallow above the second.
DEEP_RED_RATIO, SHALLOW_RED_RATIO = 0.3, 0.6
CLAHE_TILES = (8, 8)


class Enhancement(Schema):
    """The parameters of LCAHE-WT. A model's metadata holds those that it was trained with."""

    mode: Literal["auto", "deep", "shallow", "none"] = Field(
        "auto", description="`auto` blends deep and shallow by the image's color."
    )
    wavelet: str = Field("haar", description="Any discrete PyWavelets wavelet.")
    contrast: float = Field(1.2, gt=0, le=4, description="Weight of LL against its mean.")
    green_detail: float = Field(0.7, ge=0, le=1, description="Deep water: gain of green HL.")
    red_gain: float = Field(1.2, ge=1, le=4, description="Shallow water: gain of the red bands.")
    clip_limit: float = Field(2.0, ge=0, le=40, description="CLAHE's limit; 0 leaves CLAHE out.")

    _validate_wavelet = field_validator("wavelet")(validate_wavelet)

    @property
    def runs_on_device(self) -> bool:
        """Whether `TorchEnhancer` implements this configuration."""
        return self.wavelet == "haar" or self.mode == "none"


def enhance(image: Image, config: Enhancement) -> Image:
    """Return the enhanced copy of an H×W×3 BGR or H×W grayscale uint8 image of any size."""
    if config.mode == "none":
        return image.copy()
    planes = list(cv2.split(image))
    correct_plane = correct_haar if config.wavelet == "haar" else correct_with_pywavelets
    band_gains = compute_band_gains(planes, config)
    corrected = cv2.merge(
        [correct_plane(plane, gains) for plane, gains in zip(planes, band_gains, strict=True)]
    )
    return equalize_luminance(corrected, config.clip_limit) if config.clip_limit else corrected


def compute_band_gains(planes: list[Image], config: Enhancement) -> list[BandGains]:
    """Return the wavelet step's gains for one grayscale plane, or for the B, G and R planes."""
    neutral = BandGains(config.wavelet, config.contrast, hl=1.0, overall=1.0)
    if len(planes) == 1:
        return [neutral]
    channel_sums = [np.float64(cv2.sumElems(plane)[0]) for plane in planes]
    green_hl, red_overall = map(float, compute_color_gains(channel_sums, config))
    return [neutral, neutral._replace(hl=green_hl), neutral._replace(overall=red_overall)]


def compute_color_gains(channel_sums: Iterable[Gain], config: Enhancement) -> tuple[Gain, Gain]:
    """Return the gain of green's HL band, and the gain of all red bands.

    `channel_sums` are the sums of B, G and R, as numpy scalars or as tensors.
    """
    deep_weight: Gain = 1.0 if config.mode == "deep" else 0.0
    red_gain: Gain = config.red_gain
    if config.mode == "auto":
        blue, green, red = (channel_sum + 1 for channel_sum in channel_sums)
        red_ratio = red / green.clip(min=blue)
        slope = -1 / (SHALLOW_RED_RATIO - DEEP_RED_RATIO)
        deep_weight = (slope * (red_ratio - DEEP_RED_RATIO) + 1).clip(0, 1)
        red_gain = (1 / red_ratio).clip(1, config.red_gain)  # a neutral image must not turn red
    return 1 + deep_weight * (config.green_detail - 1), 1 + (1 - deep_weight) * (red_gain - 1)


def equalize_luminance(image: Image, clip_limit: float) -> Image:
    """Apply CLAHE to the Y of YCrCb.

    With Cr and Cb fixed, a change of Y moves all three channels by the same amount, which saves
    both color conversions.
    """
    clahe = cv2.createCLAHE(clip_limit, CLAHE_TILES)
    if image.ndim == 2:
        return clahe.apply(image)
    luminance = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    equalized = clahe.apply(luminance)
    increase, decrease = cv2.subtract(equalized, luminance), cv2.subtract(luminance, equalized)
    brightened = cv2.add(image, cv2.merge([increase] * 3))
    return cv2.subtract(brightened, cv2.merge([decrease] * 3), dst=brightened)
