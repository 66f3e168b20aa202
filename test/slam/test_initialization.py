import cv2
import numpy as np

from underwater_detect.simulation.textures import seabed
from underwater_detect.slam.initialization import Action, InitializationGate

TEXTURE = cv2.cvtColor(seabed(500, 0), cv2.COLOR_BGR2GRAY)


def select_actions(images):
    gate = InitializationGate()
    return [gate.select_action(np.ascontiguousarray(image)) for image in images]


def test_initialization_gate_planar_scene_skips_until_six_percent_displacement():
    actions = select_actions(TEXTURE[:300, x : x + 400] for x in range(0, 35, 5))
    assert actions == [Action.TRACK, *[Action.SKIP] * 4, Action.TRACK, Action.TRACK]


def test_initialization_gate_scene_with_relief_tracks_after_small_displacement():
    y, x = np.mgrid[:300, :400].astype(np.float32)
    moved = cv2.remap(TEXTURE, x + 3 + 2 * np.sin(y / 25), y, cv2.INTER_LINEAR)
    assert select_actions([TEXTURE[:300, :400], moved]) == [Action.TRACK] * 2


def test_initialization_gate_lost_corners_restart_then_blank_frames_are_tracked():
    image = TEXTURE[:300, :400]
    actions = select_actions([image] * 3 + [image * 0] * 2)
    assert actions == [Action.TRACK, Action.SKIP, Action.SKIP, Action.RESTART, Action.TRACK]
