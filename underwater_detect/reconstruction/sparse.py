"""Camera poses and sparse points, by pycolmap's incremental mapper and bundle adjustment."""

import copy
import itertools
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pycolmap

from underwater_detect.core.errors import InputError
from underwater_detect.reconstruction.cameras import create_camera
from underwater_detect.reconstruction.degeneracy import is_pure_rotation
from underwater_detect.reconstruction.keyframes import KeyframeSet
from underwater_detect.reconstruction.progress import ProgressFactory

MIN_IMAGE_COUNT, MIN_POINT_COUNT = 3, 60  # of a model
MIN_OBSERVATION_COUNT = 15  # of a registered image
MAX_OBSERVATION_ERROR_PX, MAX_MEAN_ERROR_PX = 2.0, 1.0
MIN_TRIANGULATION_ANGLE_DEG = 1.5
LOSS_SCALE_PX = 0.3  # the errors of SIFT's coarse octaves would bias the focal length
MIN_REGISTERED_FRACTION = 0.9  # below it, the next method is tried too
# A calibration is wrong if self-calibration lowers the reprojection error clearly, or lowers it
# slightly and moves a ray by this fraction of its distance from the optical axis.
CLEAR_ERROR_RATIO, SLIGHT_ERROR_RATIO, MAX_RAY_DIFFERENCE = 0.7, 0.97, 0.1
MIN_COUNT_GAIN = 1.3  # it is also wrong if self-calibration registers this many times the images
CALIBRATION_REMEDY = "Calibrate under water, in the housing and the recording mode."


class SparseResult(NamedTuple):
    models: list[Any]  # `pycolmap.Reconstruction`, by descending image count
    method: str  # "orbslam3" or "colmap"
    calibration_problem: str | None = None  # why the given calibration was not used


def estimate_poses(
    database_path: Path,
    keyframe_set: KeyframeSet,
    is_calibrated: bool,
    show_progress: ProgressFactory,
) -> SparseResult:
    """Refine ORB-SLAM3's poses if they cover the keyframes, or else map from the matches.

    A calibration that does not fit the images is replaced by self-calibration.
    """
    mapper = _Mapper(database_path, keyframe_set, show_progress)
    required_count = MIN_REGISTERED_FRACTION * len(keyframe_set.keyframes)
    result = SparseResult([], "colmap")
    if len(keyframe_set.slam_poses) >= max(required_count / 2, MIN_IMAGE_COUNT):
        result = SparseResult(mapper.refine_slam_poses(), "orbslam3")
    if _count_images(result.models) < required_count:
        models = mapper.map_images(refine_intrinsics=not is_calibrated)
        if _count_images(models) >= _count_images(result.models):
            result = SparseResult(models, "colmap")
    if is_calibrated:
        result = _check_calibration(mapper, result, required_count)
    if not result.models:
        raise InputError(_diagnose_failure(database_path, len(keyframe_set.keyframes)))
    return result


