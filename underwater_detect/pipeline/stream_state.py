"""The state that one camera carries from frame to frame."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.mask_logits import compute_logits_size, threshold_logits
from underwater_detect.core.settings import Settings
from underwater_detect.core.types import Detections, Image, Size, compute_box_areas
from underwater_detect.masking.dynamic_mask import (
    add_boxes_to_logits,
    drop_unconfirmed_detections,
    hold_missed_tracks,
)
from underwater_detect.masking.motion_evidence import MotionEvidence
from underwater_detect.masking.motion_measurement import MIN_CONTRAST, MotionSampler, MotionStep
from underwater_detect.tracking.camera_motion import (
    CameraMotion,
    estimate_camera_motion,
    measure_coarse_flow,
)
from underwater_detect.tracking.optical_flow import OpticalFlow, make_flow_image, warp_layer
from underwater_detect.tracking.tracker import Tracker

MIN_RELIABLE_RATIO = 0.4  # of textured pixels; below it, the camera has outrun the flow's range

# Detections at the network's scale, and the network's mask logits if the model has them.
Observation = tuple[Detections, NDArray[np.float32] | None]


@dataclass(kw_only=True, slots=True)
class StreamStep:
    """One frame's scheduled work. Without a `state`, the frame is a single, untracked image."""

    size_wh: Size  # the network's scale
    state: "StreamState | None" = None
    is_keyframe: bool = True  # whether the network runs on this frame
    flow: Future[OpticalFlow] | None = None  # since the previous frame, if `interval` exceeds 1
    motion: MotionStep | None = None
    frame_gap_s: float | None = None  # since the previous frame; None for a sequence's first
    camera_motion: CameraMotion | None = None  # set by `complete`

    def complete(
        self, observation: Observation | None, settings: Settings
    ) -> tuple[Detections, Image]:
        """Return the frame's detections and dynamic mask. A keyframe needs an `observation`."""
        if self.state:
            return self.state.update(self, observation, settings)
        assert observation is not None
        detections, network_logits = observation
        logits = add_boxes_to_logits(network_logits, detections, self.size_wh)
        return detections, threshold_logits(logits, self.size_wh)


