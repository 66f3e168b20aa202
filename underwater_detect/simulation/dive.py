"""A camera moving over a textured height map, with wavelength-dependent attenuation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.sensor_rig import ImuCalibration, ImuSamples, SensorFrame, SensorRig
from underwater_detect.core.transforms import build_transform
from underwater_detect.core.types import Image, Size
from underwater_detect.simulation.dynamic_objects import (
    OBJECT_DEPTH_M,
    DynamicObject,
    composite_dynamic_objects,
)
from underwater_detect.simulation.imu import IMU_POSE, simulate_imu
from underwater_detect.simulation.textures import generate_smooth_noise
from underwater_detect.tracking.optical_flow import sample_bilinear

FPS = 30
METERS_PER_TEXEL, METERS_PER_HEIGHT_CELL = 0.004, 0.02
HEIGHT_MAP_SIDE = 600  # cells
ALTITUDE_M = 1.7  # above the mean seabed
TILT_RAD = np.radians(28)  # forward from the nadir
ATTENUATION_BGR = (0.07, 0.08, 0.2)  # per meter
BACKSCATTER_BGR = (135, 115, 25)
RAY_STRIDE = 4  # pixels between cast rays; the height map is smooth enough to interpolate
RAY_ITERATION_COUNT, RAY_DAMPING = 14, 0.6
NOISE_STD = 1.5  # gray levels
NOISE_OFFSET_COUNT = 64  # each frame reads one noise image at a random row offset
SURGE_PERIODS_S = (3.1, 4.3, 2.3)  # along the world's x, y and z
SURGE_RATIOS = (1.0, 1.0, 0.4)
LOOP_CENTER_M = 4.0  # x and y


class View(NamedTuple):
    """One rendered frame and its ground truth."""

    image: Image  # H×W×3 BGR
    mask: Image  # H×W, 255 on dynamic objects
    clean: Image  # `image` without the dynamic objects
    pose: NDArray[np.float64]  # 4×4, camera optical frame to world, in meters
    stamp_ns: int
    # H×W, in meters along the optical axis, without the dynamic objects.
    seabed_depth: NDArray[np.float32] = np.empty((0, 0), np.float32)
    imu_samples: ImuSamples = np.empty((0, 7))  # after the previous frame, and up to this one
    right_image: Image | None = None  # None unless `Dive.baseline_m` is set
    right_mask: Image | None = None

    @property
    def depth(self) -> NDArray[np.float32]:
        """`seabed_depth` with the dynamic objects, as a depth camera measures it."""
        return np.where(self.mask > 0, np.float32(OBJECT_DEPTH_M), self.seabed_depth)

    def build_sensor_frame(self) -> SensorFrame:
        """Return what the sensors measure, without the true masks."""
        return SensorFrame(
            image=self.image,
            stamp_ns=self.stamp_ns,
            right_image=self.right_image,
            depth=self.depth,
            imu_samples=self.imu_samples,
        )


@dataclass(frozen=True, eq=False)
class Dive:
    texture: Image  # BGR; tiled over the seabed by reflection
    dynamic_objects: Sequence[DynamicObject] = ()
    size_wh: Size = (640, 480)
    speed: float = 0.5  # meters per second; at 0 the camera only rotates
    relief: float = 0.13  # the approximate standard deviation of the seabed's height, in meters
    seed: int = 0
    baseline_m: float = 0.0  # if positive, a parallel right camera is rendered too
    surge_m: float = 0.0  # the amplitude of the camera's oscillation in waves
    loop_radius_m: float = 0.0  # if positive, the path is a circle
    fps: int = FPS

    @cached_property
    def camera(self) -> CameraCalibration:
        width, height = self.size_wh
        matrix = [
            [0.75 * width, 0, (width - 1) / 2],
            [0, 0.75 * width, (height - 1) / 2],
            [0, 0, 1],
        ]
        return CameraCalibration(self.size_wh, np.array(matrix), np.zeros(5))

    @cached_property
    def right_camera(self) -> CameraCalibration:
        stereo_pose = build_transform(translation=(self.baseline_m, 0, 0))
        return replace(self.camera, stereo_pose=stereo_pose)

    def build_rig(self, *, depth: bool = False, imu: bool = False) -> SensorRig:
        """Return the true calibration. It is stereo if `baseline_m` is set and `depth` is not."""
        return SensorRig(
            camera=self.camera,
            right_camera=self.right_camera if self.baseline_m and not depth else None,
            right_pose=self.right_camera.stereo_pose,
            has_depth=depth,
            imu=ImuCalibration(IMU_POSE) if imu else None,
        )

    def compute_pose(self, time_s: float) -> NDArray[np.float64]:
        """Return the 4×4 transform from the camera's optical frame to the world, in meters."""
        heading, roll = 0.15 * np.sin(0.6 * time_s), 0.04 * np.sin(1.1 * time_s)
        distance_m = self.speed * time_s
        x, y = 2.5 + 0.5 * np.sin(1.3 * distance_m), 0.5 + 0.9 * distance_m
        if self.loop_radius_m:
            angle = distance_m / self.loop_radius_m
            x, y = LOOP_CENTER_M + self.loop_radius_m * np.array([np.cos(angle), np.sin(angle)])
            heading += angle
        rotation_vectors = np.array([(0, 0, heading), (np.pi + TILT_RAD, 0, 0), (0, 0, roll)])
        rotations = [cv2.Rodrigues(vector)[0] for vector in rotation_vectors]
        surge = np.sin(2 * np.pi * time_s / np.array(SURGE_PERIODS_S)) * SURGE_RATIOS
        position = np.array([x, y, ALTITUDE_M + 0.1 * np.sin(2 * distance_m)])
        return build_transform(np.linalg.multi_dot(rotations), position + self.surge_m * surge)

    def views(self, frame_count: int) -> Iterator[View]:
        """Render `frame_count` consecutive frames at `fps`."""
        width, height = self.size_wh
        rng = np.random.default_rng(self.seed)
        coarse_noise = generate_smooth_noise(HEIGHT_MAP_SIDE, 14, rng)
        fine_noise = generate_smooth_noise(HEIGHT_MAP_SIDE, 40, rng)
        height_map = self.relief * (coarse_noise + 0.2 * fine_noise)
        noise_shape = height + NOISE_OFFSET_COUNT, width, 3
        noise_image = rng.normal(0, NOISE_STD, noise_shape).round().astype(np.int8)
        imu_samples = simulate_imu(self.compute_pose, frame_count / self.fps, self.seed)
        imu_stamps_ns = (imu_samples[:, 0] * 1e9).round()
        imu_start_index = 0
        for index in range(frame_count):
            time_s, stamp_ns = index / self.fps, index * 10**9 // self.fps
            pose = self.compute_pose(time_s)
            sensor_noise = noise_image[rng.integers(NOISE_OFFSET_COUNT) :][:height]
            seabed_image, seabed_depth = self._render_seabed(pose, height_map)
            clean = cv2.add(seabed_image, sensor_noise, dtype=cv2.CV_8U)
            image, mask = composite_dynamic_objects(clean, self.dynamic_objects, time_s)
            right_image = right_mask = None
            if self.baseline_m:
                right_image, right_mask = self._render_right_view(
                    time_s, height_map, sensor_noise[::-1]
                )
            imu_end_index = int(np.searchsorted(imu_stamps_ns, stamp_ns, side="right"))
            frame_samples = imu_samples[imu_start_index:imu_end_index].copy()
            frame_samples[:, 0] -= stamp_ns / 1e9
            imu_start_index = imu_end_index
            yield View(
                image=image,
                mask=mask,
                clean=clean,
                pose=pose,
                stamp_ns=stamp_ns,
                seabed_depth=seabed_depth,
                imu_samples=frame_samples,
                right_image=right_image,
                right_mask=right_mask,
            )

    def _render_right_view(
        self, time_s: float, height_map: NDArray[Any], sensor_noise: NDArray[np.int8]
    ) -> tuple[Image, Image]:
        """Return the right camera's image and mask."""
        pose = self.compute_pose(time_s) @ self.right_camera.stereo_pose
        clean = cv2.add(self._render_seabed(pose, height_map)[0], sensor_noise, dtype=cv2.CV_8U)
        disparity = self.camera.matrix[0, 0] * self.baseline_m / OBJECT_DEPTH_M
        return composite_dynamic_objects(clean, self.dynamic_objects, time_s, disparity)

    def _render_seabed(
        self, pose: NDArray[np.float64], height_map: NDArray[Any]
    ) -> tuple[Image, NDArray[np.float32]]:
        """Cast rays from `pose` onto the float32 `height_map`. Return the image and its depth."""
        width, height = self.size_wh
        # The grid has one extra cell on each side, so that upsampling never extrapolates.
        rows, columns = np.mgrid[-1 : height // RAY_STRIDE + 2, -1 : width // RAY_STRIDE + 2]
        pixels = np.dstack(
            [
                (columns + 0.5) * RAY_STRIDE - 0.5,
                (rows + 0.5) * RAY_STRIDE - 0.5,
                np.ones_like(rows),
            ]
        )
        rays = (pixels @ (pose[:3, :3] @ np.linalg.inv(self.camera.matrix)).T).astype(np.float32)
        origin = pose[:3, 3].astype(np.float32)
        depths = -origin[2] / rays[..., 2]
        for _ in range(RAY_ITERATION_COUNT):  # damped fixed-point iteration to the intersection
            ground_xy = origin[:2] + depths[..., None] * rays[..., :2]
            ground_z = sample_bilinear(
                height_map, ground_xy / METERS_PER_HEIGHT_CELL, cv2.BORDER_REFLECT
            )
            depths += RAY_DAMPING * ((ground_z - origin[2]) / rays[..., 2] - depths)

        def upsample_layer(layer: NDArray[np.float32]) -> NDArray[np.float32]:
            upsampled: NDArray[Any] = cv2.resize(layer, None, fx=RAY_STRIDE, fy=RAY_STRIDE)
            return upsampled[RAY_STRIDE : RAY_STRIDE + height, RAY_STRIDE : RAY_STRIDE + width]

        distances = depths * np.linalg.norm(rays, axis=2)
        transmission = np.exp(-distances[..., None] * np.array(ATTENUATION_BGR, np.float32))
        texture_xy = upsample_layer(ground_xy / METERS_PER_TEXEL)
        albedo = sample_bilinear(self.texture, texture_xy, cv2.BORDER_REFLECT)
        radiance: NDArray[np.float32] = albedo * upsample_layer(transmission)
        radiance += upsample_layer((1 - transmission) * np.array(BACKSCATTER_BGR, np.float32))
        return cv2.convertScaleAbs(radiance), upsample_layer(depths)
