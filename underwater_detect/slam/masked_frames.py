"""Masking of a rig's frames for SLAM."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from underwater_detect.core.sensor_rig import SensorFrame
from underwater_detect.pipeline.pipeline import Pipeline, process_cameras


def mask_frames(
    frames: Iterable[SensorFrame], pipeline: Pipeline, *, inpaint: bool = True
) -> Iterator[SensorFrame]:
    """Yield `frames` with each camera's mask. Only ORB-SLAM3 without the patch needs `inpaint`."""
    right_pipeline = pipeline.with_tracks_of(None)
    for frame in frames:
        inputs = [(pipeline, frame.image, frame.stamp_ns)]
        if frame.right_image is not None:
            inputs.append((right_pipeline, frame.right_image, frame.stamp_ns))
        left, *others = process_cameras(inputs, copy=False)
        image = left.static_image if inpaint else frame.image
        frame = replace(frame, image=image, mask=left.render_mask())
        for right in others:
            image = right.static_image if inpaint else right.image
            frame = replace(frame, right_image=image, right_mask=right.render_mask())
        yield frame