class StreamState:
    """Tracks, optical flow and motion evidence of one uninterrupted sequence of frames.

    Each frame passes through `schedule_frame`, which needs only images, and then `update`, which
    needs the network's output. They share no mutable data, so one thread may schedule frames ahead
    of the thread that updates.
    """

    def __init__(
        self,
        *,
        source_size_wh: Size,
        size_wh: Size,
        track_ids: Iterator[int],
        executor: Executor,
        has_moving_class: bool,
    ) -> None:
        """`size_wh` is the network's scale. `executor` computes the optical flow."""
        self._source_size_wh, self._size_wh, self._executor = source_size_wh, size_wh, executor
        # Written by `schedule_frame`.
        self._stamp_ns = 0
        self._previous_flow_image: Image | None = None
        self._frames_since_keyframe = 0
        self._motion_sampler = MotionSampler(executor, compute_logits_size(size_wh))
        self._scheduled_count = 0
        # Written by `update`.
        self._tracker = Tracker(track_ids, size_wh)
        self._detections = Detections()
        self._keyframe_logits = add_boxes_to_logits(None, self._detections, size_wh)
        self._flow_to_keyframe: NDArray[np.float32] | None = None
        self._motion_evidence = MotionEvidence() if has_moving_class else None
        self._updated_count = 0

    def is_continued_by(self, source_size_wh: Size, stamp_ns: int, max_gap_s: float) -> bool:
        gap_s = (stamp_ns - self._stamp_ns) / 1e9
        return source_size_wh == self._source_size_wh and 0 <= gap_s <= max_gap_s

    def get_track_ids(self) -> frozenset[int]:
        return frozenset(track.id for track in self._tracker.tracks)

    def schedule_frame(
        self,
        get_resized_image: Callable[[], Image],
        stamp_ns: int,
        *,
        interval: int,
        detects_motion: bool,
    ) -> StreamStep:
        """Start the frame's optical flow, and decide whether it is a keyframe.

        `get_resized_image` is called only if the flow needs the image, which is not retained.
        """
        step = StreamStep(size_wh=self._size_wh, state=self)
        if self._scheduled_count:
            step.frame_gap_s = (stamp_ns - self._stamp_ns) / 1e9
        flow_image = make_flow_image(get_resized_image()) if interval > 1 else None
        if flow_image is not None and self._previous_flow_image is not None:
            step.flow = self._executor.submit(OpticalFlow, self._previous_flow_image, flow_image)
            step.is_keyframe = self._frames_since_keyframe + 1 >= interval
        if detects_motion:
            step.motion = self._motion_sampler.schedule_frame(
                lambda: make_flow_image(get_resized_image()) if flow_image is None else flow_image,
                stamp_ns,
            )
        self._frames_since_keyframe = 0 if step.is_keyframe else self._frames_since_keyframe + 1
        self._previous_flow_image, self._stamp_ns = flow_image, stamp_ns
        self._scheduled_count += 1
        return step

    def discard_unfinished_steps(self) -> None:
        """If a scheduled frame never reached `update`, make the next frame a keyframe."""
        if self._updated_count != self._scheduled_count:
            self._previous_flow_image = None
            self._updated_count = self._scheduled_count

    def update(
        self, step: StreamStep, observation: Observation | None, settings: Settings
    ) -> tuple[Detections, Image]:
        """Return the frame's tracked detections and dynamic mask."""
        flow = step.flow.result() if step.flow else None
        step.camera_motion = self._estimate_camera_motion(step.motion)
        self._tracker.predict_boxes(step.frame_gap_s or 0, step.camera_motion, flow)
        if observation:
            detections = self._observe(observation, settings)
        else:
            assert flow is not None
            detections = self._propagate(flow)
        logits = self._keyframe_logits
        if self._flow_to_keyframe is not None:
            logits = warp_layer(logits, self._flow_to_keyframe)
        if step.motion and self._motion_evidence:
            logits = self._motion_evidence.fuse_logits(
                logits, step.motion, self._tracker.tracks, detections
            )
        self._updated_count += 1
        return detections, threshold_logits(logits, self._size_wh)

    def _estimate_camera_motion(self, motion: MotionStep | None) -> CameraMotion | None:
        if not (motion and motion.measurement):
            return None
        measurement = motion.measurement.result()
        flow, is_reliable = measurement.flow, measurement.is_reliable
        textured_count = np.count_nonzero(measurement.current.contrast > MIN_CONTRAST)
        if np.count_nonzero(is_reliable) < MIN_RELIABLE_RATIO * textured_count:
            flow, is_reliable = measure_coarse_flow(
                measurement.previous.brightness, measurement.current.brightness
            )
        return estimate_camera_motion(
            flow,
            is_reliable,
            self._detections.xyxy[self._detections.moving],
            self._size_wh,
            measurement.gap_ns / 1e9,
        )

    def _observe(self, observation: Observation, settings: Settings) -> Detections:
        detections, network_logits = observation
        hold = settings.track.hold
        detections = drop_unconfirmed_detections(detections, network_logits, settings.confidence)
        self._detections = self._tracker.update(detections, settings.confidence, hold)
        self._keyframe_logits = add_boxes_to_logits(network_logits, self._detections, self._size_wh)
        self._flow_to_keyframe = None
        hold_missed_tracks(self._keyframe_logits, self._tracker.tracks, hold)
        return self._detections

    def _propagate(self, flow: OpticalFlow) -> Detections:
        """Move the last keyframe's boxes, and the mask, along `flow`."""
        boxes_by_id = {track.id: track.xyxy for track in self._tracker.tracks}
        boxes = [boxes_by_id[track_id] for track_id in self._detections.track_ids.tolist()]
        xyxy = np.array(boxes, np.float32).reshape(-1, 4)
        xyxy = xyxy.clip(0, np.array(self._size_wh * 2, np.float32))
        backward = flow.resize_to(compute_logits_size(self._size_wh))
        if self._flow_to_keyframe is not None:  # warping the logits repeatedly would blur them
            backward = backward + warp_layer(self._flow_to_keyframe, backward)
        self._flow_to_keyframe = backward
        return replace(self._detections, xyxy=xyxy)[compute_box_areas(xyxy) > 0]
