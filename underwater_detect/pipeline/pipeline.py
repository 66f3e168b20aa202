"""The algorithm, as the node, the command line and Python programs all run it."""

import itertools
import logging
import time
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np

from underwater_detect.core.concurrency import prefetch_batches, prefetch_items
from underwater_detect.core.errors import InputError
from underwater_detect.core.settings import Settings
from underwater_detect.core.types import Detections, Image, Size
from underwater_detect.inference.backends.selection import open_backend
from underwater_detect.inference.detector import (
    Detector,
    DetectorInput,
    DetectorOptions,
    DetectorOutput,
)
from underwater_detect.inference.model_file import ModelMetadata, open_model
from underwater_detect.inference.source_image import SourceImage
from underwater_detect.masking.full_size_mask import FixedMask
from underwater_detect.pipeline.result import Result
from underwater_detect.pipeline.stream_state import StreamState, StreamStep
from underwater_detect.tracking.tracker import LOW_CONFIDENCE_RATIO

log = logging.getLogger(__name__)

DETECTOR_SETTINGS = ("model", "device", "runtime", "precision", "threads")


@dataclass(kw_only=True, slots=True)
class PreprocessedFrame:
    """A frame between `Pipeline._preprocess` and `Pipeline._postprocess`."""

    source: SourceImage
    stamp_ns: int | None
    step: StreamStep
    detector_input: DetectorInput | None  # None if the network skips this frame
    fixed_mask: Image | None  # uint8, at the source's size
    result_image: Image  # the caller's array, or the destination of `pending_copy`
    pending_copy: Future[None] | None
    elapsed_s: float
    detector_output: DetectorOutput | None = None


