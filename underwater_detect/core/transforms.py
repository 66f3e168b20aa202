"""Rigid transforms as 4×4 matrices, and a tree of transforms between named frames."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Transform = NDArray[np.float64]  # 4×4
TF_MESSAGE = "tf2_msgs/msg/TFMessage"


def build_transform(rotation: Any = None, translation: Any = (0, 0, 0)) -> Transform:
    """`rotation` is 3×3, and defaults to the identity."""
    transform = np.eye(4)
    if rotation is not None:
        transform[:3, :3] = rotation
    transform[:3, 3] = translation
    return transform


def convert_to_position_quaternion(pose: Transform) -> list[float]:
    """Return x, y, z, qx, qy, qz, qw for a 4×4 rigid transform."""
    rotation_vector = cv2.Rodrigues(np.ascontiguousarray(pose[:3, :3]))[0].ravel()
    half_angle = np.linalg.norm(rotation_vector) / 2
    quaternion = [*(rotation_vector / 2 * np.sinc(half_angle / np.pi)), np.cos(half_angle)]
    return [float(value) for value in (*pose[:3, 3], *quaternion)]


def convert_to_transform(position_quaternion: Sequence[float]) -> Transform:
    """Return the 4×4 transform for x, y, z, qx, qy, qz, qw. The quaternion is normalized."""
    quaternion = np.array(position_quaternion[3:], np.float64)
    x, y, z, w = quaternion / np.linalg.norm(quaternion)
    cross_matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    rotation = np.eye(3) + 2 * w * cross_matrix + 2 * cross_matrix @ cross_matrix
    return build_transform(rotation, position_quaternion[:3])


def is_rotation(matrix: NDArray[np.float64]) -> bool:
    """Return whether the 3×3 `matrix` is a rotation, to the precision of three decimals."""
    return bool(np.allclose(matrix @ matrix.T, np.eye(3), atol=5e-3) and np.linalg.det(matrix) > 0)


class StampedTransform(NamedTuple):
    parent: str
    child: str
    stamp_ns: int
    position_quaternion: list[float]  # of the child in the parent


def read_transforms(message: Any) -> Iterator[StampedTransform]:
    """Yield a TFMessage's transforms. As in tf2, invalid ones and leading slashes are ignored."""
    for stamped in message.transforms:
        position, rotation = stamped.transform.translation, stamped.transform.rotation
        values = [getattr(position, axis) for axis in "xyz"]
        values += [getattr(rotation, axis) for axis in "xyzw"]
        if np.isfinite(values).all() and any(values[3:]):
            header, child = stamped.header, stamped.child_frame_id.lstrip("/")
            stamp_ns = header.stamp.sec * 10**9 + header.stamp.nanosec
            yield StampedTransform(header.frame_id.lstrip("/"), child, stamp_ns, values)


class TransformTree:
    """Transforms at one time, such as `/tf_static`'s. A frame id's leading slash is ignored."""

    def __init__(self) -> None:
        self._parents: dict[str, tuple[str, Transform]] = {}  # child: (parent, child to parent)

    def add_message(self, message: Any) -> None:
        for parent, child, _, position_quaternion in read_transforms(message):
            self.add_transform(parent, child, convert_to_transform(position_quaternion))

    def add_transform(self, parent: str, child: str, child_to_parent: Transform) -> None:
        self._parents[child.lstrip("/")] = parent.lstrip("/"), child_to_parent

    def list_transforms(self) -> list[tuple[str, str, Transform]]:
        """Return each parent, child, and transform from the child to the parent."""
        return [(parent, child, pose) for child, (parent, pose) in self._parents.items()]

    def find_root(self, frame: str) -> str:
        return list(self._find_ancestors(frame))[-1]

    def find_transform(self, target_frame: str, source_frame: str) -> Transform | None:
        """Return the transform of points from `source_frame` to `target_frame`, if connected."""
        target_to_ancestor = self._find_ancestors(target_frame)
        for frame, source_to_ancestor in self._find_ancestors(source_frame).items():
            if frame in target_to_ancestor:
                return np.linalg.inv(target_to_ancestor[frame]) @ source_to_ancestor
        return None

    def _find_ancestors(self, frame: str) -> dict[str, Transform]:
        """Return the transforms from `frame` to itself and to each ancestor, nearest first."""
        frame = frame.lstrip("/")
        ancestors = {frame: build_transform()}
        while frame in self._parents and self._parents[frame][0] not in ancestors:
            parent, child_to_parent = self._parents[frame]
            ancestors[parent] = child_to_parent @ ancestors[frame]
            frame = parent
        return ancestors
