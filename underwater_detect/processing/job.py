"""Run one recording through the pipeline, and write its output directory."""

import hashlib
import secrets
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from underwater_detect.core.concurrency import catch_stop_signals, prefetch_items
from underwater_detect.core.errors import InputError, StoppedError
from underwater_detect.core.memory import translate_memory_errors
from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.core.output_directory.transaction import open_output
from underwater_detect.core.settings import Settings
from underwater_detect.core.types import Frame, Image
from underwater_detect.inference.model_file import ModelMetadata
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.pipeline.result import Result
from underwater_detect.processing import legacy_outputs
from underwater_detect.processing.input_digest import (
    compute_input_digest,
    list_files_at,
    list_settings_files,
)
from underwater_detect.processing.report import REPORT_FILE, write_report
from underwater_detect.processing.summary import SUMMARY_FILE, Summary
from underwater_detect.processing.survey.writer import INDIVIDUALS_FILE, SurveyWriter
from underwater_detect.processing.timeline import Timeline
from underwater_detect.processing.writers.base import ResultWriter
from underwater_detect.processing.writers.factory import (
    OUTPUT_ENTRIES,
    OUTPUTS_REQUIRING_MASKS,
    create_optional_writer,
)
from underwater_detect.processing.writers.tables import (
    DETECTIONS_FILE,
    TRACKS_FILE,
    DetectionsJsonlWriter,
    TracksCsvWriter,
)
from underwater_detect.recordings.factory import open_recording
from underwater_detect.recordings.recording import Recording, SkippedFrame
from underwater_detect.recordings.streams.source import StreamUrl

DEFAULT_OUTPUTS = (SUMMARY_FILE, REPORT_FILE, DETECTIONS_FILE, TRACKS_FILE, INDIVIDUALS_FILE)
MAX_SKIPPED_EXAMPLES = 20
LEGACY_DEFAULT_MARGIN = 8  # `mask.margin` in release 0.1.0

ProgressCallback = Callable[[int, int | None], None]  # completed and expected frame count
ProcessedFrame = tuple[Frame, Result]


@dataclass(frozen=True)
class Job:
    source: Path | StreamUrl
    output_directory: Path
    settings: Settings
    topic: str | None = None
    fps: float = 30  # for frames that have no timestamp
    save: tuple[str, ...] = ()  # keys of OUTPUT_ENTRIES
    dataset_frames: tuple[range, ...] = (range(0, 10**9, 30),)
    overwrite: bool = False

    def compute_digest(self, metadata: ModelMetadata) -> str:
        """Hash the options, the model's fingerprint, and the input's file names, sizes and mtimes.

        Stored results hold this digest, so the layout of `request` must not change.
        """
        if isinstance(self.source, StreamUrl):  # no two captures have the same content
            return secrets.token_hex(8)
        file_stats = [
            (path.name, path.stat().st_size, int(path.stat().st_mtime))
            for path in list_files_at(self.source)
        ]
        request = (
            file_stats,
            metadata.fingerprint,
            self.settings.model_dump(exclude={"threads", "device", "runtime"}),
            self.topic,
            self.fps,
            self.save,
            self.dataset_frames,
        )
        return hashlib.sha256(ascii(request).encode()).hexdigest()[:16]


class _JobInterruptedError(StoppedError):
    """Exits `open_output` without committing the result."""


def process_recording(
    recording: Recording, pipeline: Pipeline
) -> Generator[ProcessedFrame | SkippedFrame, None, None]:
    """Yield every frame's result in order, while threads decode and enhance the next frames."""
    pending: deque[Frame | SkippedFrame] = deque()  # appended to in the pipeline's reading thread

    def iterate_images(items: Iterable[Frame | SkippedFrame]) -> Iterator[tuple[Image, int]]:
        for item in items:
            pending.append(item)
            if isinstance(item, Frame):
                yield item.image, item.stamp_ns

    with (
        prefetch_items(recording.read_frames(), 2) as items,
        closing(pipeline.stream(iterate_images(items), copy=False)) as results,
    ):
        for result in results:
            while isinstance(frame := pending.popleft(), SkippedFrame):
                yield frame
            yield frame, result
    yield from (item for item in pending if isinstance(item, SkippedFrame))


@translate_memory_errors()
def run_job(
    job: Job, on_progress: ProgressCallback | None = None, keep_finished: bool = False
) -> Summary:
    """Run `job`. After SIGINT or SIGTERM, return a summary with `complete=False`.

    With `keep_finished`, a complete result of the same options and input files is reused.
    """
    start_time = time.perf_counter()
    pipeline = Pipeline(job.settings)
    if OUTPUTS_REQUIRING_MASKS & set(job.save):
        pipeline.card.require_moving_class()
    recording = open_recording(job.source, job.topic, job.fps)
    source_paths = [job.source] if isinstance(job.source, Path) else []
    summary = Summary(
        input=str(job.source),
        topic=recording.topic,
        model=pipeline.card.name,
        device=pipeline.device,
        settings=job.settings.model_dump(mode="json"),
        outputs=[*DEFAULT_OUTPUTS, *(OUTPUT_ENTRIES[kind] for kind in job.save)],
        request=job.compute_digest(pipeline.card),
        input_digest=compute_input_digest(source_paths[0], job.settings) if source_paths else "",
        error="The run was killed, or is still in progress.",
    )
    previous_summary = Summary.load(job.output_directory)
    overwrite = job.overwrite
    if previous_summary and not overwrite:
        is_same_request = _is_same_request(job, pipeline.card, previous_summary, summary)
        if previous_summary.complete and is_same_request and keep_finished:
            return previous_summary
        overwrite = not previous_summary.complete and (
            is_same_request or not _has_detection_records(job.output_directory)
        )
    with (
        suppress(_JobInterruptedError),
        open_output(
            job.output_directory,
            "run",
            summary.outputs,
            overwrite=overwrite,
            inputs=[*source_paths, *list_settings_files(job.settings)],
            find_legacy_files=legacy_outputs.find_run_files,
        ) as output,
    ):
        _write_outputs(
            job,
            recording=recording,
            pipeline=pipeline,
            summary=summary,
            output=output,
            on_progress=on_progress,
            start_time=start_time,
        )
        if not summary.complete:
            raise _JobInterruptedError
    return summary