class _Mapper:
    def __init__(
        self, database_path: Path, keyframe_set: KeyframeSet, show_progress: ProgressFactory
    ) -> None:
        self.database_path = database_path
        self._keyframe_set, self._show_progress = keyframe_set, show_progress

    def map_images(
        self, *, refine_intrinsics: bool, initial_model: Any = None, database: Path | None = None
    ) -> list[Any]:
        total, counter = len(self._keyframe_set.keyframes), itertools.count(3)
        with (
            self._create_temporary_directory() as directory,
            self._show_progress("Poses") as update_progress,
        ):
            if initial_model is not None:
                initial_model.write(directory)
            models = pycolmap.incremental_mapping(
                database or self.database_path,
                directory,
                directory,
                self._create_options(refine_intrinsics),
                input_path="" if initial_model is None else directory,
                next_image_callback=lambda: update_progress(min(next(counter), total), total),
            ).values()
            for model in models:
                _adjust_bundle(model, refine_intrinsics)
            update_progress(total, total)
        valid_models = filter(_is_valid_model, models)
        return sorted(valid_models, key=lambda model: -model.num_reg_images())

    def refine_slam_poses(self) -> list[Any]:
        """Triangulate the matches from ORB-SLAM3's poses, and register the other keyframes."""
        model = pycolmap.Reconstruction()
        with closing(pycolmap.Database.open(self.database_path)) as database:
            for camera in database.read_all_cameras():
                model.add_camera_with_trivial_rig(camera)
            for image_id, keyframe in enumerate(self._keyframe_set.keyframes, 1):
                if (pose := self._keyframe_set.slam_poses.get(keyframe.index)) is None:
                    continue
                image = pycolmap.Image(
                    name=keyframe.image_file,
                    keypoints=database.read_keypoints(image_id).astype(np.float64),
                    camera_id=database.read_image(image_id).camera_id,
                    image_id=image_id,
                )
                rotation = pycolmap.Rotation3d(np.array(pose[3:]) / np.linalg.norm(pose[3:]))
                camera_to_world = pycolmap.Rigid3d(rotation, np.array(pose[:3]))
                model.add_image_with_trivial_frame(image, camera_to_world.inverse())
        options = self._create_options(refine_intrinsics=False)
        with self._create_temporary_directory() as directory:
            model = pycolmap.triangulate_points(
                model, self.database_path, directory, directory, options=options
            )
        if model.num_points3D() < MIN_POINT_COUNT:
            return []
        _adjust_bundle(model, refine_intrinsics=False)
        if not _is_valid_model(model):
            return []
        return self.map_images(refine_intrinsics=False, initial_model=model)

    def _create_temporary_directory(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=self.database_path.parent)

    def _create_options(self, refine_intrinsics: bool) -> Any:
        """COLMAP's defaults, with fewer adjustments, and thresholds for low overlap."""
        options = pycolmap.IncrementalPipelineOptions(
            min_model_size=MIN_IMAGE_COUNT,
            extract_colors=False,
            random_seed=0,
            init_num_trials=30,
            ba_refine_focal_length=refine_intrinsics,
            ba_refine_extra_params=refine_intrinsics,
            ba_global_frames_ratio=1.4,
            ba_global_points_ratio=1.4,
            ba_global_max_refinements=1,
            ba_global_max_num_iterations=20,
            ba_global_function_tolerance=1e-4,
            ba_local_max_refinements=1,
            ba_local_max_num_iterations=8,
            ba_local_function_tolerance=1e-3,
            max_extra_param=2.0 if refine_intrinsics else 1e6,
        )
        options.mapper.init_min_tri_angle = 6
        options.mapper.init_max_forward_motion = 1  # a diver swims along the optical axis
        options.mapper.abs_pose_min_num_inliers = MIN_OBSERVATION_COUNT
        options.triangulation.ignore_two_view_tracks = self._keyframe_set.is_video
        return options


def _adjust_bundle(model: Any, refine_intrinsics: bool) -> None:
    """Adjust with a robust loss, and remove the outliers and the images left without support."""
    options = pycolmap.BundleAdjustmentOptions(
        refine_focal_length=refine_intrinsics,
        refine_extra_params=refine_intrinsics,
        print_summary=False,
    )
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = LOSS_SCALE_PX
    options.ceres.solver_options.max_num_iterations = 40
    options.ceres.solver_options.function_tolerance = 1e-5
    # `pycolmap.bundle_adjustment` would reset the log level.
    config = pycolmap.BundleAdjustmentConfig()
    for image_id in model.reg_image_ids():
        config.add_image(image_id)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    observations = pycolmap.ObservationManager(model)
    observations.filter_observations_with_negative_depth()
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    observations.filter_all_points3D(MAX_OBSERVATION_ERROR_PX, MIN_TRIANGULATION_ANGLE_DEG)
    for image in [model.image(image_id) for image_id in model.reg_image_ids()]:
        if image.num_points3D < MIN_OBSERVATION_COUNT:
            observations.deregister_frame(image.frame_id)
    model.update_point_3d_errors()


def _is_valid_model(model: Any) -> bool:
    return bool(
        model.num_reg_images() >= MIN_IMAGE_COUNT
        and model.num_points3D() >= MIN_POINT_COUNT
        and model.compute_mean_reprojection_error() <= MAX_MEAN_ERROR_PX
        and not is_pure_rotation(model)
    )


