"""`underwater-detect evaluate`"""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from underwater_detect.cli import options
from underwater_detect.cli.console import print_message, print_table, show_progress
from underwater_detect.core.errors import InputError
from underwater_detect.core.schema import parse_key_value_pairs
from underwater_detect.pipeline.pipeline import Pipeline

if TYPE_CHECKING:
    from underwater_detect.core.output_directory.manifest import OutputWriter
    from underwater_detect.evaluation.metrics import DetectionMetrics

SCORES_FILE = "scores.json"
PRECISION_RECALL_FILE = "precision_recall.png"
CONFUSION_FILE = "confusion.png"
OUTPUT_FILES = (SCORES_FILE, PRECISION_RECALL_FILE, CONFUSION_FILE)


def evaluate(
    data: Annotated[Path, Argument(help="A labelled data set, or a recording.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="Output directory for the metrics and plots.")
    ] = None,
    model: options.Model = None,
    device: options.Device = None,
    params: options.Params = None,
    assignments: options.Assignments = None,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        Option(help="The split to evaluate. Default: val, or test if there is no val."),
    ] = None,
    rename: options.Rename = None,
    merge_movers: Annotated[
        bool, Option("--merge-movers", help="Score all dynamic classes as one class.")
    ] = False,
    bootstrap: Annotated[
        int, Option(min=0, help="Resample count for a 95% interval of mAP50.")
    ] = 0,
    labels: Annotated[
        Path | None, Option(help="A recording's labels: COCO JSON, CVAT XML or a YOLO directory.")
    ] = None,
    first_frame: Annotated[
        int | None,
        Option(min=0, help="The number that --labels gives a video's first frame: 0 or 1."),
    ] = None,
    truth_topic: Annotated[str | None, Option(help="A bag's topic of ground truth boxes.")] = None,
    recorded: Annotated[
        str | None, Option(help="Score this topic of a live node's detections, not the model.")
    ] = None,
    topic: options.Topic = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Score a model, or a live node's recorded output, against labels."""
    from underwater_detect.core.output_directory.transaction import open_output
    from underwater_detect.evaluation.recording_evaluation import evaluate_recording
    from underwater_detect.processing.legacy_outputs import find_evaluate_files
    from underwater_detect.recordings.factory import open_recording

    transaction = (
        open_output(
            output,
            "evaluate",
            OUTPUT_FILES,
            overwrite=overwrite,
            find_legacy_files=find_evaluate_files,
        )
        if output
        else nullcontext()
    )
    with transaction as writer:
        pipeline = Pipeline(
            options.resolve_settings(params, assignments, model=model, device=device)
        )
        renames = parse_key_value_pairs(rename or [])
        if labels or truth_topic or recorded:
            metrics = evaluate_recording(
                pipeline,
                open_recording(data, topic),
                labels_path=labels,
                first_frame=first_frame,
                truth_topic=truth_topic,
                recorded_topic=recorded,
                rename=renames,
                merge_dynamic_classes=merge_movers,
            )
        else:
            metrics = _evaluate_dataset(pipeline, data, split, renames, merge_movers)
        for warning in metrics.warnings:
            print_message(warning)
        if not metrics.compute_overall_metrics():
            raise InputError("The selected images have no ground truth box. Check the label files.")
        if bootstrap and metrics.per_class:
            low, high = metrics.bootstrap_map50_interval(bootstrap)
            metrics.extra |= {"mAP50 low": low, "mAP50 high": high}
        _print_metrics(metrics)
        if writer:
            _write_metrics(metrics, writer)


def _evaluate_dataset(
    pipeline: Pipeline,
    data: Path,
    split: str | None,
    renames: dict[str, str],
    merge_dynamic_classes: bool,
) -> "DetectionMetrics":
    from underwater_detect.datasets.source import load_source, load_source_specs
    from underwater_detect.evaluation.image_evaluation import evaluate_images

    specs = load_source_specs([data], renames)
    if len(specs) != 1:
        raise InputError(f"{data} names {len(specs)} data sets. Evaluate one at a time.")
    source = load_source(specs[0])
    split = split or source.get_evaluation_split()
    samples = [sample for sample in source.samples if split in (sample.split, "all")]
    if not samples:
        raise InputError(f"{data} has no '{split}' images. Use --split all for those it has.")
    print_message(f"Scoring {len(samples)} of {len(source.samples)} images (--split {split}).")
    if source.skipped:
        print_message(f"Skipped {len(source.skipped)}, such as {source.skipped[0]}.")
    with show_progress(source.name) as report_progress:
        tracked_samples = (
            report_progress(n, len(samples)) or sample for n, sample in enumerate(samples, 1)
        )
        return evaluate_images(pipeline, source, tracked_samples, merge_dynamic_classes)


def _print_metrics(metrics: "DetectionMetrics") -> None:
    if metrics.unscored:
        print_message(f"The model has no class for {', '.join(metrics.unscored)}; see --rename.")
    if metrics.per_class:
        columns = next(iter(metrics.per_class.values()))
        rows = ([name, *row.values()] for name, row in metrics.per_class.items())
        print_table(["class", *columns], rows)
    print_table(["overall", ""], metrics.compute_overall_metrics().items())


def _write_metrics(metrics: "DetectionMetrics", writer: "OutputWriter") -> None:
    from underwater_detect.evaluation.plots import plot_confusion, plot_precision_recall

    writer.write_json(SCORES_FILE, metrics.to_dict())
    with writer.track_external(PRECISION_RECALL_FILE, CONFUSION_FILE):
        plot_precision_recall(metrics, writer.directory / PRECISION_RECALL_FILE)
        plot_confusion(metrics, writer.directory / CONFUSION_FILE)
