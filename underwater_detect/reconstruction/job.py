"""A recording to an output directory: the stages in order, each resumed from the workspace."""

import hashlib
import json
import logging
import time
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pycolmap

from underwater_detect import __version__
from underwater_detect.core.errors import InputError, MissingExtraError, StoppedError
from underwater_detect.core.file_io import hash_file
from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.core.output_directory.transaction import STATE_DIRECTORY, open_output
from underwater_detect.core.sensor_rig import SensorRig
from underwater_detect.core.settings import Settings
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.processing.input_digest import compute_input_digest
from underwater_detect.processing.report import REPORT_FILE
from underwater_detect.reconstruction import outputs
from underwater_detect.reconstruction.database import build_database
from underwater_detect.reconstruction.degeneracy import is_pure_translation
from underwater_detect.reconstruction.depth import compute_depth_maps
from underwater_detect.reconstruction.keyframes import KeyframeExtractor, KeyframeSet
from underwater_detect.reconstruction.options import QUALITIES
from underwater_detect.reconstruction.progress import ProgressFactory
from underwater_detect.reconstruction.report import build_report_context, write_report
from underwater_detect.reconstruction.scale import estimate_metric_scale
from underwater_detect.reconstruction.sensors import Sensors
from underwater_detect.reconstruction.slam_tracking import SlamTracker
from underwater_detect.reconstruction.sparse import MIN_IMAGE_COUNT, SparseResult, estimate_poses
from underwater_detect.reconstruction.summary import (
    SUMMARY_FILE,
    ModelSummary,
    OrthomosaicGeometry,
    Summary,
)
from underwater_detect.reconstruction.surface import Surface, build_surface
from underwater_detect.reconstruction.views import (
    align_to_seabed,
    compute_median_depth,
    create_views,
)
from underwater_detect.reconstruction.workspace import Workspace
from underwater_detect.slam.install import check_installed

log = logging.getLogger(__name__)

COMMAND = "reconstruct"
SUBMODELS_DIRECTORY = "submodels"
ENTRIES = SUMMARY_FILE, REPORT_FILE, *outputs.MODEL_ENTRIES, SUBMODELS_DIRECTORY
KEYFRAMES_FILE, POSES_FILE = "keyframes.json", "poses.json"


@dataclass(frozen=True, kw_only=True)
class ReconstructionJob:
    source: Path
    output_directory: Path
    settings: Settings = field(default_factory=Settings)
    calibration_path: Path | None = None
    topic: str | None = None
    right_topic: str | None = None
    depth_topic: str | None = None
    imu_topic: str | None = None
    fps: float = 30
    use_masks: bool = True
    quality: str = "fast"
    overwrite: bool = False

    def compute_digest(self) -> str:
        """Identify everything that the intermediate files depend on."""
        ignored_names = "source", "output_directory", "calibration_path", "overwrite"
        values = [
            __version__,
            compute_input_digest(self.source, self.settings),
            sorted(path.name for path in self.source.iterdir() if path.is_file())
            if self.source.is_dir()
            else None,
            self.calibration_path and hash_file(self.calibration_path),
            *(value for name, value in vars(self).items() if name not in ignored_names),
        ]
        return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def run_reconstruction(job: ReconstructionJob, show_progress: ProgressFactory) -> Summary:
    """Write the files in `ENTRIES`, or raise `InputError` with the cause of the failure."""
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    reconstructor = _Reconstructor(job, show_progress)
    workspace_parent = job.output_directory / STATE_DIRECTORY / COMMAND / "workspace"
    # The summary is written last, so without it any files are those of an interrupted run.
    is_interrupted = (
        workspace_parent.exists() and not (job.output_directory / SUMMARY_FILE).exists()
    )
    with open_output(
        job.output_directory,
        COMMAND,
        ENTRIES,
        overwrite=job.overwrite or is_interrupted,
        inputs=[job.source],
    ) as output:
        workspace = Workspace(workspace_parent, job.compute_digest())
        if workspace.is_resumed:
            log.info("Resuming the interrupted run.")
        try:
            summary = reconstructor.write_result(workspace, output)
        except KeyboardInterrupt as error:
            raise StoppedError(
                "The run was interrupted. Repeat the command to resume it."
            ) from error
        except InputError:
            workspace.delete()
            raise
        workspace.delete()
    return summary