class Pipeline:
    """Joins a `Detector`, which cameras may share, and one camera's `StreamState`.

    Pass frames in timestamp order, from one thread at a time.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        detector: Detector | None = None,
        *,
        fixed_mask: FixedMask | None = None,
    ) -> None:
        """`detector` and `fixed_mask`, if given, replace those that `settings` names."""
        self.settings = settings = settings or Settings()
        self.detector = detector or _open_detector(settings)
        metadata = self.detector.metadata
        if unknown_names := [name for name in settings.classes if name not in metadata.classes]:
            raise InputError(
                f"classes: the model has no {unknown_names}; it has {metadata.classes}."
            )
        if fixed_mask is None and settings.mask.file:
            fixed_mask = FixedMask(settings.mask.file)
        self._fixed_mask = fixed_mask
        overrides = {name: value for name, value in settings.enhance if value != "model"}
        self._options = DetectorOptions(
            enhancement=metadata.enhance.model_copy(update=overrides),
            confidence=settings.confidence,
            overlap=settings.overlap,
            mask_threshold=settings.mask.threshold,
        )
        self._tracking_options = self._options._replace(
            confidence=LOW_CONFIDENCE_RATIO * settings.confidence
        )
        self._track_ids = itertools.count(1)
        self._state: StreamState | None = None
        _raise_malloc_trim_threshold()

    @property
    def card(self) -> ModelMetadata:
        """The model's metadata."""
        return self.detector.metadata

    @property
    def device(self) -> str:
        """The selected device, runtime and precision."""
        return self.detector.backend.description

    def process(self, bgr: Image, stamp_ns: int | None = None, *, copy: bool = True) -> Result:
        """Process an H×W×3 BGR or H×W grayscale uint8 image. With no `stamp_ns`, it is untracked.

        With `copy=False` the result refers to `bgr`, which must not change while it is in use.
        """
        self._discard_unfinished_frames()
        frame = self._preprocess(bgr, stamp_ns, copy)
        self._detect([frame])
        return self._postprocess(frame)

    def stream(
        self, frames: Iterable[tuple[Image, int | None]], *, copy: bool = True
    ) -> Generator[Result, None, None]:
        """Yield `process`'s result for each image and timestamp, with one thread per stage."""

        def preprocess_frame(bgr: Image, stamp_ns: int | None) -> PreprocessedFrame:
            frame = self._preprocess(bgr, stamp_ns, copy)
            if frame.pending_copy:
                frame.pending_copy.result()  # `frames` may overwrite `bgr` next
            return frame

        self._discard_unfinished_frames()
        preprocessed = itertools.starmap(preprocess_frame, frames)
        with (
            prefetch_batches(preprocessed, self.detector.max_batch_size) as batches,
            prefetch_items(map(self._detect, batches), 1) as detected_batches,
        ):
            for batch in detected_batches:
                yield from map(self._postprocess, batch)

    def with_settings(self, settings: Settings) -> "Pipeline":
        """Return a replacement that reads `mask.file` again, and keeps the model and the tracks
        unless `settings` selects another model or device."""
        keeps_detector = all(
            getattr(settings, name) == getattr(self.settings, name) for name in DETECTOR_SETTINGS
        )
        successor = Pipeline(settings, self.detector if keeps_detector else None)
        successor._track_ids = self._track_ids
        successor._state = self._state if keeps_detector else None
        return successor

    def with_tracks_of(self, previous: "Pipeline | None") -> "Pipeline":
        """Return a pipeline that shares this one's detector, fixed mask and track id sequence.

        It continues the tracks of `previous` if that has the same detector.
        """
        sibling = Pipeline(self.settings, self.detector, fixed_mask=self._fixed_mask)
        sibling._track_ids = self._track_ids
        if previous and previous.detector is self.detector:
            sibling._state = previous._state
        return sibling

    def warm_up(self, size: Size) -> None:
        """Compile the network for frames of this width and height, ahead of the first one."""
        self.detector.warm_up(size, self._options)

    def _preprocess(self, bgr: Image, stamp_ns: int | None, copy: bool) -> PreprocessedFrame:
        """Do everything that reads `bgr`: start the optical flow, and build the network's input."""
        start_time = time.perf_counter()
        source = SourceImage(bgr, self.detector.metadata.input_size)
        fixed_mask = self._fixed_mask.resize_to(source.size_wh) if self._fixed_mask else None
        result_image, pending_copy = source.image, None
        if copy and np.may_share_memory(source.image, bgr):
            result_image = np.empty_like(source.image)
            pending_copy = self.detector.host_executor.submit(np.copyto, result_image, source.image)
        step = self._schedule_frame(source, stamp_ns)
        detector_input = None
        if step.is_keyframe:
            options = self._tracking_options if step.state else self._options
            detector_input = self.detector.preprocess(source, options)
        return PreprocessedFrame(
            source=source,
            stamp_ns=stamp_ns,
            step=step,
            detector_input=detector_input,
            fixed_mask=fixed_mask,
            result_image=result_image,
            pending_copy=pending_copy,
            elapsed_s=time.perf_counter() - start_time,
        )

    def _detect(self, frames: list[PreprocessedFrame]) -> list[PreprocessedFrame]:
        """Run the detector on the keyframes as one batch, and set their `detector_output`."""
        start_time = time.perf_counter()
        keyframes = [frame for frame in frames if frame.detector_input]
        inputs = [frame.detector_input for frame in frames if frame.detector_input]
        outputs = self.detector.detect(inputs)
        batch_s = time.perf_counter() - start_time
        for frame, output in zip(keyframes, outputs, strict=True):
            frame.detector_output = output
            frame.elapsed_s += batch_s / len(keyframes)
        return frames

    def _postprocess(self, frame: PreprocessedFrame) -> Result:
        """Update the tracks and build the mask. Call in the order of `_preprocess`."""
        start_time = time.perf_counter()
        source, step, output = frame.source, frame.step, frame.detector_output
        detections, dynamic_mask = step.complete(output, self.settings)
        detections = self._filter_and_rescale(detections, source)
        if frame.pending_copy:
            frame.pending_copy.result()
        return Result(
            detections=detections,
            stamp_ns=frame.stamp_ns,
            active_track_ids=step.state.get_track_ids() if step.state else frozenset(),
            frame_gap_s=step.frame_gap_s,
            camera_motion=step.camera_motion,
            image=frame.result_image,
            dynamic_mask=dynamic_mask if self.detector.metadata.moving else None,
            elapsed_s=frame.elapsed_s + time.perf_counter() - start_time,
            _metadata=self.detector.metadata,
            _resized_image=source.get_owned_resized_image(),
            _enhanced_image=frame.detector_input.enhanced_image if frame.detector_input else None,
            _enhancement=self._options.enhancement,
            _fixed_mask=frame.fixed_mask,
            _mask_settings=self.settings.mask,
            _uses_motion=step.motion is not None,
        )

    def _schedule_frame(self, source: SourceImage, stamp_ns: int | None) -> StreamStep:
        if stamp_ns is None or self.settings.stills:
            self._state = None
            return StreamStep(size_wh=source.resized_size_wh)
        reset_gap_s = self.settings.track.reset_gap
        if not (self._state and self._state.is_continued_by(source.size_wh, stamp_ns, reset_gap_s)):
            self._state = StreamState(
                source_size_wh=source.size_wh,
                size_wh=source.resized_size_wh,
                track_ids=self._track_ids,
                executor=self.detector.host_executor,
                has_moving_class=bool(self.detector.metadata.moving),
            )
        return self._state.schedule_frame(
            source.get_resized_image,
            stamp_ns,
            interval=self.settings.interval,
            detects_motion=self.settings.mask.motion,
        )

    def _discard_unfinished_frames(self) -> None:
        if self._state:
            self._state.discard_unfinished_steps()

    def _filter_and_rescale(self, detections: Detections, source: SourceImage) -> Detections:
        """Apply `confidence` and `classes`, and convert the boxes to source pixels."""
        keep = detections.scores >= self.settings.confidence
        if self.settings.classes:
            keep &= np.isin(detections.class_names, self.settings.classes)
        xyxy = detections.xyxy.copy()
        xyxy /= np.array(source.resized_size_wh * 2, np.float32)
        xyxy *= np.array(source.size_wh * 2, np.float32)
        return replace(detections, xyxy=xyxy)[keep]


