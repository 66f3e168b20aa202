import numpy as np
import pytest

from underwater_detect import InputError
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.textures import seabed
from underwater_detect.slam.stereo_check import MAX_FAILURE_COUNT, StereoCalibrationCheck

VIEW = next(Dive(seabed(800, 0), size_wh=(400, 300), baseline_m=0.12).views(1))
SHIFTED_PAIR = VIEW.image, np.roll(VIEW.right_image, 8, axis=0)


@pytest.mark.parametrize(
    ("pair", "expected_message"),
    [(SHIFTED_PAIR, r"[78]\.\d rows apart"), ((VIEW.right_image, VIEW.image), "disparity of -")],
)
def test_stereo_check_shifted_or_swapped_pair_raises_unless_confirmed(pair, expected_message):
    check, confirmed_check = StereoCalibrationCheck(), StereoCalibrationCheck()
    confirmed_check.add_pair(VIEW.image, VIEW.right_image)
    check.add_pair(VIEW.image * 0, VIEW.image * 0)
    for _ in range(MAX_FAILURE_COUNT - 1):
        check.add_pair(*pair)
        confirmed_check.add_pair(*pair)
    confirmed_check.add_pair(*pair)
    with pytest.raises(InputError, match=expected_message):
        check.add_pair(*pair)
