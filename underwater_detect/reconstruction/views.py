"""A sparse model as undistorted views, in a frame whose z axis is the seabed's normal."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import pycolmap
from numpy.typing import NDArray

from underwater_detect.core.images import convert_to_bgr
from underwater_detect.core.types import Image, Size
from underwater_detect.reconstruction.cameras import Undistortion
from underwater_detect.reconstruction.keyframes import Keyframe
from underwater_detect.reconstruction.workspace import Workspace

DepthMap = NDArray[np.float32]  # H×W, along the optical axis; 0 where unknown

# The triangulation angle of a pair of views is best between these.
MIN_GOOD_ANGLE_DEG, MAX_GOOD_ANGLE_DEG = 7, 20
MAX_NEIGHBOR_CANDIDATES = 40
MIN_TRANSECT_ELONGATION = 2.5


@dataclass(frozen=True, eq=False)
class View:
    keyframe: Keyframe
    undistortion: Undistortion
    camera_to_world: NDArray[np.float64]  # 4×4
    point_ids: NDArray[np.int64]  # N sparse points
    points_xyz: NDArray[np.float32]  # N×3
    workspace: Workspace
    model_index: int

    @property
    def size_wh(self) -> Size:
        return self.undistortion.size_wh

    @property
    def matrix(self) -> NDArray[np.float64]:
        return self.undistortion.matrix

    @property
    def center(self) -> NDArray[np.float64]:
        return self.camera_to_world[:3, 3]

    @property
    def projection(self) -> NDArray[np.float64]:
        """3×4, from the world to pixels."""
        return self.matrix @ np.linalg.inv(self.camera_to_world)[:3]

    def get_file_name(self, suffix: str) -> str:
        return f"{self.keyframe.index}.model{self.model_index}.{suffix}"

    def read_image(self) -> Image:
        """Return the undistorted BGR image."""
        image = convert_to_bgr(self.workspace.read_image(self.keyframe.image_file))
        return self._undistort_layer(image, cv2.INTER_CUBIC)

    def read_mask(self) -> Image:
        """Return the undistorted mask, which is 255 on dynamic objects."""
        mask = self.workspace.read_image(self.keyframe.mask_file)
        return self._undistort_layer(mask, cv2.INTER_NEAREST)

    def read_sensor_depth(self) -> DepthMap | None:
        """Return the depth in meters from the stereo pair or the depth topic."""
        if not self.workspace.has_file(self.keyframe.sensor_depth_file):
            return None
        depth = self.workspace.read_array(self.keyframe.sensor_depth_file)
        return self._undistort_layer(depth, cv2.INTER_NEAREST)

    def read_depth(self) -> DepthMap:
        """Return the depth map that `depth.compute_depth_maps` wrote."""
        return self.workspace.read_array(self.get_file_name("depth.npy"))

    def project_points(
        self, points_xyz: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the pixel positions (…×2) and depths (…) of …×3 world points."""
        projection = self.projection.astype(np.float32)
        projected = points_xyz @ projection[:, :3].T + projection[:, 3]
        depths = projected[..., 2]
        positions_xy: NDArray[Any] = projected[..., :2] / np.maximum(depths, 1e-9)[..., None]
        return positions_xy, depths

    def unproject_pixels(
        self, positions_xy: NDArray[np.float32], depths: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """The inverse of `project_points`."""
        to_world = (self.camera_to_world[:3, :3] @ np.linalg.inv(self.matrix)).astype(np.float32)
        rays = positions_xy @ to_world[:, :2].T + to_world[:, 2]
        return rays * depths[..., None] + self.center.astype(np.float32)

    def contains_pixels(self, positions_xy: NDArray[np.float32]) -> NDArray[np.bool_]:
        x, y = positions_xy[..., 0], positions_xy[..., 1]
        return (x >= 0) & (y >= 0) & (x <= self.size_wh[0] - 1) & (y <= self.size_wh[1] - 1)

    def _undistort_layer(self, layer: NDArray[Any], interpolation: int) -> NDArray[Any]:
        positions_xy = self.undistortion.source_positions_xy
        return cv2.remap(  # type: ignore[call-overload,no-any-return]
            layer, positions_xy, None, interpolation, borderMode=cv2.BORDER_REPLICATE
        )


def sample_nearest(layer: NDArray[Any], positions_xy: NDArray[np.float32]) -> NDArray[Any]:
    """Return `layer` at N×2 positions, which are clamped to it."""
    limit_xy = layer.shape[1] - 1, layer.shape[0] - 1
    x, y = np.rint(np.clip(positions_xy, 0, limit_xy)).astype(np.int32).T
    values: NDArray[Any] = layer[y, x]
    return values


def create_views(
    model: Any, model_index: int, keyframes: list[Keyframe], workspace: Workspace
) -> list[View]:
    """Return the registered images of a `pycolmap.Reconstruction`, in the recording's order."""
    undistortions: dict[int, Undistortion] = {}
    xyz_by_id = {point_id: point.xyz for point_id, point in model.points3D.items()}
    views = []
    for image_id in sorted(model.reg_image_ids()):
        image = model.image(image_id)
        if image.camera_id not in undistortions:
            undistortions[image.camera_id] = Undistortion(image.camera)
        point_ids = sorted({point.point3D_id for point in image.get_observation_points2D()})
        points_xyz = np.array([xyz_by_id[point_id] for point_id in point_ids], np.float32)
        views.append(
            View(
                keyframe=keyframes[image_id - 1],
                undistortion=undistortions[image.camera_id],
                camera_to_world=np.vstack(
                    [image.cam_from_world().inverse().matrix(), np.eye(4)[3]]
                ),
                point_ids=np.array(point_ids, np.int64),
                points_xyz=points_xyz.reshape(-1, 3),
                workspace=workspace,
                model_index=model_index,
            )
        )
    return views


def align_to_seabed(model: Any, views: list[View], scale: float) -> None:
    """Scale `model`, and move the plane that fits its points to z = 0, with the cameras above.

    The x axis is to the right in the first view, or along the nearest axis of a transect.
    """
    points = np.array([point.xyz for point in model.points3D.values()])
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    inliers = points = points[distances <= np.percentile(distances, 90)]
    for _ in range(4):
        origin = inliers.mean(axis=0)
        variances, eigenvectors = np.linalg.eigh(np.cov(inliers.T))
        axes = eigenvectors.T  # by ascending variance
        heights = np.abs((points - origin) @ axes[0])
        inliers = points[heights <= np.percentile(heights, 70)]
    mean_center = np.mean([view.center for view in views], axis=0)
    z_axis = axes[0] if (mean_center - origin) @ axes[0] > 0 else -axes[0]
    right_axis = views[0].camera_to_world[:3, 0]
    x_axis = right_axis - (right_axis @ z_axis) * z_axis
    if variances[2] > MIN_TRANSECT_ELONGATION**2 * variances[1] or np.linalg.norm(x_axis) < 0.1:
        x_axis = max([*axes[1:], *-axes[1:]], key=lambda axis: float(axis @ right_axis))
    x_axis = x_axis / np.linalg.norm(x_axis)
    rotation = np.array([x_axis, np.cross(z_axis, x_axis), z_axis])
    model.transform(
        pycolmap.Sim3d(scale, pycolmap.Rotation3d(rotation), -scale * rotation @ origin)
    )


def compute_median_depth(views: list[View]) -> float:
    """Return the median depth of the sparse points' observations."""
    return float(
        np.median(np.concatenate([view.project_points(view.points_xyz)[1] for view in views]))
    )


def select_neighbors(views: list[View], count: int) -> dict[View, list[View]]:
    """Choose views that see each view's points at a good angle, and together cover all of them."""
    positions_by_point: dict[int, list[int]] = defaultdict(list)
    for position, view in enumerate(views):
        for point_id in view.point_ids[view.point_ids % 4 == 0].tolist():
            positions_by_point[point_id].append(position)
    neighbors: dict[View, list[View]] = {}
    for position, view in enumerate(views):
        shared_counts = Counter(
            other
            for point_id in view.point_ids.tolist()
            for other in positions_by_point.get(point_id, ())
            if other != position
        )
        weights_by_view = {
            views[other]: _weigh_shared_points(view, views[other])
            for other, _ in shared_counts.most_common(MAX_NEIGHBOR_CANDIDATES)
        }
        demand = np.ones(len(view.point_ids))
        neighbors[view] = []
        while weights_by_view and len(neighbors[view]) < count:
            scores = {other: float(weights @ demand) for other, weights in weights_by_view.items()}
            best = max(scores, key=scores.__getitem__)
            demand *= 1 - 0.7 * weights_by_view.pop(best)
            neighbors[view].append(best)
    return neighbors


def _weigh_shared_points(view: View, other: View) -> NDArray[np.float64]:
    """Return, from 0 to 1, how well `other` triangulates each of `view`'s sparse points."""
    first, second = (view.points_xyz - each.center for each in (view, other))
    cosines = (first * second).sum(axis=1) / np.prod(
        np.linalg.norm([first, second], axis=2), axis=0
    )
    angles_deg = np.degrees(np.arccos(np.clip(cosines, -1, 1))) + 1e-6
    weights = np.minimum(angles_deg / MIN_GOOD_ANGLE_DEG, MAX_GOOD_ANGLE_DEG / angles_deg).clip(
        0, 1
    )
    return np.where(np.isin(view.point_ids, other.point_ids), weights**2, 0)
