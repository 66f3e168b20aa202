"""SLAM's camera poses as the robot's pose in a map frame, by REP 103 and REP 105.

A variable `a_to_b` is the 4×4 transform of points from frame a to frame b.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import FrameError
from underwater_detect.core.transforms import Transform, TransformTree, build_transform
from underwater_detect.slam.driver import TrackingResult

# From x forward, y left, z up to x right, y down, z forward.
BODY_TO_OPTICAL = build_transform([[0, -1, 0], [0, 0, -1], [1, 0, 0]])
BODY_FRAME_SUFFIX = "_body"
MAX_SPEED_M_S = 5.0  # a faster step is a correction of the map, not motion
MAX_TWIST_PERIOD_S = 1.0


class Twist(NamedTuple):
    linear: NDArray[np.float64]  # m/s, in the body frame
    angular: NDArray[np.float64]  # rad/s, likewise
    period_s: float  # between the two poses that it is the difference of


@dataclass(frozen=True, kw_only=True)
class Localization:
    slam_to_map: Transform
    body_frame: str
    body_to_map: Transform
    twist: Twist | None  # None after a gap or a correction
    transforms: list[tuple[str, str, Transform]]  # to publish: parent, child, child to parent
    warning: str  # why `transforms` lacks the map frame, if it does


class _BodyState(NamedTuple):
    frame: str
    to_map: Transform
    stamp_ns: int


class MapLocalizer:
    """The map frame is made the parent of the root of the camera's tf tree, which has none."""

    def __init__(self, map_frame: str, base_frame: str) -> None:
        self._map_frame, self._base_frame = map_frame, base_frame
        self._anchors: dict[int, Transform] = {}  # SLAM's frame to the map frame, by map index
        self._corrections: dict[str, Transform] = {}  # the latest root to map, by root frame
        self._previous: _BodyState | None = None

    def localize_body(
        self, tracking: TrackingResult, camera_frame: str, tree: TransformTree
    ) -> Localization:
        """`tracking.pose` is `camera_frame`'s. `tree` has the other nodes' transforms at that time.

        Raise `FrameError` if the camera's pose on the robot is unknown at that time.
        """
        assert tracking.pose is not None
        transforms = []
        body_frame = self._base_frame
        body_to_camera = tree.find_transform(camera_frame, body_frame)
        if body_to_camera is None:
            body_frame, body_to_camera = camera_frame + BODY_FRAME_SUFFIX, BODY_TO_OPTICAL
            transforms.append((camera_frame, body_frame, body_to_camera))
        if np.isnan(body_to_camera).any():
            raise FrameError(_describe_stale_transform(body_frame, camera_frame))

        has_other_localizer = tree.find_transform(self._map_frame, camera_frame) is not None
        root_frame = self._map_frame if has_other_localizer else tree.find_root(camera_frame)
        camera_to_root = tree.find_transform(root_frame, camera_frame)
        assert camera_to_root is not None
        body_to_root, body_to_slam = camera_to_root @ body_to_camera, tracking.pose @ body_to_camera
        is_root_known = not np.isnan(body_to_root).any()

        is_new_anchor = tracking.map_index not in self._anchors
        if is_new_anchor:
            predicted_pose = self._previous.to_map if self._previous else build_transform()
            if is_root_known and root_frame != camera_frame:
                predicted_pose = self._corrections.get(root_frame, build_transform()) @ body_to_root
            self._add_anchor(tracking, body_to_slam, predicted_pose)
        else:
            self._switch_anchor_after_jump(tracking, body_to_slam)
        slam_to_map = self._anchors[tracking.map_index]
        body = _BodyState(body_frame, slam_to_map @ body_to_slam, tracking.stamp_ns)
        is_continuous = not (is_new_anchor or tracking.is_map_corrected)
        twist = _compute_twist(self._previous, body) if is_continuous and self._previous else None
        self._previous = body

        warning = ""
        if has_other_localizer:
            warning = f"another node connects '{self._map_frame}' to '{camera_frame}'"
        elif not is_root_known:
            warning = _describe_stale_transform(root_frame, camera_frame)
        else:
            self._corrections[root_frame] = body.to_map @ np.linalg.inv(body_to_root)
            transforms.append((self._map_frame, root_frame, self._corrections[root_frame]))
        return Localization(
            slam_to_map=slam_to_map,
            body_frame=body_frame,
            body_to_map=body.to_map,
            twist=twist,
            transforms=transforms,
            warning=warning,
        )

    def _add_anchor(
        self, tracking: TrackingResult, body_to_slam: Transform, body_to_map: Transform
    ) -> None:
        """Place SLAM's frame so that the body is at `body_to_map`, but keep a measured vertical."""
        rotation = body_to_map[:3, :3] @ body_to_slam[:3, :3].T
        if tracking.is_gravity_aligned:
            yaw = np.arctan2(rotation[1, 0] - rotation[0, 1], rotation[0, 0] + rotation[1, 1])
            rotation = np.asarray(cv2.Rodrigues(np.array([0, 0, yaw]))[0], np.float64)
        translation = body_to_map[:3, 3] - rotation @ body_to_slam[:3, 3]
        self._anchors[tracking.map_index] = build_transform(rotation, translation)

    def _switch_anchor_after_jump(self, tracking: TrackingResult, body_to_slam: Transform) -> None:
        """After a jump, use the anchor that moves the body least.

        ORB-SLAM3 changes to an earlier map's frame when it merges maps, and does not report that.
        """
        previous = self._previous
        assert previous is not None

        def compute_distance_m(anchor: Transform) -> float:
            return float(np.linalg.norm((anchor @ body_to_slam - previous.to_map)[:3, 3]))

        max_distance_m = MAX_SPEED_M_S * (tracking.stamp_ns - previous.stamp_ns) / 1e9
        if 0 < max_distance_m < compute_distance_m(self._anchors[tracking.map_index]):
            self._anchors[tracking.map_index] = min(self._anchors.values(), key=compute_distance_m)


def _compute_twist(previous: _BodyState, current: _BodyState) -> Twist | None:
    period_s = (current.stamp_ns - previous.stamp_ns) / 1e9
    if previous.frame != current.frame or not 0 < period_s <= MAX_TWIST_PERIOD_S:
        return None
    previous_to_current = np.linalg.inv(current.to_map) @ previous.to_map
    linear = -previous_to_current[:3, 3] / period_s
    rotation_vector = cv2.Rodrigues(previous_to_current[:3, :3].T.copy())[0]
    angular = np.asarray(rotation_vector, np.float64).ravel() / period_s
    return Twist(linear, angular, period_s) if np.linalg.norm(linear) <= MAX_SPEED_M_S else None


def _describe_stale_transform(first_frame: str, second_frame: str) -> str:
    return f"/tf has no transform between '{first_frame}' and '{second_frame}' at the image's stamp"
