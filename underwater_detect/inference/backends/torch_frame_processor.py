"""Resizing, LCAHE-WT, the network and class selection as one CUDA graph."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from underwater_detect.core.images import PADDING_BGR, compute_padded_size
from underwater_detect.core.types import Image
from underwater_detect.enhance.torch_lcahe_wt import TorchEnhancer
from underwater_detect.inference.backends.cuda_graphs import GraphRunner
from underwater_detect.inference.backends.protocols import SHAPE_CACHE_SIZE, DeviceOutput, FrameSpec
from underwater_detect.inference.backends.torch_resize import RowResizer, select_rows
from underwater_detect.networks.inference_wrapper import InferenceWrapper


class FrameFunction:
    """The computation for one `FrameSpec`. It never synchronizes, so it can be captured."""

    def __init__(self, network: InferenceWrapper, device: torch.device, spec: FrameSpec) -> None:
        source_height, source_width = spec.source_shape[:2]
        self._network, self._spec = network, spec
        self._resize = RowResizer((source_width, source_height), spec.resized_size_wh, device)
        self._enhance = TorchEnhancer(spec.enhancement, spec.resized_size_wh, device)

    def __call__(self, rows: Tensor) -> list[Tensor]:
        """Map B×R×W×C uint8 rows to B×A×6 candidates and, if the model has them, mask logits."""
        width, height = self._spec.resized_size_wh
        images = self._enhance(self._resize(rows).expand(-1, 3, -1, -1))
        padded_width, padded_height = compute_padded_size((width, height))
        padding = 0, padded_width - width, 0, padded_height - height
        padded_images = functional.pad(images, padding, value=PADDING_BGR[0])
        outputs = self._network(padded_images.permute(0, 2, 3, 1).contiguous())
        # Every anchor's best class is kept: 24 bytes each download faster than a top-k runs, and
        # `confidence` stays out of the graph.
        scores, class_ids = outputs["scores"].max(2, keepdim=True)
        candidates = torch.cat([outputs["boxes"], scores, class_ids.float()], 2)
        if "mask" not in outputs:
            return [candidates]
        logits = outputs["mask"]
        candidates.add_(logits.sum((1, 2), keepdim=True) * 0)  # NaN if any logit is not finite
        return [candidates, logits.float()]


class TorchFrameProcessor:
    """Implements `FrameProcessor` on any torch device."""

    max_batch_size = 8

    def __init__(
        self, network: InferenceWrapper, runner: GraphRunner, device: torch.device
    ) -> None:
        self._runner = runner
        self._pins_memory = device.type == "cuda"
        self._get_function = lru_cache(SHAPE_CACHE_SIZE)(partial(FrameFunction, network, device))

    def stage_frame(self, image: Image, spec: FrameSpec) -> Tensor:
        """Copy the rows that resizing reads to an R×W×C uint8 tensor, in cached pinned memory."""
        image = np.atleast_3d(image)
        source_rows = select_rows(len(image), spec.resized_size_wh[1]).source_rows
        shape = len(source_rows), *image.shape[1:]
        staged_frame = torch.empty(shape, dtype=torch.uint8, pin_memory=self._pins_memory)
        # The default mode would write to a temporary array first.
        np.take(image, source_rows, axis=0, out=staged_frame.numpy(), mode="clip")
        return staged_frame

    def process_batch(self, staged_frames: Sequence[Tensor], spec: FrameSpec) -> list[DeviceOutput]:
        outputs = self._runner.run(spec, partial(self._get_function, spec), staged_frames)
        candidates = outputs[0].numpy()
        logits = list(outputs[1].numpy()) if len(outputs) > 1 else [None] * len(candidates)
        return [DeviceOutput(*pair) for pair in zip(candidates, logits, strict=True)]

    def warm_up(self, spec: FrameSpec) -> None:
        staged_frame = self.stage_frame(np.zeros(spec.source_shape, np.uint8), spec)
        build_function = partial(self._get_function, spec)
        self._runner.run(spec, build_function, [staged_frame], force_capture=True)
