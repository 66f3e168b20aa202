"""The scale error of `slam` in each metric mode, on rendered bags with a school of fish."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from evo.core.geometry import umeyama_alignment

from benchmarks.common import print_hardware, print_table
from underwater_detect.simulation import dive_bag
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.scenes import school
from underwater_detect.simulation.textures import fish, seabed
from underwater_detect.slam.trajectory import compute_rms_distance

STEREO = ("--right-topic", dive_bag.RIGHT_TOPIC)
DEPTH = ("--depth-topic", dive_bag.DEPTH_TOPIC)
IMU = ("--imu-topic", dive_bag.IMU_TOPIC)
CASES = {  # the options, the duration in seconds, and the amplitude of the surge in metres
    "stereo": (STEREO, 8, 0.1),
    "rgbd": (DEPTH, 8, 0.1),
    "stereo-inertial": ((*STEREO, *IMU), 8, 0.1),
    "rgbd-inertial": ((*DEPTH, *IMU), 8, 0.1),
    "monocular-inertial": (IMU, 25, 0.1),
    "monocular-inertial-calm": (IMU, 25, 0.0),
}
FPS = 15


def measure_run(case: str, seed: int, directory: Path) -> tuple[bool, float, float, float]:
    """Return whether the scale is reported as metric, its error, the ATE in m, and the coverage."""
    options, duration_s, surge_m = CASES[case]
    dive = Dive(seabed(3400, seed), school([fish(index) for index in range(4)]), seed=seed)
    dive = replace(dive, surge_m=surge_m, baseline_m=0.12 if STEREO[0] in options else 0, fps=FPS)
    views = dive.views(duration_s * FPS)
    bag = dive_bag.write_dive_bag(
        directory / "bag", dive, views, depth=DEPTH[0] in options, imu=True
    )
    command = [sys.executable, "-m", "underwater_detect", "slam", bag, "-o", directory / "map"]
    subprocess.run([*command, *options], check=True, capture_output=True)
    summary = json.loads((directory / "map/slam.json").read_text())
    rows = np.loadtxt(directory / "map/trajectory.tum")
    times_s = rows[:, 0] - dive_bag.START_STAMP_NS / 1e9
    actual = rows[:, 1:4]
    expected = np.array([dive.compute_pose(time_s)[:3, 3] for time_s in times_s])
    rotation, _, scale = umeyama_alignment(actual.T, expected.T, with_scale=True)
    error_m = compute_rms_distance(
        (actual - actual.mean(0)) @ rotation.T, expected - expected.mean(0)
    )
    return summary["scale"] == "metric", abs(1 / scale - 1), error_m, len(rows) / summary["frames"]


def measure_case(case: str, run_count: int) -> list[str]:
    """Return one table row. The errors are of the runs that are reported as metric."""
    runs = []
    for seed in range(run_count):
        with tempfile.TemporaryDirectory() as directory:
            runs.append(measure_run(case, seed, Path(directory)))
        print(case, seed, runs[-1], file=sys.stderr)
    metric_runs = np.array([run[1:] for run in runs if run[0]])
    row = [case, f"{len(metric_runs)} of {run_count}"]
    if not len(metric_runs):
        return [*row, "", "", ""]
    scale_error, error_m, _ = metric_runs.max(axis=0)
    return [*row, f"{scale_error:.1%}", f"{100 * error_m:.1f}", f"{metric_runs[:, 2].min():.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print_hardware()
    header = ["case", "metric", "worst scale error", "worst RMS error, cm", "fewest frames"]
    print_table(header, [measure_case(case, options.runs) for case in options.cases])


if __name__ == "__main__":
    main()