def process_cameras(
    frames: Sequence[tuple[Pipeline, Image, int | None]], *, copy: bool = True
) -> list[Result]:
    """Return `pipeline.process(bgr, stamp_ns)` for each entry, from one batch of the network.

    The pipelines must share a detector.
    """
    if not frames:
        return []
    pipelines = [pipeline for pipeline, _, _ in frames]
    if any(pipeline.detector is not pipelines[0].detector for pipeline in pipelines):
        raise InputError(
            "The pipelines have different detectors. Create each after the first with "
            "Pipeline(settings, first.detector)."
        )
    for pipeline in pipelines:
        pipeline._discard_unfinished_frames()
    batch = [pipeline._preprocess(bgr, stamp_ns, copy) for pipeline, bgr, stamp_ns in frames]
    pipelines[0]._detect(batch)
    return [pipeline._postprocess(frame) for pipeline, frame in zip(pipelines, batch, strict=True)]


def _open_detector(settings: Settings) -> Detector:
    model = open_model(settings.model)
    backend = open_backend(model, settings)
    log.info("Running %s on %s.", model.metadata.name, backend.description)
    return Detector(model.metadata, backend)


def _raise_malloc_trim_threshold() -> None:
    """glibc trims the heap once it has twice the largest block that was ever freed, up to 32 MB
    (see mallopt(3)). A frame's full-size images exceed that, and their page faults can take as
    long as the network. Freeing one large, untouched block raises the threshold."""
    np.empty(31 * 2**20, np.uint8)
