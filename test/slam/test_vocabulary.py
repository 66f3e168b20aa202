import time
from contextlib import closing

import numpy as np
import pytest

from tools.build_vocabulary import train_vocabulary
from underwater_detect.core.timing import FrameRateLimiter
from underwater_detect.core.transforms import convert_to_position_quaternion
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.textures import seabed
from underwater_detect.slam.driver import SlamDriver
from underwater_detect.slam.mapping import MAX_FRAME_DELAY_S
from underwater_detect.slam.trajectory import compute_relative_error
from underwater_detect.slam.vocabulary import open_vocabulary


def test_train_vocabulary_gives_tree_in_dbow2_format():
    lines = train_vocabulary([seabed(200, seed) for seed in range(2)], (3, 3, 2)).split("\n")
    nodes = np.loadtxt(lines[1:])
    parent_ids, is_leaf, weights = nodes[:, 0], nodes[:, 1] == 1, nodes[:, -1]
    node_ids = np.arange(1, len(lines))
    assert nodes.shape == (3 + 9 + 18, 35) and np.all(parent_ids < node_ids)
    assert set(parent_ids) == {0, *node_ids[~is_leaf]} and np.all(weights[is_leaf] > 0)


@pytest.mark.usefixtures("orbslam3")
def test_shipped_vocabulary_circular_dive_closes_loop(tmp_path):
    dive = Dive(seabed(2000, 4), size_wh=(400, 300), loop_radius_m=1.8, speed=1.2, fps=10)
    lap_frame_count, log_path = 94, tmp_path / "orbslam3.log"
    corrected_indices, expected = [], {}
    rate_limiter = FrameRateLimiter(MAX_FRAME_DELAY_S, catch_up=False)  # as in the commands
    with (
        open_vocabulary() as vocabulary_path,
        closing(SlamDriver(vocabulary_path, log_path, is_offline=True)) as driver,
    ):
        for index, view in enumerate(dive.views(lap_frame_count + 30)):
            expected[index] = convert_to_position_quaternion(view.pose)
            time.sleep(rate_limiter.schedule_frame(view.stamp_ns))
            if driver.track_frame(view.build_sensor_frame(), dive.build_rig()).is_map_corrected:
                corrected_indices.append(index)
        poses = driver.finish_mapping().poses
    assert "Loop detected" in log_path.read_text()
    assert corrected_indices and corrected_indices[0] > 0.8 * lap_frame_count
    assert len(poses) > 110 and compute_relative_error(poses, expected) < 0.003