class _Reconstructor:
    def __init__(self, job: ReconstructionJob, show_progress: ProgressFactory) -> None:
        self._job, self._show_progress = job, show_progress
        self._start_time = time.perf_counter()
        self._quality = QUALITIES[job.quality]
        self._sensors = Sensors(
            job.source,
            job.calibration_path,
            topic=job.topic,
            right_topic=job.right_topic,
            depth_topic=job.depth_topic,
            imu_topic=job.imu_topic,
            fps=job.fps,
        )

    def write_result(self, workspace: Workspace, output: OutputWriter) -> Summary:
        keyframe_set = self._load_keyframes(workspace)
        sparse = self._load_poses(keyframe_set, workspace)
        model_summaries: list[ModelSummary] = []
        report_context = None
        for model_index, model in enumerate(sparse.models):
            views = create_views(model, model_index, keyframe_set.keyframes, workspace)
            rig = None if sparse.calibration_problem else self._sensors.rig
            scale = estimate_metric_scale(views, keyframe_set, rig) if rig else None
            align_to_seabed(
                model, views, scale.factor if scale else 1 / compute_median_depth(views)
            )
            views = create_views(model, model_index, keyframe_set.keyframes, workspace)
            compute_depth_maps(
                views, self._quality.neighbor_count, bool(scale), self._show_progress
            )
            surface = build_surface(views, self._quality, self._show_progress)
            if report_context is None:
                if surface is None:
                    raise InputError(
                        f"The camera has too little motion for a dense model: {len(views)} "
                        "keyframes have poses, but too few pixels have texture and parallax. "
                        "Move the camera sideways by at least a tenth of its distance to the scene."
                    )
                report_context = build_report_context(surface, views)
            prefix = f"{SUBMODELS_DIRECTORY}/{model_index}/" if model_index else ""
            model_summary = ModelSummary(
                directory=prefix.rstrip("/") or ".",
                frames=[view.keyframe.name for view in views],
                reprojection_error_px=round(model.compute_mean_reprojection_error(), 3),
                scale="metric" if scale else "arbitrary",
                scale_source=scale.source if scale else None,
            )
            if surface:
                _summarize_surface(model_summary, surface)
                outputs.write_surface(output, prefix, surface, model_summary.density_per_m2)
            del surface
            outputs.write_trajectory(output, prefix, views)
            outputs.write_colmap(output, prefix, model, views)
            model_summaries.append(model_summary)
        summary = self._build_summary(keyframe_set, sparse, model_summaries)
        write_report(output, summary, report_context or {})
        output.write_json(SUMMARY_FILE, summary.model_dump())
        return summary

    def _load_keyframes(self, workspace: Workspace) -> KeyframeSet:
        if workspace.has_file(KEYFRAMES_FILE):
            return KeyframeSet.model_validate_json(workspace.get_path(KEYFRAMES_FILE).read_bytes())
        pipeline, use_masks = Pipeline(self._job.settings), self._job.use_masks
        if use_masks:
            pipeline.card.require_moving_class()
        extractor = KeyframeExtractor(
            self._sensors, workspace, long_side=self._quality.long_side, use_masks=use_masks
        )
        slam = self._start_slam(workspace)
        with closing(slam) if slam else nullcontext():
            keyframe_set = extractor.extract_keyframes(pipeline, slam, self._show_progress)
        workspace.write_bytes(KEYFRAMES_FILE, keyframe_set.model_dump_json().encode())
        return keyframe_set

    def _start_slam(self, workspace: Workspace) -> SlamTracker | None:
        rig = self._sensors.rig
        if rig is None or self._job.settings.stills:
            return None
        try:
            check_installed()
        except MissingExtraError:
            if rig.mode == "monocular-inertial":  # nothing else can use the IMU
                raise
            log.info("ORB-SLAM3 is not installed, so COLMAP will estimate the poses.")
            return None
        return SlamTracker(rig, workspace.get_path("orbslam3.log"), self._job.use_masks)

    def _load_poses(self, keyframe_set: KeyframeSet, workspace: Workspace) -> SparseResult:
        _check_keyframe_count(keyframe_set)
        rig = self._sensors.rig
        if not workspace.has_file(POSES_FILE):
            database_path = build_database(
                keyframe_set,
                rig.camera if rig else None,
                self._quality.feature_count,
                workspace,
                self._show_progress,
            )
            sparse = estimate_poses(
                database_path, keyframe_set, rig is not None, self._show_progress
            )
            names = [f"sparse{index}" for index in range(len(sparse.models))]
            for name, model in zip(names, sparse.models, strict=True):
                workspace.get_path(name).mkdir(exist_ok=True)
                model.write(workspace.get_path(name))
            workspace.write_bytes(POSES_FILE, json.dumps(sparse._replace(models=names)).encode())
        sparse = SparseResult(*json.loads(workspace.get_path(POSES_FILE).read_bytes()))
        paths = map(workspace.get_path, sparse.models)
        return sparse._replace(models=[pycolmap.Reconstruction(path) for path in paths])

    def _build_summary(
        self, keyframe_set: KeyframeSet, sparse: SparseResult, models: list[ModelSummary]
    ) -> Summary:
        registered_names = {name for model in models for name in model.frames}
        names = [keyframe.name for keyframe in keyframe_set.keyframes]
        warnings = list(keyframe_set.warnings)
        if sparse.calibration_problem:
            warnings.append(f"{sparse.calibration_problem} This model is self-calibrated.")
        rig = self._sensors.rig
        is_calibration_used = rig and not sparse.calibration_problem
        if not is_calibration_used and is_pure_translation(sparse.models[0]):
            warnings.append(
                "The camera rotates too little for an accurate self-calibration, so the model may "
                "be stretched along the optical axis. Pass a calibration with --camera."
            )
        if rig and rig.mode != "monocular" and models[0].scale != "metric":
            warnings.append(_describe_missing_scale(rig, sparse))
        return Summary(
            complete=True,
            input=str(self._job.source.resolve()),
            frames=keyframe_set.frame_count,
            keyframes=len(names),
            registered_frames=len(models[0].frames),
            reprojection_error_px=models[0].reprojection_error_px,
            scale=models[0].scale,
            points=models[0].points,
            faces=models[0].faces,
            poses=sparse.method,
            calibration="given" if is_calibration_used else "estimated",
            quality=self._job.quality,
            masks=self._job.use_masks,
            unregistered_frames=[name for name in names if name not in registered_names],
            skipped_frames=keyframe_set.skipped_frames,
            warnings=warnings,
            models=models,
            seconds=round(time.perf_counter() - self._start_time, 1),
        )


