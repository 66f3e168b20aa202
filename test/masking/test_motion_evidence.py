import numpy as np
import pytest
from support import FRAME_PERIOD_NS, make_fake_pipeline

from underwater_detect.simulation.textures import seabed

TEXTURE = seabed(800, 3)
SIDE = 80


def run_pipeline(offsets, score, logit, image_texture=TEXTURE):
    """The camera pans, and the network reports a textured square that is `offsets` pixels to the
    right of its start on the seabed. Return the fraction of it that is masked in each frame."""
    pipeline, backend = make_fake_pipeline(mask__motion=True)
    masked_fractions = []
    for index, offset in enumerate(offsets):
        x = 300 - 2 * index + offset
        image = image_texture[:360, 2 * index :][:, :640].copy()
        image[120 : 120 + SIDE, x : x + SIDE] = image_texture[600:, 600:][:SIDE, :SIDE]
        logits = np.full((96, 160), -9, np.float32)
        logits[30 : 30 + SIDE // 4, round(x / 4) :][:, : SIDE // 4] = logit
        outputs = {
            "boxes": np.array([[x, 120, x + SIDE, 120 + SIDE]], np.float32),
            "scores": np.array([[score]], np.float32),
            "mask": logits,
        }
        backend.run = lambda _, outputs=outputs: outputs
        mask = pipeline.process(image, index * FRAME_PERIOD_NS).mask
        masked_fractions.append(mask[120 : 120 + SIDE, x : x + SIDE].mean() / 255)
    return masked_fractions


def test_evidence_unsure_static_region_is_released_until_it_moves():
    masked_fractions = run_pipeline([0] * 20 + [3 * step for step in range(12)], 0.3, 1)
    assert min(masked_fractions[:4]) > 0.9  # before the first measurement
    assert max(masked_fractions[12:20]) < 0.02
    assert min(masked_fractions[25:]) > 0.9


@pytest.mark.parametrize(("score", "logit"), [(0.8, 1), (0.3, 6)], ids=["box", "mask"])
def test_evidence_confident_hovering_animal_stays_masked(score, logit):
    assert min(run_pipeline([0] * 20, score, logit)) > 0.9


def test_evidence_untextured_scene_releases_nothing():
    assert min(run_pipeline([0] * 16, 0.3, 1, np.full_like(TEXTURE, 90))) > 0.9
