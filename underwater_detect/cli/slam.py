"""`underwater-detect slam`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from underwater_detect.cli import options
from underwater_detect.cli.console import print_message, show_progress
from underwater_detect.core.errors import StoppedError
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.slam.driver import DEFAULT_LONG_SIDE, MIN_LONG_SIDE

if TYPE_CHECKING:
    from underwater_detect.core.output_directory.manifest import OutputWriter
    from underwater_detect.core.sensor_rig import SensorFrame
    from underwater_detect.slam.mapping import SlamResult

COMPARISON_FILE = "comparison.png"
UNMASKED_DIRECTORY = "unmasked"


def slam(
    source: Annotated[
        Path, Argument(metavar="RECORDING", help="A bag, a video, or a directory of images.")
    ],
    output: options.Output,
    calibration_path: options.Camera = None,
    vocabulary: Annotated[
        Path | None, Option(help="A DBoW2 text vocabulary. Default: the shipped one.")
    ] = None,
    compare: Annotated[
        bool, Option("--compare", help="Also run without masks, and plot both results.")
    ] = False,
    size: Annotated[
        int, Option(min=MIN_LONG_SIDE, help="Larger frames are downscaled to this long side.")
    ] = DEFAULT_LONG_SIDE,
    topic: options.Topic = None,
    right_topic: options.RightTopic = None,
    depth_topic: options.DepthTopic = None,
    imu_topic: options.ImuTopic = None,
    fps: options.Fps = 30,
    model: options.Model = None,
    device: options.Device = None,
    params: options.Params = None,
    assignments: options.Assignments = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run ORB-SLAM3 on a recording, with dynamic objects masked."""
    from underwater_detect.core.output_directory.transaction import open_output
    from underwater_detect.processing.legacy_outputs import find_slam_files
    from underwater_detect.recordings.sensor_recording import open_sensor_recording
    from underwater_detect.slam.install import check_installed, has_mask_patch
    from underwater_detect.slam.mapping import MAP_FILE, OUTPUT_FILES, TRAJECTORY_FILE, run_slam
    from underwater_detect.slam.masked_frames import mask_frames
    from underwater_detect.slam.vocabulary import open_vocabulary

    sensors = open_sensor_recording(
        source,
        calibration_path,
        topic=topic,
        right_topic=right_topic,
        depth_topic=depth_topic,
        imu_topic=imu_topic,
        fps=fps,
    )
    recording = sensors.recording
    check_installed()
    pipeline = Pipeline(options.resolve_settings(params, assignments, model=model, device=device))
    pipeline.card.require_moving_class()

    def track_frames(title: str, frames: Iterator["SensorFrame"], prefix: str) -> "SlamResult":
        with show_progress(title) as update_progress:
            result = run_slam(
                frames,
                rig=sensors.rig,
                vocabulary_path=vocabulary_path,
                output=writer,
                on_frame=lambda tracking: update_progress(
                    tracking.frame_index + 1, recording.expected_frame_count
                ),
                long_side=size,
                prefix=prefix,
            )
        summary = result.build_summary()
        print_message(
            f"{title}: {summary['tracked_in_largest_map']} of {summary['frames']} frames tracked "
            f"in the largest of {summary['maps']} maps."
        )
        return result

    static_frames = mask_frames(
        sensors.read_frames(print_message), pipeline, inpaint=not has_mask_patch()
    )
    with (
        open_output(
            output,
            "slam",
            [*OUTPUT_FILES, UNMASKED_DIRECTORY, COMPARISON_FILE] if compare else OUTPUT_FILES,
            overwrite=overwrite,
            inputs=[source],
            find_legacy_files=find_slam_files,
        ) as writer,
        open_vocabulary(vocabulary) as vocabulary_path,
    ):
        masked = track_frames("Masked", static_frames, "")
        if compare:
            frames = sensors.read_frames(print_message)
            unmasked = track_frames("Unmasked", frames, f"{UNMASKED_DIRECTORY}/")
            _write_comparison(masked, unmasked, writer)
        for warning in recording.damage:
            print_message(warning)
        if not masked.live_poses:
            raise StoppedError(masked.describe_missing_map())
    print_message(masked.describe_scale())
    print_message(f"Wrote {output / TRAJECTORY_FILE} and {output / MAP_FILE}.")


def _write_comparison(masked: "SlamResult", unmasked: "SlamResult", writer: "OutputWriter") -> None:
    from underwater_detect.slam.comparison import plot_comparison
    from underwater_detect.slam.trajectory import compute_relative_error

    with writer.track_external(COMPARISON_FILE):
        plot_comparison(masked, unmasked, writer.directory / COMPARISON_FILE)
    difference = compute_relative_error(unmasked.get_trajectory(), masked.get_trajectory())
    if difference is not None:
        print_message(f"The trajectories differ by {difference:.1%} of the path length (RMS).")
