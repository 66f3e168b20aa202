import itertools

import cv2
import numpy as np
import pytest
from support import FRAME_PERIOD_NS, make_fake_pipeline, make_noise_image

from underwater_detect.evaluation.metrics import MaskAccumulator
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.scenes import create_drifting_debris
from underwater_detect.simulation.textures import seabed

TEXTURE = seabed(1200, 8)
Y, X = np.mgrid[:360, :640].astype(np.float32)


def render_dive(frame_count=45, **options):
    return list(Dive(TEXTURE, size_wh=(640, 360), seed=2, **options).views(frame_count))


@pytest.fixture(scope="module")
def static_images():
    return [view.image for view in render_dive(relief=0.25)]


def add_combing(images):
    """Weave each frame's odd rows from the next frame, as in video that lacks the flag."""
    is_odd_row = Y[..., None] % 2 == 1
    return [np.where(is_odd_row, later, image) for image, later in itertools.pairwise(images)]


def compress_as_jpeg(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], -1)


DEGRADATIONS = {
    "combing": add_combing,
    "block artifacts": lambda images: [compress_as_jpeg(image, 25) for image in images],
    "motion blur": lambda images: [
        cv2.blur(image, (1 + 2 * (index % 5), 1)) for index, image in enumerate(images)
    ],
}


def compute_masks(images):
    pipeline = make_fake_pipeline(mask__motion=True)[0]
    return [
        pipeline.process(image, index * FRAME_PERIOD_NS).mask for index, image in enumerate(images)
    ]


def apply_lighting(images, compute_gain):
    return [
        cv2.convertScaleAbs(image * compute_gain(index)[..., None])
        for index, image in enumerate(images)
    ]


def render_caustics(index):
    waves = np.sin(X / 17 + index / 4 + 2 * np.sin(Y / 31 + index / 10)) + np.sin(
        Y / 13 - index / 5 + np.sin(X / 23)
    )
    return 0.8 + 0.5 * np.exp(-6 * waves**2)


def render_near_pillar(index):
    """Lateral camera motion past a static pillar at a quarter of the background's depth."""
    image = TEXTURE[:360, index : index + 640].copy()
    image[:, 400 - 4 * index : 520 - 4 * index] = TEXTURE[600:960, :120]
    return image


STATIC_CASES = {
    "parallax": lambda images: images,
    "near pillar": lambda _: map(render_near_pillar, range(45)),
    "rotation": lambda _: [view.image for view in render_dive(speed=0)],
    "caustics": lambda images: apply_lighting(images, render_caustics),
    "lamp": lambda images: apply_lighting(
        images, lambda index: np.where(np.hypot(X - 100 - 9 * index, Y - 180) < 150, 1.3, 0.3)
    ),
    "untextured water": lambda _: [
        100 + make_noise_image(640, 360, index) // 32 for index in range(30)
    ],
    "discontinuities": lambda images: [
        images[17 * index % 45][:: (-1) ** (index // 7)] for index in range(45)
    ],
}


@pytest.mark.parametrize("case", STATIC_CASES)
def test_motion_static_scene_is_not_masked(static_images, case):
    assert np.mean(compute_masks(STATIC_CASES[case](static_images))) / 255 < 0.02


@pytest.fixture(scope="module")
def debris_views():
    return render_dive(30, dynamic_objects=create_drifting_debris(TEXTURE))


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_motion_degraded_static_scene_is_not_masked(static_images, name):
    assert np.mean(compute_masks(DEGRADATIONS[name](static_images[:30]))) / 255 < 0.005


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_motion_degraded_object_is_still_masked(debris_views, name):
    masks = compute_masks(DEGRADATIONS[name]([view.image for view in debris_views]))
    accumulator = MaskAccumulator()
    # Compression can leave the seabed no more texture than the object, which delays the first fit.
    start_index = 20 if name == "block artifacts" else 10
    for view, mask in zip(debris_views[start_index:], masks[start_index:], strict=False):
        accumulator.update(view.mask, mask)
    assert accumulator.compute_recall() > 0.85 and accumulator.compute_false_positive_rate() < 0.05


def test_motion_object_with_most_of_the_texture_does_not_invert_the_mask(debris_views):
    masks = compute_masks(compress_as_jpeg(view.image, 8) for view in debris_views)
    accumulator = MaskAccumulator()
    for view, mask in zip(debris_views, masks, strict=True):
        accumulator.update(view.mask, mask)
    assert accumulator.compute_false_positive_rate() < 0.05


@pytest.mark.parametrize("speed", [0, 0.5])
def test_motion_unclassified_object_is_masked(speed):
    views = render_dive(70, dynamic_objects=create_drifting_debris(TEXTURE), speed=speed)
    accumulator = MaskAccumulator()
    for view, mask in zip(views, compute_masks(view.image for view in views), strict=True):
        accumulator.update(view.mask, mask)
    assert accumulator.compute_recall() > 0.8 and accumulator.compute_false_positive_rate() < 0.05
