"""`report.html`: a self-contained page with no script and no external resource."""

import base64
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2

from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.core.schema import flatten_mapping
from underwater_detect.processing.summary import Summary, combine_surveys
from underwater_detect.processing.survey.writer import SurveyWriter
from underwater_detect.processing.timeline import Timeline

REPORT_FILE = "report.html"
TEMPLATES_DIRECTORY = Path(__file__).parent / "templates"


class Chart(NamedTuple):
    title: str
    y_max_label: str
    polygon_points: str  # SVG coordinates in a 1000×100 view box


def write_report(
    output: OutputWriter, summary: Summary, timeline: Timeline, survey: SurveyWriter
) -> None:
    charts = [
        _build_chart("Static objects per frame", timeline, "static_count"),
        _build_chart("Dynamic objects per frame", timeline, "dynamic_count"),
    ]
    if summary.masked_share is not None:
        charts.append(
            _build_chart(
                "Masked fraction of the image",
                timeline,
                "masked_fraction_sum",
                min_y_range=0.05,
                label_format=".0%",
            )
        )
    render_template(
        TEMPLATES_DIRECTORY / "recording.html",
        output,
        title=Path(summary.input).name,
        summary=summary,
        is_stills=summary.settings["stills"],
        settings=flatten_mapping(summary.settings),
        charts=charts,
        samples=timeline.samples,
        max_n_frames=survey.max_n_frames,
        individuals=survey.best_individuals,
    )


def write_batch_report(
    output: OutputWriter, directory: Path, summaries: Mapping[str, Summary]
) -> None:
    """Write the combined page. The keys of `summaries` are subdirectories of `directory`."""
    totals = sum((Counter(summary.tracks) for summary in summaries.values()), Counter[str]())
    links = {
        name: f"./{quote(name, errors='surrogateescape')}/{REPORT_FILE}"
        for name in summaries
        if (directory / name / REPORT_FILE).exists()
    }
    render_template(
        TEMPLATES_DIRECTORY / "batch.html",
        output,
        title=directory.resolve().name,
        summaries=summaries,
        totals=totals,
        survey=combine_surveys(summaries.values()),
        survey_classes=list(
            dict.fromkeys(name for summary in summaries.values() for name in summary.survey or {})
        ),
        links=links,
    )


def _build_chart(
    title: str,
    timeline: Timeline,
    field_name: str,
    *,
    min_y_range: float = 1,
    label_format: str = ".1f",
) -> Chart:
    """Return a step chart of the per-frame mean of a `TimeBin` field."""
    time_bins = timeline.time_bins
    means = [getattr(time_bin, field_name) / time_bin.frame_count for time_bin in time_bins]
    y_max = max([*means, min_y_range])
    x_starts = [1000 * time_bin.start_s / (timeline.duration_s or 1) for time_bin in time_bins]
    x_ends = [*x_starts[1:], 1000]
    points = [
        f"{x:.1f},{100 - 100 * mean / y_max:.1f}"
        for x_start, x_end, mean in zip(x_starts, x_ends, means, strict=False)
        for x in (x_start, x_end)
    ]
    return Chart(title, format(y_max, label_format), f"0,100 {' '.join(points)} 1000,100")


def _format_duration(duration_s: float) -> str:
    minutes, seconds = divmod(round(duration_s, 1), 60)
    return f"{minutes:.0f}:{seconds:04.1f}"


def _encode_data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def render_template(path: Path, output: OutputWriter, **context: Any) -> None:
    """Write `REPORT_FILE` from the template at `path`, which may extend `page.html`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([path.parent, TEMPLATES_DIRECTORY]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(encode_data_url=_encode_data_url, format_duration=_format_duration)
    html = environment.get_template(path.name).render(context)
    output.write_bytes(REPORT_FILE, html.encode(errors="replace"))