def _is_same_request(
    job: Job, metadata: ModelMetadata, previous: Summary, current: Summary
) -> bool:
    requests = [current.request]
    if previous.survey is None and job.settings.mask.margin == Settings().mask.margin:
        # An older result has no survey, and the same command gave it another default margin.
        settings = job.settings.with_overrides({"mask.margin": LEGACY_DEFAULT_MARGIN}, "Settings")
        requests.append(replace(job, settings=settings).compute_digest(metadata))
    if previous.request not in requests:
        return False
    if previous.input_digest:
        return previous.input_digest == current.input_digest
    if not job.settings.mask.file:
        return True
    # An older result has no digest of mask.file. Any change to that file updates its ctime.
    run_start_s = (job.output_directory / SUMMARY_FILE).stat().st_mtime - previous.seconds
    return Path(job.settings.mask.file).expanduser().stat().st_ctime < run_start_s


def _has_detection_records(directory: Path) -> bool:
    path = directory / DETECTIONS_FILE
    return path.exists() and path.stat().st_size > 0


def _write_outputs(
    job: Job,
    *,
    recording: Recording,
    pipeline: Pipeline,
    summary: Summary,
    output: OutputWriter,
    on_progress: ProgressCallback | None,
    start_time: float,
) -> None:
    """Process every frame and update `summary`. On failure it is saved with `complete=False`."""
    output.write_json(SUMMARY_FILE, summary.model_dump())
    timeline = Timeline()
    tracks_writer = TracksCsvWriter(output.open_stream(TRACKS_FILE))
    survey = SurveyWriter(output.open_stream(INDIVIDUALS_FILE), job.settings.confidence)

    def create_writers() -> Iterator[ResultWriter]:
        yield tracks_writer
        yield survey
        yield DetectionsJsonlWriter(output.open_stream(DETECTIONS_FILE))
        yield timeline
        for kind in job.save:
            yield create_optional_writer(kind, output, pipeline, job.dataset_frames)

    def finalize_report() -> None:
        summary.frames = timeline.frame_count
        summary.duration_s = round(timeline.duration_s, 3)
        summary.damage = recording.damage
        summary.cut = bool(recording.damage)
        summary.tracks = dict(tracks_writer.class_counts.most_common())
        summary.survey = survey.get_counts()
        if pipeline.card.moving:
            summary.masked_share = round(timeline.compute_masked_fraction(), 5)
        summary.pipeline_ms = round(timeline.compute_mean_pipeline_ms(), 2)
        summary.seconds = round(time.perf_counter() - start_time, 2)
        write_report(output, summary, timeline, survey)

    try:
        with translate_memory_errors(), ExitStack() as stack:
            writers = [stack.enter_context(closing(writer)) for writer in create_writers()]
            is_finished = _write_frames(recording, pipeline, writers, summary, on_progress)
        if is_finished and not timeline.frame_count:
            reasons = " ".join(recording.damage + summary.skipped_examples[:1])
            raise InputError(f"{job.source} has no readable frame. {reasons}")
        summary.complete = is_finished
        summary.error = None if is_finished else "The run was interrupted."
        finalize_report()
    except Exception as error:
        summary.complete = False
        summary.error = str(error)
        with suppress(OSError):
            finalize_report()
        with suppress(OSError):
            output.write_json(SUMMARY_FILE, summary.model_dump())
        raise
    output.write_json(SUMMARY_FILE, summary.model_dump())


def _write_frames(
    recording: Recording,
    pipeline: Pipeline,
    writers: list[ResultWriter],
    summary: Summary,
    on_progress: ProgressCallback | None,
) -> bool:
    """Pass each result to `writers`. Return False if a signal stopped the run before the end."""
    with (
        closing(process_recording(recording, pipeline)) as items,
        catch_stop_signals() as stop_event,
        prefetch_items(items) as prefetched_items,
    ):
        recording.stop_event = stop_event  # a signal is the normal end of a live stream
        for completed_count, item in enumerate(prefetched_items, 1):
            if isinstance(item, SkippedFrame):
                summary.skipped += 1
                if summary.skipped <= MAX_SKIPPED_EXAMPLES:
                    summary.skipped_examples.append(f"Frame {item.name}: {item.reason}")
            else:
                for writer in writers:
                    writer.write(*item)
            if on_progress:
                on_progress(completed_count, recording.expected_frame_count)
            if stop_event.is_set() and not recording.is_live:
                return False
    return True
