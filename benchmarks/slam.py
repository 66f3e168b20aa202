"""ORB-SLAM3's trajectory error on scenes with dynamic objects, for each way of masking them."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.common import get_data_path, load_video_frames, print_hardware, print_table
from underwater_detect import Pipeline
from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.images import resize_long_side
from underwater_detect.core.output_directory.transaction import open_output
from underwater_detect.core.sensor_rig import SensorFrame, SensorRig
from underwater_detect.core.transforms import convert_to_position_quaternion
from underwater_detect.core.types import Image
from underwater_detect.evaluation.metrics import MaskAccumulator
from underwater_detect.masking.full_size_mask import upscale_mask
from underwater_detect.masking.inpainting import inpaint_masked_regions
from underwater_detect.simulation.dive import Dive, View
from underwater_detect.simulation.dynamic_objects import DynamicObject, composite_dynamic_objects
from underwater_detect.simulation.scenes import (
    create_drifting_debris,
    create_persistent_occluder,
    school,
)
from underwater_detect.simulation.textures import cutouts, seabed
from underwater_detect.slam.driver import TrackingResult
from underwater_detect.slam.install import has_mask_patch
from underwater_detect.slam.mapping import OUTPUT_FILES, run_slam
from underwater_detect.slam.trajectory import Trajectory, compute_relative_error
from underwater_detect.slam.vocabulary import open_vocabulary

FRAME_COUNT = 180
VARIANTS = ("clean", "unmasked", "black boxes", "ours", "true masks")
PATCH_VARIANTS = ("patch", "patch and inpainting")  # these need the mask patch


class Scene(NamedTuple):
    views: list[View]
    calibration: CameraCalibration


def render_scene(dive: Dive) -> Scene:
    return Scene(list(dive.views(FRAME_COUNT)), dive.camera)


def composite_reef_video(dynamic_objects: list[DynamicObject]) -> Scene:
    size_wh, views = (640, 360), []
    for index, clean in enumerate(load_video_frames("reef", size_wh, 211)):
        image, mask = composite_dynamic_objects(clean, dynamic_objects, index / 30)
        views.append(
            View(image=image, mask=mask, clean=clean, pose=None, stamp_ns=index * 10**9 // 30)
        )
    calibration = CameraCalibration.from_yaml(get_data_path("video/reef_camera.yaml"))
    return Scene(views, calibration.scale_to(size_wh))


def count_corners(bgra_sprite: Image) -> int:
    sprite = resize_long_side(bgra_sprite, 400)
    detector = cv2.FastFeatureDetector.create(20)
    return len(detector.detect(sprite[..., :3].copy(), sprite[..., 3].copy()))


def create_scene_factories() -> dict[str, Callable[[], Scene]]:
    orthomosaic = cv2.imread(str(get_data_path("textures/orthomosaic_preview.jpg")))
    reef = orthomosaic[450:1120, 450:1200]  # excludes the black border
    sand = seabed(1400, 11)
    # Of the largest held-out animals, those with the most corners disturb SLAM the most.
    animals = sorted(cutouts(get_data_path("suim/val"))[:30], key=count_corners, reverse=True)[:5]
    return {
        "school": lambda: render_scene(Dive(reef, school(animals[1:], 0.4), seed=1)),
        "large": lambda: render_scene(
            Dive(sand, create_persistent_occluder(animals[0], 0.7), seed=2)
        ),
        "unknown": lambda: render_scene(Dive(sand, create_drifting_debris(reef), seed=3)),
        "video": lambda: composite_reef_video(school(animals[1:], 0.3)),
        "static": lambda: render_scene(Dive(reef, seed=4)),
    }


def build_variants(views: list[View]) -> tuple[dict[str, list[SensorFrame]], MaskAccumulator]:
    """Return each variant's frames, and the accuracy of the pipeline's masks."""
    pipeline, mask_metrics = Pipeline(), MaskAccumulator()
    frames = {variant: [] for variant in VARIANTS + PATCH_VARIANTS}
    for view in views:
        result = pipeline.process(view.image, view.stamp_ns)
        mask_metrics.update(view.mask, result.mask)
        box_masked_image = view.image.copy()
        for x1, y1, x2, y2 in result.detections[result.detections.moving].xyxy.astype(int):
            box_masked_image[y1:y2, x1:x2] = 0
        true_mask = upscale_mask(view.mask, result.size_wh, 8)
        images = {
            "clean": view.clean,
            "unmasked": view.image,
            "black boxes": box_masked_image,
            "ours": result.static_image,
            "true masks": inpaint_masked_regions(view.image, true_mask, 16),
            "patch": view.image,
            "patch and inpainting": result.static_image,
        }
        for variant, image in images.items():
            mask = result.mask if variant in PATCH_VARIANTS else None
            frames[variant].append(SensorFrame(image, view.stamp_ns, mask=mask))
    return frames, mask_metrics


def track_images(
    scene: Scene, frames: list[SensorFrame], vocabulary_path: Path
) -> tuple[Trajectory, float]:
    """Return the trajectory, and the fraction of tracked points that lie on dynamic objects."""
    calibration, is_dynamic = scene.calibration, []

    def classify_points(tracking: TrackingResult) -> None:
        if not len(tracking.points):
            return
        map_to_camera = np.linalg.inv(tracking.pose)
        rotation_vector, _ = cv2.Rodrigues(map_to_camera[:3, :3])
        pixels, _ = cv2.projectPoints(
            tracking.points,
            rotation_vector,
            map_to_camera[:3, 3],
            calibration.matrix,
            calibration.distortion,
        )
        x, y = pixels[:, 0].round().clip(0, np.array(calibration.size_wh) - 1).astype(int).T
        is_dynamic.extend(scene.views[tracking.frame_index].mask[y, x] > 0)

    with (
        tempfile.TemporaryDirectory() as directory,
        open_output(Path(directory), "slam", OUTPUT_FILES, overwrite=False) as output,
    ):
        result = run_slam(
            frames,
            rig=SensorRig(calibration),
            vocabulary_path=vocabulary_path,
            output=output,
            on_frame=classify_points,
        )
    return result.get_trajectory(), np.count_nonzero(is_dynamic) / max(len(is_dynamic), 1)


def measure_run(
    scene: Scene, frames: list[SensorFrame], vocabulary_path: Path, reference: Trajectory
) -> tuple[float, float, float]:
    """Return the relative error, and the fractions of tracked frames and of dynamic points."""
    trajectory, dynamic_fraction = track_images(scene, frames, vocabulary_path)
    error = compute_relative_error(trajectory, reference)
    return np.inf if error is None else error, len(trajectory) / len(frames), dynamic_fraction


def measure_scene(name: str, scene: Scene, variants: list[str], run_count: int) -> list[str]:
    """Return one table row."""
    frames, mask_metrics = build_variants(scene.views)
    row = [name]
    with open_vocabulary() as vocabulary_path:
        if scene.views[0].pose is None:  # no ground truth: the reference is another clean run
            reference, _ = track_images(scene, frames["clean"], vocabulary_path)
        else:
            poses = (convert_to_position_quaternion(view.pose) for view in scene.views)
            reference = dict(enumerate(poses))
        for variant in variants:
            if name == "static" and variant not in ("clean", "ours"):
                row.append("")
                continue
            runs = [
                measure_run(scene, frames[variant], vocabulary_path, reference)
                for _ in range(run_count)
            ]
            error_percent, tracked_percent, dynamic_percent = 100 * np.median(runs, axis=0)
            if variant == "clean":  # its images contain no dynamic object
                dynamic_percent = 0
            errors = f"{error_percent:.2f} ({100 * max(run[0] for run in runs):.2f})"
            row.append(f"{errors} / {tracked_percent:.0f} / {dynamic_percent:.1f}")
    recall_percent = 100 * mask_metrics.compute_recall()
    false_positive_percent = 100 * mask_metrics.compute_false_positive_rate()
    return [*row, f"{recall_percent:.0f} / {false_positive_percent:.1f}"]


def main() -> None:
    factories = create_scene_factories()
    available_variants = VARIANTS + PATCH_VARIANTS if has_mask_patch() else VARIANTS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=factories, default=list(factories))
    parser.add_argument(
        "--variants", nargs="+", choices=available_variants, default=available_variants
    )
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print_hardware()
    print("Median (worst) RMS error in % of path length")
    print("/ % of frames in one map / % of points on dynamic objects")
    rows = [
        measure_scene(name, factories[name](), options.variants, options.runs)
        for name in options.scenes
    ]
    print_table(["scene", *options.variants, "ours: % of dynamic / static pixels masked"], rows)


if __name__ == "__main__":
    main()
