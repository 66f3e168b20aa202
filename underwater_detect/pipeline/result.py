"""The pipeline's output for one frame."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2

from underwater_detect.core.images import convert_to_bgr, resize_long_side
from underwater_detect.core.settings import MaskSettings
from underwater_detect.core.types import Detections, Image, Size, get_size_wh
from underwater_detect.enhance import Enhancement, enhance
from underwater_detect.inference.model_file import ModelMetadata
from underwater_detect.masking.full_size_mask import upscale_mask
from underwater_detect.masking.inpainting import inpaint_masked_regions
from underwater_detect.tracking.camera_motion import CameraMotion

AUTO_MARGIN_DIVISOR = 240  # of the long side, since the outline's error scales with the image
MIN_MARGIN_WITHOUT_MOTION = 8  # source pixels; no motion evidence adds what the network misses


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """Images and masks are uint8. Those that are properties are computed on first access."""

    detections: Detections  # in source pixels
    stamp_ns: int | None
    active_track_ids: frozenset[int]  # every id that may still be reported, now or later
    frame_gap_s: float | None  # since the previous frame; None if no track can continue from it
    camera_motion: CameraMotion | None = field(repr=False)  # only on frames that end a measurement
    image: Image = field(repr=False)  # the source, H×W×3 or H×W
    # The dynamic mask at the network's scale, without margin; None if no class is moving.
    dynamic_mask: Image | None = field(repr=False)
    elapsed_s: float = field(repr=False)  # in the pipeline's stages, without queueing
    _metadata: ModelMetadata = field(repr=False)
    _resized_image: Image | None = field(repr=False)  # None unless the host computed it
    _enhanced_image: Image | None = field(repr=False)  # likewise
    _enhancement: Enhancement = field(repr=False)
    _fixed_mask: Image | None = field(repr=False)
    _mask_settings: MaskSettings = field(repr=False)
    _uses_motion: bool = field(repr=False)

    @property
    def size_wh(self) -> Size:
        return get_size_wh(self.image)

    @cached_property
    def mask(self) -> Image:
        """H×W: 255 on dynamic objects and 0 elsewhere, or the reverse with `mask.invert`."""
        return (
            cv2.bitwise_not(self.render_mask())
            if self._mask_settings.invert
            else self.render_mask()
        )

    @cached_property
    def static_image(self) -> Image:
        """The source, not enhanced, with the dynamic objects inpainted."""
        return inpaint_masked_regions(self.image, self.render_mask(), self._mask_settings.feather)

    @cached_property
    def resized_image(self) -> Image:
        """The source as BGR, at the network's scale."""
        if self._resized_image is None:
            return convert_to_bgr(resize_long_side(self.image, self._metadata.input_size))
        return self._resized_image

    @cached_property
    def enhanced(self) -> Image:
        """The network's input: the enhanced source as BGR, at the network's scale."""
        if self._enhanced_image is None:
            return enhance(self.resized_image, self._enhancement)
        return self._enhanced_image

    @cached_property
    def enhanced_full_size(self) -> Image:
        return enhance(convert_to_bgr(self.image), self._enhancement)

    def render_mask(self, size: Size | None = None, margin: int | None = None) -> Image:
        """Return a new mask that is 255 on dynamic objects, regardless of `mask.invert`.

        `size` is its width and height, and `margin` is in source pixels.
        """
        self._metadata.require_moving_class()
        assert self.dynamic_mask is not None
        size = size or self.size_wh
        margin = self._mask_settings.margin if margin is None else margin
        if margin < 0:
            margin = max(self.size_wh) // AUTO_MARGIN_DIVISOR
            if not self._uses_motion:
                margin = max(margin, MIN_MARGIN_WITHOUT_MOTION)
        mask = upscale_mask(self.dynamic_mask, size, round(margin * size[0] / self.size_wh[0]))
        if self._fixed_mask is not None:
            mask |= cv2.resize(self._fixed_mask, size, interpolation=cv2.INTER_NEAREST)
        return mask