def _check_keyframe_count(keyframe_set: KeyframeSet) -> None:
    keyframe_count, frame_count = len(keyframe_set.keyframes), keyframe_set.frame_count
    if frame_count < MIN_IMAGE_COUNT:
        raise InputError(
            f"The recording has {frame_count} readable frames. A model needs at least "
            f"{MIN_IMAGE_COUNT} overlapping images. {' '.join(keyframe_set.skipped_frames[:3])}"
        )
    if keyframe_count == 0:
        raise InputError(
            f"The images have too little texture: none of {frame_count} frames has enough unmasked "
            "corners to track. Record closer to the seabed or with more light; if the masks are "
            "wrong, add --no-masks."
        )
    if keyframe_count < MIN_IMAGE_COUNT:
        raise InputError(
            f"The camera has too little motion: {frame_count} frames give {keyframe_count} "
            f"distinct views, and a model needs {MIN_IMAGE_COUNT}. Move the camera through "
            "the scene."
        )


def _describe_missing_scale(rig: SensorRig, sparse: SparseResult) -> str:
    if sparse.calibration_problem:
        return "The scale is arbitrary, because the calibration does not fit."
    if rig.mode == "monocular-inertial":
        return (
            "The scale is arbitrary: the IMU does not determine it. That needs 20 s of tracking "
            "with changes of velocity, a correct IMU pose, and timestamps on the camera's clock."
        )
    return (
        "The scale is arbitrary: the measured depth is missing, or disagrees with the model. "
        "Check the rig's calibration, and that its images are synchronized."
    )


def _summarize_surface(summary: ModelSummary, surface: Surface) -> None:
    height_map = surface.height_map
    summary.points, summary.faces = len(surface.mesh.vertices), len(surface.mesh.faces)
    summary.voxel_size, summary.area = surface.mesh.voxel_size, height_map.area
    summary.orthomosaic = OrthomosaicGeometry(
        top_left_xy=height_map.origin_xy.tolist(), pixel_size=height_map.pixel_size
    )
    summary.objects = dict(Counter(each.class_name for each in surface.objects).most_common())
    if summary.scale == "metric":
        summary.density_per_m2 = {
            name: count / height_map.area for name, count in summary.objects.items()
        }
