"""The one pass over the recording: masks, detections, keyframes and ORB-SLAM3's poses."""

from collections.abc import Iterator

import cv2
import numpy as np
from pydantic import BaseModel

from underwater_detect.core.concurrency import prefetch_items
from underwater_detect.core.images import limit_long_side
from underwater_detect.core.sensor_rig import SensorFrame
from underwater_detect.core.types import Size, get_size_wh
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.pipeline.result import Result
from underwater_detect.reconstruction.cameras import create_camera
from underwater_detect.reconstruction.keyframe_selection import KeyframeSelector
from underwater_detect.reconstruction.progress import ProgressFactory, iterate_with_progress
from underwater_detect.reconstruction.sensors import Sensors
from underwater_detect.reconstruction.slam_tracking import SlamTracker
from underwater_detect.reconstruction.stereo_depth import StereoDepthEstimator
from underwater_detect.reconstruction.workspace import Workspace

MIN_SIDE_PX = 64
MIN_LAST_FRAME_MOTION = 0.3  # of the keyframe interval


class StaticDetection(BaseModel):
    class_name: str
    score: float
    xyxy: list[float]  # in the keyframe's pixels


class Keyframe(BaseModel):
    index: int  # in the recording
    name: str
    stamp_ns: int
    size_wh: tuple[int, int]
    is_continuous: bool  # whether it was tracked from the previous frame, as in a video
    masked_fraction: float
    detections: list[StaticDetection]

    @property
    def image_file(self) -> str:
        return f"{self.index}.jpg"

    @property
    def mask_file(self) -> str:
        return f"{self.index}.mask.png"

    @property
    def sensor_depth_file(self) -> str:
        return f"{self.index}.sensor.npy"


class KeyframeSet(BaseModel):
    keyframes: list[Keyframe] = []
    frame_count: int = 0  # without the skipped frames
    skipped_frames: list[str] = []  # a message for each
    warnings: list[str] = []
    slam_poses: dict[int, list[float]] = {}  # by frame index: x, y, z, qx, qy, qz, qw
    is_slam_metric: bool = False

    @property
    def is_video(self) -> bool:
        return 2 * sum(keyframe.is_continuous for keyframe in self.keyframes) > len(self.keyframes)


class KeyframeExtractor:
    """Writes each keyframe's image, mask and sensor depth to `workspace`, at most `long_side`."""

    def __init__(
        self, sensors: Sensors, workspace: Workspace, *, long_side: int, use_masks: bool
    ) -> None:
        self._sensors, self._workspace = sensors, workspace
        self._long_side, self._use_masks = long_side, use_masks
        self._keyframe_set = KeyframeSet()
        self._stereo_estimators: dict[Size, StereoDepthEstimator] = {}
        self._call_indices: dict[int, int] = {}  # by keyframe index: as `SlamTracker` counts

    def extract_keyframes(
        self, pipeline: Pipeline, slam: SlamTracker | None, show_progress: ProgressFactory
    ) -> KeyframeSet:
        keyframe_set, selector = self._keyframe_set, KeyframeSelector()
        is_still = pipeline.settings.stills
        for frame in self._read_frames(show_progress):
            is_continuous = not is_still and selector.track_frame(frame.image)
            if not is_continuous:  # the motion mask is valid only between frames of a video
                pipeline = pipeline.with_tracks_of(None)
            result = pipeline.process(frame.image, frame.stamp_ns, copy=False)
            keyframe_set.frame_count += 1
            if is_still or selector.select_frame(result.dynamic_mask if self._use_masks else None):
                self._add_keyframe(frame, result, is_continuous)
            if slam:
                slam.track_frame(frame, result)
        if keyframe_set.frame_count and MIN_LAST_FRAME_MOTION < selector.measure_motion() < np.inf:
            self._add_keyframe(frame, result, is_continuous)
        if slam:
            slam_map = slam.finish_mapping()
            keyframe_set.is_slam_metric = slam_map.is_metric
            keyframe_set.slam_poses = {
                index: slam_map.poses[call_index]
                for index, call_index in self._call_indices.items()
                if call_index in slam_map.poses
            }
        keyframe_set.warnings += self._sensors.recording.damage
        return keyframe_set

    def _read_frames(self, show_progress: ProgressFactory) -> Iterator[SensorFrame]:
        def record_skipped_frame(message: str) -> None:
            self._keyframe_set.skipped_frames.append(_sanitize_text(message))

        total = self._sensors.recording.expected_frame_count
        with prefetch_items(self._sensors.read_frames(record_skipped_frame)) as frames:
            for frame in iterate_with_progress(frames, total, "Keyframes", show_progress):
                assert frame.source
                if min(frame.image.shape[:2]) >= MIN_SIDE_PX:
                    yield frame
                else:
                    record_skipped_frame(
                        f"Skipped frame {frame.source.name}: a side is under {MIN_SIDE_PX} pixels"
                    )

    def _add_keyframe(self, frame: SensorFrame, result: Result, is_continuous: bool) -> None:
        assert frame.source
        image = limit_long_side(frame.image, self._long_side)
        size_wh, rig = get_size_wh(image), self._sensors.rig
        if rig:
            create_camera(size_wh, rig.camera)  # raises now, not at the end of the recording
        mask = result.render_mask(size_wh) if self._use_masks else np.zeros(size_wh[::-1], np.uint8)
        scale = size_wh[0] / result.size_wh[0]
        keyframe = Keyframe(
            index=frame.source.index,
            name=_sanitize_text(frame.source.name),
            stamp_ns=frame.stamp_ns,
            size_wh=size_wh,
            is_continuous=is_continuous,
            masked_fraction=np.count_nonzero(mask) / mask.size,
            detections=[
                StaticDetection(class_name=name, score=score, xyxy=[scale * x for x in xyxy])
                for name, score, xyxy, _ in result.detections[~result.detections.moving].rows()
            ],
        )
        self._workspace.write_image(keyframe.image_file, image)
        self._workspace.write_image(keyframe.mask_file, mask)
        if rig and frame.right_image is not None:
            if size_wh not in self._stereo_estimators:
                self._stereo_estimators[size_wh] = StereoDepthEstimator(rig, size_wh)
            depth = self._stereo_estimators[size_wh].estimate_depth(image, frame.right_image)
            self._workspace.write_array(keyframe.sensor_depth_file, depth)
        elif frame.depth is not None:
            resized = cv2.resize(frame.depth, size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
            depth = np.where(np.isfinite(resized) & (resized > 0), resized, 0).astype(np.float32)
            self._workspace.write_array(keyframe.sensor_depth_file, depth)
        self._keyframe_set.keyframes.append(keyframe)
        self._call_indices[keyframe.index] = self._keyframe_set.frame_count - 1


def _sanitize_text(text: str) -> str:
    """Replace the bytes of a file name that are not UTF-8."""
    return text.encode(errors="replace").decode()
