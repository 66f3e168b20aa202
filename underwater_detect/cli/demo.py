"""`underwater-detect demo`"""

from contextlib import closing
from pathlib import Path

from underwater_detect.cli import options
from underwater_detect.cli.console import print_message, show_progress
from underwater_detect.cli.run import run_single_job

FRAME_COUNT = 150


def demo(output: options.Output = Path("demo"), overwrite: options.Overwrite = False) -> None:
    """Render a short simulated dive, and find and mask the fish in it."""
    from underwater_detect.core.output_directory.transaction import open_output
    from underwater_detect.core.settings import Settings
    from underwater_detect.processing.job import Job
    from underwater_detect.processing.legacy_outputs import find_demo_files
    from underwater_detect.processing.writers.video import VideoWriter
    from underwater_detect.simulation.scenes import create_demo_dive

    source = output / "simulated-dive.mp4"
    with (
        open_output(
            output, "demo", [source.name], overwrite=overwrite, find_legacy_files=find_demo_files
        ) as writer,
        closing(VideoWriter(writer.open_stream(source.name))) as video,
        show_progress("Rendering") as update_progress,
    ):
        for completed_count, view in enumerate(create_demo_dive().views(FRAME_COUNT), 1):
            video.write_image(view.image, view.stamp_ns)
            update_progress(completed_count, FRAME_COUNT)
    run_single_job(Job(source, output, Settings(), save=("video",), overwrite=overwrite))
    print_message(
        f"Watch {output / 'annotated.mp4'}. The dive is simulated; the detections are real."
    )
