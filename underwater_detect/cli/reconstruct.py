"""`underwater-detect reconstruct`"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from underwater_detect.cli import options
from underwater_detect.cli.console import print_message, show_progress, stderr_console

MAX_LISTED_FRAMES = 20


def reconstruct(
    source: Annotated[
        Path, Argument(metavar="INPUT", help="A bag, a video, or a directory of images.")
    ],
    output: options.Output,
    calibration_path: Annotated[
        Path | None,
        Option(
            "--camera",
            help="A calibration file. Default: the bag's CameraInfo, or else self-calibration.",
        ),
    ] = None,
    topic: options.Topic = None,
    right_topic: options.RightTopic = None,
    depth_topic: options.DepthTopic = None,
    imu_topic: options.ImuTopic = None,
    stills: Annotated[
        bool, Option("--stills", help="The frames are separate photographs: use every one.")
    ] = False,
    no_masks: Annotated[
        bool, Option("--no-masks", help="Do not mask fish, divers and other dynamic objects.")
    ] = False,
    quality: Annotated[
        Literal["fast", "high"], Option(help="Images of up to 960 or 1920 pixels.")
    ] = "fast",
    fps: options.Fps = 30,
    model: options.Model = None,
    device: options.Device = None,
    params: options.Params = None,
    assignments: options.Assignments = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Build a colored point cloud, a mesh and an orthomosaic, without the dynamic objects."""
    from underwater_detect.reconstruction.options import check_dependencies

    check_dependencies()
    from underwater_detect.reconstruction.job import ReconstructionJob, run_reconstruction

    job = ReconstructionJob(
        source=source,
        output_directory=output,
        settings=options.resolve_settings(
            params, assignments, model=model, device=device, stills=stills or None
        ),
        calibration_path=calibration_path,
        topic=topic,
        right_topic=right_topic,
        depth_topic=depth_topic,
        imu_topic=imu_topic,
        fps=fps,
        use_masks=not no_masks,
        quality=quality,
        overwrite=overwrite,
    )
    summary = run_reconstruction(job, _show_stage_progress)
    for warning in summary.warnings:
        print_message(f"Warning: {warning}")
    for message in summary.skipped_frames[:MAX_LISTED_FRAMES]:
        print_message(message)
    if names := summary.unregistered_frames:
        listed_names = ", ".join(names[:MAX_LISTED_FRAMES])
        suffix = "; summary.json lists the rest" if len(names) > MAX_LISTED_FRAMES else ""
        print_message(f"{len(names)} keyframes have too few matches: {listed_names}{suffix}.")
    for other in summary.models[1:]:
        print_message(f"{len(other.frames)} keyframes form a sub-model: {output / other.directory}")
    print_message(
        f"Registered {summary.registered_frames} of {summary.keyframes} keyframes from "
        f"{summary.frames} frames, at {summary.reprojection_error_px:.2f} px. The model has "
        f"{summary.points:,} points and {summary.scale} scale. Open {output / 'report.html'}."
    )


def _show_stage_progress(title: str) -> AbstractContextManager[Callable[[int, int | None], None]]:
    if not stderr_console.is_terminal:  # a log has no progress bar
        print_message(f"{title}...")
    return show_progress(f"{title:<17}")
