"""From source images to boxes and mask logits, at the network's scale."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.concurrency import HelperThreadPool
from underwater_detect.core.images import pad_to_stride
from underwater_detect.core.mask_logits import compute_logits_size
from underwater_detect.core.types import NO_TRACK_ID, Detections, Image, Size, get_size_wh
from underwater_detect.enhance import Enhancement, enhance
from underwater_detect.inference.backends.protocols import (
    Backend,
    DeviceBackend,
    DeviceOutput,
    FrameProcessor,
    FrameSpec,
)
from underwater_detect.inference.mask_decoding import decode_instance_logits
from underwater_detect.inference.model_file import ModelMetadata
from underwater_detect.inference.source_image import SourceImage

MAX_CANDIDATES, MAX_DETECTIONS = 3000, 300
HOST_THREAD_COUNT = 4
NO_ENHANCEMENT = Enhancement(mode="none")


class DetectorOptions(NamedTuple):
    enhancement: Enhancement
    confidence: float  # only higher scores are kept
    overlap: float  # the IoU threshold of non-maximum suppression
    mask_threshold: float  # a probability


class DetectorInput(NamedTuple):
    """One preprocessed frame. It does not refer to the source's buffer."""

    options: DetectorOptions
    spec: FrameSpec
    enhanced_image: Image | None  # h×w×3; None if the device enhances
    staged_frame: Any = None  # from `FrameProcessor.stage_frame`


class DetectorOutput(NamedTuple):
    detections: Detections
    # h/4×w/4, positive where the probability exceeds `mask_threshold`; None if the model has none.
    mask_logits: NDArray[np.float32] | None


