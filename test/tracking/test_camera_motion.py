import numpy as np
import pytest
from support import FRAME_PERIOD_NS, make_fake_pipeline, make_noise_image

from underwater_detect.simulation.textures import seabed
from underwater_detect.tracking.camera_motion import estimate_camera_motion

SEABED = seabed(800, 1)


def measure_camera_motion(first_image, second_image):
    pipeline = make_fake_pipeline(mask__motion=True)[0]
    assert pipeline.process(first_image, 0).camera_motion is None
    return pipeline.process(second_image, 6 * FRAME_PERIOD_NS).camera_motion


@pytest.mark.parametrize(("x", "y"), [(0, 0), (9, 4), (56, 20)])
def test_camera_motion_slow_or_fast_pan_gives_displacement(x, y):
    motion = measure_camera_motion(SEABED[:360, :640], SEABED[y : y + 360, x : x + 640])
    assert motion.get_displacement(320 + 180j) == pytest.approx(-complex(x, y), abs=2)


@pytest.mark.parametrize(
    "images",
    [
        (SEABED[:360, :640], SEABED[400:760, 160:]),
        (np.full((360, 640, 3), 90, np.uint8),) * 2,
        (make_noise_image(640, 40, seed=0), make_noise_image(640, 40, seed=1)),
    ],
    ids=["scene cut", "untextured water", "narrow noise"],
)
def test_camera_motion_unrelated_or_blank_frames_is_none(images):
    assert measure_camera_motion(*images) is None


def test_estimate_camera_motion_follows_parallax_but_not_dynamic_boxes():
    flow = np.full((90, 160, 2), (1, 0), np.float32)
    flow[50:, 110:] = 3, 0  # a near rock
    flow[10:40, 10:60] = -5, 5  # a fish
    fish_xyxy = np.array([[40, 40, 240, 160]], np.float32)
    motion = estimate_camera_motion(flow, np.ones((90, 160), bool), fish_xyxy, (640, 360), 0.125)
    assert motion.get_displacement(140 + 100j) == pytest.approx(-4, abs=0.5)
    assert motion.get_displacement(560 + 300j) == pytest.approx(-12, abs=0.5)