def _count_images(models: list[Any]) -> int:
    return len({image_id for model in models for image_id in model.reg_image_ids()})


def _get_first_camera(model: Any) -> Any:
    return model.image(model.reg_image_ids()[0]).camera


def _is_calibration_wrong(model: Any, refined: Any, slight_ratio: float) -> bool:
    """A wrong lens model mostly bends the scene, and raises the error only a little."""
    ratio = refined.compute_mean_reprojection_error() / model.compute_mean_reprojection_error()
    radii, refined_radii = (
        np.linalg.norm(
            camera.cam_from_img(np.outer([0.6, 0.75, 0.9], (camera.width, camera.height))), axis=1
        )
        for camera in map(_get_first_camera, (model, refined))
    )
    is_similar = np.allclose(refined_radii, radii, rtol=MAX_RAY_DIFFERENCE)
    return bool(ratio < (CLEAR_ERROR_RATIO if is_similar else slight_ratio))


def _check_calibration(
    mapper: _Mapper, result: SparseResult, required_count: float
) -> SparseResult:
    """Return `result`, or a self-calibrated one if the given calibration is wrong."""
    image_count = _count_images(result.models)
    is_wrong = False
    if result.models:
        refined = copy.deepcopy(result.models[0])
        _adjust_bundle(refined, refine_intrinsics=True)
        is_wrong = _is_calibration_wrong(result.models[0], refined, SLIGHT_ERROR_RATIO)
    if is_wrong and result.method == "orbslam3":  # its poses may be the fault instead
        colmap_result = SparseResult(mapper.map_images(refine_intrinsics=False), "colmap")
        return _check_calibration(mapper, colmap_result, required_count)
    if image_count >= required_count and not is_wrong:
        return result
    uncalibrated_path = mapper.database_path.with_name("uncalibrated.db")
    shutil.copyfile(mapper.database_path, uncalibrated_path)
    with closing(pycolmap.Database.open(uncalibrated_path)) as database:
        given_cameras = {camera.camera_id: camera for camera in database.read_all_cameras()}
        for camera_id, given in given_cameras.items():
            camera = create_camera((given.width, given.height), None)
            camera.camera_id = camera_id
            database.update_camera(camera)
    models = mapper.map_images(refine_intrinsics=True, database=uncalibrated_path)
    if is_wrong and models:  # the new model has other points, so only its lens is compared
        is_wrong = _is_calibration_wrong(result.models[0], models[0], slight_ratio=np.inf)
    min_count = MIN_REGISTERED_FRACTION * image_count if is_wrong else MIN_COUNT_GAIN * image_count
    if _count_images(models) <= min_count:
        if is_wrong:
            raise InputError(f"The calibration does not fit the images. {CALIBRATION_REMEDY}")
        return result
    camera = _get_first_camera(models[0])
    given = given_cameras[camera.camera_id]
    problem = (
        f"The calibration does not fit the images. At {camera.width}×{camera.height} it has "
        f"f={given.mean_focal_length():.0f} px and k1={given.params[4]:.2f}; the images give "
        f"f={camera.focal_length:.0f} px and k1={camera.params[3]:.2f}. {CALIBRATION_REMEDY}"
    )
    return SparseResult(models, "colmap", problem)


def _diagnose_failure(database_path: Path, keyframe_count: int) -> str:
    with closing(pycolmap.Database.open(database_path)) as database:
        pair_ids, inlier_counts = database.read_two_view_geometry_num_inliers()
    matched_ids = {
        image_id
        for pair_id, inlier_count in zip(pair_ids, inlier_counts, strict=True)
        if inlier_count >= MIN_POINT_COUNT
        for image_id in pycolmap.pair_id_to_image_pair(pair_id)
    }
    if len(matched_ids) < max(MIN_IMAGE_COUNT, keyframe_count / 2):
        return (
            f"The images have too little overlap or texture: {len(matched_ids)} of "
            f"{keyframe_count} keyframes share {MIN_POINT_COUNT} features with another. Each part "
            "of the scene must be sharp in at least three images, from different positions."
        )
    return (
        f"The camera has too little motion: {len(matched_ids)} keyframes match, but have no "
        "parallax. Move the camera through the scene; rotation alone gives no depth."
    )
