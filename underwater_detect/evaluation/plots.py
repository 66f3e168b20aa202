"""Plots, rendered without a display or pyplot's global state."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from underwater_detect.core.file_io import write_atomically
from underwater_detect.evaluation.metrics import DetectionMetrics


def _escape_label(text: str) -> str:
    """Escape `$` (mathtext) and a leading `_` (omitted from legends) in a user-supplied name."""
    return " " + text.replace("$", r"\$")


def save_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=110)


def plot_precision_recall(metrics: DetectionMetrics, path: Path) -> None:
    figure = Figure((6, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, precision in metrics.curves.items():
        label = _escape_label(f"{name} (AP50 {metrics.per_class[name]['AP50']:.3f})")
        axes.plot(np.linspace(0, 1, len(precision)), precision, label=label)
    axes.set(xlabel="recall", ylabel="precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
    if metrics.curves:
        axes.legend(loc="lower left")
    save_figure(figure, path)


def plot_confusion(metrics: DetectionMetrics, path: Path) -> None:
    names = [_escape_label(name) for name in (*metrics.classes, "background")]
    side_inches = 3 + 0.5 * len(names)
    figure = Figure((side_inches, side_inches), layout="constrained")
    axes = figure.subplots()
    row_fractions = metrics.confusion / metrics.confusion.sum(1, keepdims=True).clip(1)
    axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(metrics.confusion):
        text_color = "white" if row_fractions[row, column] > 0.6 else "black"
        axes.text(column, row, str(count or ""), ha="center", va="center", color=text_color)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=f"predicted at confidence {metrics.confidence:g}", ylabel="true")
    save_figure(figure, path)


def plot_training(history: Sequence[dict[str, float]]) -> bytes:
    """Return the loss and metric curves as a PNG."""
    figure = Figure((11, 4), layout="constrained")
    loss_axes, metric_axes = figure.subplots(1, 2)
    for name in dict.fromkeys(name for row in history for name in row):
        points = np.array([(row["step"], row[name]) for row in history if name in row]).T
        if name.endswith(" loss"):
            loss_axes.plot(*points, label=name)
        elif name.endswith(("mAP50", "mask IoU")):
            metric_axes.plot(*points, "o-", label=_escape_label(name))
    loss_axes.set(xlabel="step", title="Training loss", yscale="log")
    metric_axes.set(xlabel="step", title="Validation metrics", ylim=(0, 1))
    for axes in (loss_axes, metric_axes):
        if axes.lines:
            axes.legend()
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    return stream.getvalue()
