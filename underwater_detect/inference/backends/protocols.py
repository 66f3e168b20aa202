"""The protocols that runtimes implement."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Image, Size
from underwater_detect.enhance import Enhancement

SHAPE_CACHE_SIZE = 12  # compiled input shapes; a camera needs one, a photo directory several


class Backend(Protocol):
    """Runs the network alone. The host does the preprocessing and postprocessing."""

    description: str

    def run(self, image: Image) -> dict[str, NDArray[np.float32]]:
        """Return the outputs for one H×W×3 uint8 BGR image, whose sides are multiples of 32.

        They are `boxes` (A×4), `scores` (A×C), and either `mask` (h×w logits), or `coefficients`
        (A×K) and `prototypes` (K×h×w), or neither. They are valid only until the next call.
        """


class FrameSpec(NamedTuple):
    """Everything that determines a device's computation. Frames that share it can be batched."""

    source_shape: tuple[int, ...]  # H×W×3 or H×W
    resized_size_wh: Size
    enhancement: Enhancement


class DeviceOutput(NamedTuple):
    """One frame's outputs at the network's scale. The caller owns the arrays."""

    candidates: NDArray[np.float32]  # A×6: each anchor's xyxy, best score and that class's index
    mask_logits: NDArray[np.float32] | None  # padded; None if the model gives only boxes


class FrameProcessor(Protocol):
    """Resizes, enhances, runs the network and selects classes, all on a device."""

    max_batch_size: int

    def stage_frame(self, image: Image, spec: FrameSpec) -> Any:
        """Return a copy of the part of `image` that the device needs. Any thread may call this."""

    def process_batch(self, staged_frames: Sequence[Any], spec: FrameSpec) -> list[DeviceOutput]:
        """Process at most `max_batch_size` frames. Non-finite outputs show in `candidates`."""

    def warm_up(self, spec: FrameSpec) -> None:
        """Compile the computation for single frames of this `spec`."""


@runtime_checkable
class DeviceBackend(Backend, Protocol):
    """A backend that may take over the host's preprocessing and postprocessing."""

    frame_processor: FrameProcessor | None