class Detector:
    """A model on a backend. It keeps nothing between frames, so cameras and threads may share it.

    `host_executor` takes the host work that can overlap enhancement and inference.
    """

    def __init__(self, metadata: ModelMetadata, backend: Backend) -> None:
        self.metadata, self.backend = metadata, backend
        self._class_names = np.array(metadata.classes)
        self._is_moving_class = np.isin(metadata.classes, metadata.moving)
        self._lock = threading.Lock()  # backends reuse their buffers
        self._processor = backend.frame_processor if isinstance(backend, DeviceBackend) else None
        self.max_batch_size = self._processor.max_batch_size if self._processor else 1
        self.host_executor = HelperThreadPool(HOST_THREAD_COUNT)

    def preprocess(self, source: SourceImage, options: DetectorOptions) -> DetectorInput:
        """Resize and enhance `source`, or stage it for the device that will."""
        spec = FrameSpec(
            source_shape=source.image.shape,
            resized_size_wh=source.resized_size_wh,
            enhancement=options.enhancement,
        )
        if self._processor and options.enhancement.runs_on_device:
            staged_frame = self._processor.stage_frame(source.image, spec)
            return DetectorInput(options, spec, None, staged_frame)
        enhanced_image = enhance(source.get_resized_image(), options.enhancement)
        if not self._processor:
            return DetectorInput(options, spec, enhanced_image)
        spec = spec._replace(source_shape=enhanced_image.shape, enhancement=NO_ENHANCEMENT)
        staged_frame = self._processor.stage_frame(enhanced_image, spec)
        return DetectorInput(options, spec, enhanced_image, staged_frame)

    def detect(self, inputs: Sequence[DetectorInput]) -> list[DetectorOutput]:
        """Return one output for each input. A device runs inputs of equal `spec` as a batch."""
        with self._lock:
            if self._processor:
                return self._detect_on_device(self._processor, inputs)
            return [self._detect_on_host(detector_input) for detector_input in inputs]

    def warm_up(self, source_size_wh: Size, options: DetectorOptions) -> None:
        """Compile the backend for BGR frames of this size."""
        width, height = source_size_wh
        source = SourceImage(np.zeros((height, width, 3), np.uint8), self.metadata.input_size)
        detector_input = self.preprocess(source, options)
        with self._lock:
            if self._processor:
                self._processor.warm_up(detector_input.spec)
            else:
                self.backend.run(pad_to_stride(source.get_resized_image()))

    def _detect_on_host(self, detector_input: DetectorInput) -> DetectorOutput:
        options, _, enhanced_image, _ = detector_input
        assert enhanced_image is not None
        padded_image = pad_to_stride(enhanced_image)
        outputs = self.backend.run(padded_image)
        self._check_finite(outputs.values())
        scores = outputs["scores"]
        anchors, class_ids = divmod(np.flatnonzero(scores > options.confidence), scores.shape[1])
        is_best_class = scores[anchors].argmax(1) == class_ids
        anchors, class_ids = anchors[is_best_class], class_ids[is_best_class]
        kept_indices, detections = self._suppress_overlaps(
            outputs["boxes"][anchors], scores[anchors, class_ids], class_ids, detector_input
        )
        logits = outputs.get("mask")
        if "prototypes" in outputs:
            moving_anchors = anchors[kept_indices][detections.moving]
            logits = decode_instance_logits(outputs, moving_anchors, get_size_wh(padded_image))
        return DetectorOutput(detections, _crop_and_offset_logits(logits, detector_input))

    def _detect_on_device(
        self, processor: FrameProcessor, inputs: Sequence[DetectorInput]
    ) -> list[DetectorOutput]:
        indices_by_spec = defaultdict(list)
        for index, detector_input in enumerate(inputs):
            indices_by_spec[detector_input.spec].append(index)
        device_outputs: dict[int, DeviceOutput] = {}
        for spec, indices in indices_by_spec.items():
            for start in range(0, len(indices), processor.max_batch_size):
                batch_indices = indices[start : start + processor.max_batch_size]
                staged_frames = [inputs[index].staged_frame for index in batch_indices]
                batch_outputs = processor.process_batch(staged_frames, spec)
                device_outputs.update(zip(batch_indices, batch_outputs, strict=True))
        outputs = []
        for index, detector_input in enumerate(inputs):
            candidates, logits = device_outputs[index]
            self._check_finite([candidates])
            candidates = candidates[
                np.flatnonzero(candidates[:, 4] > detector_input.options.confidence)
            ]
            _, detections = self._suppress_overlaps(
                candidates[:, :4],
                np.ascontiguousarray(candidates[:, 4]),
                candidates[:, 5].astype(np.int64),
                detector_input,
            )
            logits = _crop_and_offset_logits(logits, detector_input)
            outputs.append(DetectorOutput(detections, logits))
        return outputs

    def _check_finite(self, outputs: Iterable[NDArray[np.float32]]) -> None:
        if not all(math.isfinite(output.max()) for output in outputs):
            raise RuntimeError(
                f"The output of model {self.metadata.name} is not finite (NaN or infinity)."
            )

    def _suppress_overlaps(
        self,
        xyxy: NDArray[np.float32],
        scores: NDArray[np.float32],
        class_ids: NDArray[np.int64],
        detector_input: DetectorInput,
    ) -> tuple[NDArray[np.int64], Detections]:
        """Clip N candidates to the image and apply per-class NMS. Also return the kept indices."""
        xyxy = xyxy.clip(0, np.array(detector_input.spec.resized_size_wh * 2, np.float32))
        xywh = xyxy.copy()
        xywh[:, 2:] -= xyxy[:, :2]
        has_area = xywh[:, 2] * xywh[:, 3] > 0  # not wholly in the padding
        scores = np.where(has_area, scores, np.float32(0))
        arrays: tuple[Any, Any, Any] = xywh, scores, class_ids  # the stubs accept only sequences
        nms_indices = cv2.dnn.NMSBoxesBatched(
            *arrays,
            score_threshold=0,
            nms_threshold=detector_input.options.overlap,
            top_k=MAX_CANDIDATES,
        )
        kept_indices = np.array(nms_indices, np.int64)[:MAX_DETECTIONS]
        class_ids = class_ids[kept_indices]
        return kept_indices, Detections(
            xyxy=xyxy[kept_indices],
            scores=scores[kept_indices],
            class_names=self._class_names[class_ids],
            moving=self._is_moving_class[class_ids],
            track_ids=np.full(len(kept_indices), NO_TRACK_ID),
        )


def _crop_and_offset_logits(
    logits: NDArray[np.float32] | None, detector_input: DetectorInput
) -> NDArray[np.float32] | None:
    """Return a copy of `logits` without the padding, with zero at `mask_threshold`."""
    if logits is None:
        return None
    width, height = compute_logits_size(detector_input.spec.resized_size_wh)
    threshold = detector_input.options.mask_threshold
    return logits[:height, :width] - np.float32(math.log(threshold / (1 - threshold)))
