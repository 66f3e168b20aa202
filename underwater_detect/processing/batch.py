"""Process several recordings, in local subprocesses or on a Dask cluster."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from underwater_detect.core.concurrency import catch_stop_signals, run_subprocess
from underwater_detect.core.errors import InputError, StoppedError, import_optional
from underwater_detect.core.file_io import deduplicate_names
from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.core.output_directory.transaction import open_output
from underwater_detect.inference.backends.selection import get_cpu_count
from underwater_detect.processing import legacy_outputs
from underwater_detect.processing.job import Job, run_job
from underwater_detect.processing.report import REPORT_FILE, write_batch_report
from underwater_detect.processing.summary import SUMMARY_FILE, Summary, combine_surveys

log = logging.getLogger(__name__)

INDEX_FILES = (SUMMARY_FILE, REPORT_FILE)
SCHEDULER_TIMEOUT_S = 10


class JobOutcome(NamedTuple):
    summary: Summary
    is_input_error: bool = False


def create_batch_jobs(template: Job, sources: Sequence[Path]) -> list[Job]:
    """Return one job per distinct source, each with a subdirectory named after that source."""
    sources = list(dict.fromkeys(source.resolve() for source in sources))
    stems = [source.name if source.is_dir() else source.stem for source in sources]
    names = [
        stem if stems.count(stem) == 1 else f"{source.parent.name}-{source.name}"
        for source, stem in zip(sources, stems, strict=True)
    ]
    unique_names = list(deduplicate_names([*INDEX_FILES, *names]))[len(INDEX_FILES) :]
    parent_directory = template.output_directory.resolve()
    return [
        replace(template, source=source, output_directory=parent_directory / name)
        for source, name in zip(sources, unique_names, strict=True)
    ]


def run_batch(
    jobs: Sequence[Job], output_directory: Path, worker_count: int, scheduler: str | None
) -> Iterator[tuple[Job, JobOutcome]]:
    """Yield each job as it finishes, after updating the index in `output_directory`.

    `scheduler` is a Dask scheduler's address. If it is None, `worker_count` local processes run.
    """
    with _open_index(output_directory):  # reject an unusable directory before any job starts
        pass
    output_directory.mkdir(parents=True, exist_ok=True)
    if worker_count > 1 and scheduler is None:
        overrides = {"threads": jobs[0].settings.threads or max(get_cpu_count() // worker_count, 1)}
        jobs = [replace(job, settings=job.settings.model_copy(update=overrides)) for job in jobs]
    summaries = {
        job.output_directory.name: Summary(input=str(job.source), error="Not run.") for job in jobs
    }
    with (
        catch_stop_signals() as stop_event,
        _open_job_queue(worker_count, scheduler) as submit_job,
    ):
        job_by_future = {submit_job(job): job for job in jobs}
        for future in as_completed(job_by_future):
            if future.cancelled():
                continue
            job = job_by_future[future]
            outcome = _get_outcome(job, future)
            summaries[job.output_directory.name] = outcome.summary
            _write_index(output_directory, summaries)
            if stop_event.is_set():
                for pending_future in job_by_future:
                    pending_future.cancel()
            yield job, outcome


def _execute_job(job: Job) -> JobOutcome:
    try:
        return JobOutcome(run_job(job, keep_finished=True))
    except InputError as error:
        return JobOutcome(Summary(input=str(job.source), error=str(error)), is_input_error=True)
    except StoppedError as error:
        return JobOutcome(Summary(input=str(job.source), error=str(error)))


def _get_outcome(job: Job, future: Future[JobOutcome]) -> JobOutcome:
    if error := future.exception():
        log.error("The worker for %s failed.", job.source, exc_info=error)
        return JobOutcome(Summary(input=str(job.source), error=f"The worker failed: {error}"))
    return future.result()


@contextmanager
def _open_job_queue(
    worker_count: int, scheduler: str | None
) -> Iterator[Callable[[Job], Future[JobOutcome]]]:
    """Yield a function that submits a job."""
    executor: Executor
    if scheduler is None:
        with ThreadPoolExecutor(worker_count) as executor:
            # One process per job, so that a crash affects only that recording.
            yield partial(executor.submit, run_subprocess, _execute_job)
        return
    distributed = import_optional("distributed", "cluster")
    try:
        client = distributed.Client(scheduler, timeout=SCHEDULER_TIMEOUT_S)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler={scheduler}: cannot connect to Dask: {error}") from error
    with client:
        executor = client.get_executor(pure=False)
        yield partial(executor.submit, _execute_job)


def _open_index(directory: Path) -> AbstractContextManager[OutputWriter]:
    if Summary.load(directory):
        raise InputError(
            f"{directory} contains the result of a single recording. "
            "Choose another output directory."
        )
    return open_output(
        directory,
        "batch",
        INDEX_FILES,
        overwrite=True,
        find_legacy_files=legacy_outputs.find_batch_files,
    )


def _write_index(directory: Path, summaries: dict[str, Summary]) -> None:
    """List this command's recordings and earlier ones. A complete result on disk has priority."""
    stored = {path.name: summary for path in directory.iterdir() if (summary := Summary.load(path))}
    complete = {name: summary for name, summary in stored.items() if summary.complete}
    summaries = dict(sorted((stored | summaries | complete).items()))
    survey = combine_surveys(summaries.values())
    index = {
        "format_version": 1,
        "recordings": {name: summary.model_dump() for name, summary in summaries.items()},
        "complete": all(summary.complete for summary in summaries.values()),
        "frames": sum(summary.frames for summary in summaries.values()),
        "skipped": sum(summary.skipped for summary in summaries.values()),
        "survey": None
        if survey is None
        else {name: counts.model_dump() for name, counts in survey.items()},
    }
    with _open_index(directory) as output:
        output.write_json(SUMMARY_FILE, index)
        write_batch_report(output, directory, summaries)
