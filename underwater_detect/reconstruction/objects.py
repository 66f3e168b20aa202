"""Places each static animal once, by merging its detections in different views."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from underwater_detect.reconstruction.views import View, sample_nearest

MAX_MERGE_DISTANCE = 0.6  # as a fraction of the object's size
MIN_DETECTION_RATE = 0.25  # of the views that have a depth at the object's position
MAX_DEPTH_DIFFERENCE = 0.05  # relative; beyond it, the object is occluded


class Observation(NamedTuple):
    class_name: str
    score: float
    position: NDArray[np.float32]
    size: float  # the longer side of the box, in the model's unit


@dataclass
class StaticObject:
    observations: dict[View, Observation] = field(default_factory=dict)

    @property
    def position(self) -> NDArray[np.float64]:
        positions = [each.position for each in self.observations.values()]
        return np.asarray(np.median(positions, axis=0), np.float64)

    @property
    def size(self) -> float:
        return float(np.median([each.size for each in self.observations.values()]))

    @property
    def score(self) -> float:
        return max(each.score for each in self.observations.values())

    @property
    def class_name(self) -> str:
        """The class with the highest sum of scores."""
        scores: Counter[str] = Counter()
        for each in self.observations.values():
            scores[each.class_name] += round(1000 * each.score)
        return scores.most_common(1)[0][0]


def locate_objects(views: list[View]) -> list[StaticObject]:
    """Return the objects that were detected in enough of the views that could see them."""
    objects: list[StaticObject] = []
    positions, sizes = np.empty((0, 3)), np.empty(0)
    for view in views:
        for observation in _unproject_detections(view):
            distances = np.linalg.norm(positions - observation.position, axis=1)
            distances /= np.maximum(sizes, observation.size)
            nearby = sorted(
                np.flatnonzero(distances < MAX_MERGE_DISTANCE).tolist(), key=distances.__getitem__
            )
            index = next((each for each in nearby if view not in objects[each].observations), None)
            if index is None:
                if nearby and distances[nearby[0]] < MAX_MERGE_DISTANCE / 2:
                    continue  # a second box on an object of this view
                index = len(objects)
                objects.append(StaticObject())
                positions, sizes = np.pad(positions, ((0, 1), (0, 0))), np.append(sizes, 0)
            objects[index].observations[view] = observation
            positions[index], sizes[index] = objects[index].position, objects[index].size
    visible_counts = np.zeros(len(objects))
    for view in views if objects else ():
        positions_xy, depths = view.project_points(positions.astype(np.float32))
        differences = np.abs(sample_nearest(view.read_depth(), positions_xy) - depths)
        visible_counts += view.contains_pixels(positions_xy) & (
            differences < MAX_DEPTH_DIFFERENCE * depths
        )
    return [
        each
        for each, visible_count in zip(objects, visible_counts, strict=True)
        if len(each.observations) >= max(MIN_DETECTION_RATE * visible_count, 2)
    ]


def _unproject_detections(view: View) -> list[Observation]:
    """Skip the boxes that have no depth, or that the image's border truncates."""
    observations = []
    depth = view.read_depth() if view.keyframe.detections else np.empty(0, np.float32)
    for detection in view.keyframe.detections:
        corners_xy = view.undistortion.undistort_points(np.reshape(detection.xyxy, (2, 2))) - 0.5
        if not view.contains_pixels((corners_xy + np.array([[-1], [1]])).astype(np.float32)).all():
            continue
        (x1, y1), (x2, y2) = corners_xy.astype(int)
        region = depth[y1 : y2 + 1, x1 : x2 + 1]
        if np.count_nonzero(region) <= 0.1 * region.size:
            continue
        box_depth = np.median(region[region > 0])
        center_xy = corners_xy.mean(axis=0).astype(np.float32)
        size = float(np.max(np.ptp(corners_xy, axis=0) / view.matrix.diagonal()[:2]) * box_depth)
        position = view.unproject_pixels(center_xy, np.array(box_depth))
        observations.append(Observation(detection.class_name, detection.score, position, size))
    return observations
