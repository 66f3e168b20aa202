"""Plot the SLAM results of one recording with and without masks."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from underwater_detect.evaluation.plots import save_figure
from underwater_detect.slam.mapping import SlamResult
from underwater_detect.slam.trajectory import Trajectory, align_trajectories, get_positions


def plot_comparison(masked: SlamResult, unmasked: SlamResult, path: Path) -> None:
    figure = Figure((11, 4.5), layout="constrained")
    trajectory_axes, timeline_axes = figure.subplots(1, 2)
    _plot_trajectories(trajectory_axes, masked.get_trajectory(), unmasked.get_trajectory())
    _plot_tracked_frames(timeline_axes, {"unmasked": unmasked, "masked": masked})
    save_figure(figure, path)


def _plot_trajectories(axes: Axes, masked: Trajectory, unmasked: Trajectory) -> None:
    positions = get_positions(masked)
    if len(positions) >= 3:
        _, _, principal_axes = np.linalg.svd(positions - positions.mean(0), full_matrices=False)
        projection = principal_axes[:2].T
        axes.plot(*(positions @ projection).T, label="masked")
        if aligned_pair := align_trajectories(unmasked, masked):
            axes.plot(*(aligned_pair[0] @ projection).T, label="unmasked, aligned")
        axes.legend()
    axes.set(title="Trajectory in its principal plane; arbitrary scale")
    axes.set_aspect("equal", "datalim")


def _plot_tracked_frames(axes: Axes, results: dict[str, SlamResult]) -> None:
    for row, result in enumerate(results.values()):
        for map_index, poses in result.live_poses.items():
            axes.plot(
                list(poses), [row] * len(poses), "|", markersize=30, color=f"C{map_index + 1}"
            )
    axes.set(title="Tracked frames; one color per map", xlabel="frame", ylim=(-0.7, 1.7))
    axes.set_yticks(range(len(results)), list(results))
