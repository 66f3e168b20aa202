"""`underwater-detect run`"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from underwater_detect.cli import options
from underwater_detect.cli.console import print_message, show_progress
from underwater_detect.core.errors import InputError, StoppedError

if TYPE_CHECKING:
    from underwater_detect.processing.job import Job
    from underwater_detect.processing.summary import Summary


def run(
    inputs: Annotated[
        list[str],
        Argument(help="Bags, videos, images, image directories, or one rtp:// or rtsp:// URL."),
    ],
    output: options.Output,
    topic: options.Topic = None,
    model: options.Model = None,
    device: options.Device = None,
    params: options.Params = None,
    assignments: options.Assignments = None,
    stills: Annotated[
        bool, Option("--stills", help="Process the frames as independent images.")
    ] = False,
    fps: options.Fps = 30,
    save: Annotated[
        list[str] | None, Option(help="Any of masks,static,enhanced,video,bag,colmap,dataset.")
    ] = None,
    frames: Annotated[
        str, Option(help="The frames for --save dataset: 5,90-120 or 0-900/10 or all/30.")
    ] = "all/30",
    jobs: Annotated[int, Option(min=1, help="The number of parallel recordings.")] = 1,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Detect and mask objects in recordings, and write a report."""
    from underwater_detect.processing.job import Job
    from underwater_detect.recordings.factory import parse_source

    sources = [parse_source(text) for text in inputs]
    paths = [source for source in sources if isinstance(source, Path)]
    output_kinds = _parse_output_kinds(save)
    settings = options.resolve_settings(
        params, assignments, model=model, device=device, stills=stills or None
    )
    job = Job(
        source=sources[0],
        output_directory=output,
        settings=settings,
        topic=topic,
        fps=fps,
        save=output_kinds,
        dataset_frames=_parse_frame_ranges(frames),
        overwrite=overwrite,
    )
    if len(inputs) == 1 and scheduler is None:
        run_single_job(job)
    elif len(paths) < len(sources):
        raise InputError("A stream URL must be the only input, and cannot use --scheduler.")
    else:
        _run_batch_jobs(job, paths, jobs, scheduler)


def run_single_job(job: "Job") -> None:
    from underwater_detect.processing.job import run_job

    with show_progress(job.source.name) as update_progress:
        summary = run_job(job, update_progress)
    _print_summary(job, summary)
    if not summary.complete:
        raise StoppedError(f"{summary.error} The output is marked as incomplete.")
    print_message(f"Report: {job.output_directory / 'report.html'}")


def _run_batch_jobs(
    template: "Job", inputs: list[Path], worker_count: int, scheduler: str | None
) -> None:
    from underwater_detect.processing.batch import create_batch_jobs, run_batch

    jobs = create_batch_jobs(template, inputs)
    outcomes = []
    with show_progress("Recordings") as update_progress:
        update_progress(0, len(jobs))
        for job, outcome in run_batch(jobs, template.output_directory, worker_count, scheduler):
            outcomes.append(outcome)
            update_progress(len(outcomes), len(jobs))
            if outcome.summary.complete:
                _print_summary(job, outcome.summary)
            else:
                print_message(f"{job.source.name}: {outcome.summary.error}")
    print_message(f"Report: {template.output_directory / 'report.html'}")
    complete_count = sum(1 for outcome in outcomes if outcome.summary.complete)
    input_error_count = sum(1 for outcome in outcomes if outcome.is_input_error)
    if incomplete_count := len(jobs) - complete_count:
        error_type = InputError if incomplete_count == input_error_count else StoppedError
        raise error_type(
            f"{incomplete_count} of {len(jobs)} recordings are incomplete. "
            "Run the same command again to process only those."
        )


def _print_summary(job: "Job", summary: "Summary") -> None:
    print_message(
        f"{job.source.name}: {summary.frames} frames, {summary.skipped} skipped; "
        f"{_describe_survey(job, summary)}."
    )
    for warning in summary.damage + summary.skipped_examples[:3]:
        print_message(f"  {warning}")


def _describe_survey(job: "Job", summary: "Summary") -> str:
    if summary.survey is None:
        return "the stored result has no survey figures: add --overwrite to compute them"
    if summary.tracks and not summary.survey:
        description = f"counted nothing: none of {sum(summary.tracks.values())} tracks is confirmed"
        if isinstance(job.source, Path) and job.source.is_dir() and not summary.topic:
            description += " (add --stills if the images are unrelated)"
        return description
    descriptions = (
        f"{counts.individuals} {class_name} (MaxN {counts.max_n})"
        for class_name, counts in summary.survey.items()
    )
    return f"found {', '.join(descriptions) or 'nothing'}"


def _parse_output_kinds(arguments: list[str] | None) -> tuple[str, ...]:
    from underwater_detect.processing.writers.factory import OUTPUT_ENTRIES

    kinds = tuple(options.split_comma_list(arguments))
    if unknown_kinds := [kind for kind in kinds if kind not in OUTPUT_ENTRIES]:
        raise InputError(
            f"Invalid --save={','.join(unknown_kinds)}. Choose from {', '.join(OUTPUT_ENTRIES)}."
        )
    return kinds


def _parse_frame_ranges(text: str) -> tuple[range, ...]:
    """Parse comma-separated `FIRST[-LAST][/STEP]`. `LAST` is inclusive, and `all` is any index."""
    ranges = []
    for part in text.replace("all", f"0-{10**9}").split(","):
        match = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?(?:/([1-9][0-9]*))?", part.strip())
        if match:
            first, last, step = match.groups()
            ranges.append(range(int(first), int(last or first) + 1, int(step or 1)))
        if not match or not ranges[-1]:
            raise InputError(
                f"Invalid range '{part}' in --frames={text}. "
                "Use a form such as 5,90-120 or 0-900/10 or all/30."
            )
    return tuple(ranges)
