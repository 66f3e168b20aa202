"""The factor from a sparse model's units to meters."""

from typing import NamedTuple

import numpy as np

from underwater_detect.core.sensor_rig import SensorRig
from underwater_detect.reconstruction.keyframes import KeyframeSet
from underwater_detect.reconstruction.views import DepthMap, View, sample_nearest

MIN_POINT_COUNT, MIN_VIEW_COUNT = 10, 3
MAX_RELATIVE_DEVIATION = 0.05  # the median over views, or over pairs of views


class MetricScale(NamedTuple):
    factor: float
    source: str  # "stereo", "depth" or "imu"


def estimate_metric_scale(
    views: list[View], keyframe_set: KeyframeSet, rig: SensorRig
) -> MetricScale | None:
    """Return None if the sensors give no scale, or disagree with the model."""
    if rig.right_camera or rig.has_depth:
        depths = ((view, view.read_sensor_depth()) for view in views)
        ratios = [measure_depth_ratio(view, depth) for view, depth in depths if depth is not None]
        source = "depth" if rig.has_depth else "stereo"
    elif keyframe_set.is_slam_metric:
        poses = keyframe_set.slam_poses
        tracked = [view for view in views if view.keyframe.index in poses]
        ratios = [
            float(
                np.linalg.norm(np.subtract(poses[a.keyframe.index], poses[b.keyframe.index])[:3])
                / np.linalg.norm(a.center - b.center)
            )
            for a, b in zip(tracked, tracked[len(tracked) // 3 + 1 :], strict=False)
        ]
        source = "imu"
    else:
        return None
    valid_ratios = np.array([ratio for ratio in ratios if ratio])
    if len(valid_ratios) < MIN_VIEW_COUNT:
        return None
    factor = float(np.median(valid_ratios))
    is_consistent = np.median(np.abs(valid_ratios / factor - 1)) < MAX_RELATIVE_DEVIATION
    return MetricScale(factor, source) if is_consistent else None


def measure_depth_ratio(view: View, sensor_depth: DepthMap) -> float | None:
    """Return the median ratio of `sensor_depth` to the depth of the sparse points."""
    positions_xy, depths = view.project_points(view.points_xyz)
    measured = sample_nearest(sensor_depth, positions_xy)
    is_valid = view.contains_pixels(positions_xy) & (measured > 0)
    if np.count_nonzero(is_valid) < MIN_POINT_COUNT:
        return None
    return float(np.median(measured[is_valid] / depths[is_valid]))
