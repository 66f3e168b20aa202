import time
from contextlib import closing

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FRAME_PERIOD_NS

from underwater_detect.core.errors import InputError
from underwater_detect.core.sensor_rig import SensorFrame
from underwater_detect.core.transforms import convert_to_position_quaternion
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.textures import seabed
from underwater_detect.slam.driver import SlamClock, SlamDriver
from underwater_detect.slam.trajectory import compute_relative_error
from underwater_detect.slam.vocabulary import open_vocabulary

EPOCH_NS = 1_700_000_000 * 10**9


def test_slam_clock_irregular_timestamps_preserves_intervals():
    clock = SlamClock()
    times_s = [clock.add_frame(EPOCH_NS + offset_ms * 10**6) for offset_ms in (0, 40, 50, 7050)]
    assert times_s == [0, 0.04, 0.05, 7.05]


@given(st.lists(st.sampled_from([0, EPOCH_NS]), min_size=1, max_size=20), st.data())
def test_slam_clock_any_timestamps_increase_and_identify_frames(bases_ns, data):
    offsets_ns = st.lists(st.integers(0, 10**9), min_size=1, max_size=8)
    stamps_ns = [base_ns + offset for base_ns in bases_ns for offset in data.draw(offsets_ns)]
    clock = SlamClock()
    times_s = [clock.add_frame(stamp_ns) for stamp_ns in stamps_ns]
    assert np.all(np.diff(times_s) > 0)
    actual_indices = [clock.find_frame_index(1e9 * time_s) for time_s in times_s]
    assert actual_indices == list(range(len(stamps_ns)))


@pytest.mark.usefixtures("orbslam3")
def test_slam_driver_large_images_and_clock_jumps_keep_one_map(tmp_path):
    dive = Dive(seabed(1200, 4))
    views = list(dive.views(50))
    clock_offsets_ns = [EPOCH_NS] * 30 + [EPOCH_NS + 3600 * 10**9] * 10 + [0] * 10
    with (
        open_vocabulary() as vocabulary_path,
        closing(SlamDriver(vocabulary_path, tmp_path / "orbslam3.log")) as driver,
    ):
        results = []
        for index, view in enumerate(views):
            large_image = cv2.resize(view.image, None, fx=2, fy=2)
            stamp_ns = clock_offsets_ns[index] + index * FRAME_PERIOD_NS
            results.append(driver.track_frame(SensorFrame(large_image, stamp_ns), dive.build_rig()))
            time.sleep(FRAME_PERIOD_NS / 1e9)  # for the local mapping thread
        with pytest.raises(InputError, match="changed at frame 50"):
            driver.track_frame(SensorFrame(views[0].image[::2, ::2], 0), dive.build_rig())
        trajectory = driver.finish_mapping().poses
    assert len({result.map_index for result in results[29:]}) == 1
    assert trajectory.keys() >= set(range(29, 50))
    expected = dict(enumerate(convert_to_position_quaternion(view.pose) for view in views))
    assert compute_relative_error(trajectory, expected) < 0.02
