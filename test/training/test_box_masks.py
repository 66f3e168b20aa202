"""A source's `box_masks` in training."""

import numpy as np
import pytest

from underwater_detect.core.errors import InputError
from underwater_detect.core.images import write_png
from underwater_detect.core.types import MASK_UNKNOWN
from underwater_detect.datasets.source import load_source, load_source_specs
from underwater_detect.training.data.image_cache import ImageCache
from underwater_detect.training.resume import compute_data_digest

IMAGE_SIZE = 200
ISOLATED_XYXY = (10, 10, 90, 70)
OTHER_BOXES = [
    (0, (100, 10, 180, 70)),  # overlaps the next
    (0, (120, 60, 190, 120)),
    (0, (0, 130, 80, 190)),  # touches the border
    (1, (100, 130, 180, 190)),  # static
]


@pytest.fixture
def mix_file(tmp_path):
    """One training image, whose mask is a triangle in the isolated box, and 255 outside it."""
    for directory in ("data/images/train", "data/labels/train", "outlines"):
        (tmp_path / directory).mkdir(parents=True)
    write_png(tmp_path / "data/images/train/a.png", np.full((IMAGE_SIZE,) * 2, 90, np.uint8))
    rows = [
        [class_id, *(np.array([x1 + x2, y1 + y2, 2 * (x2 - x1), 2 * (y2 - y1)]) / 2 / IMAGE_SIZE)]
        for class_id, (x1, y1, x2, y2) in [(0, ISOLATED_XYXY), *OTHER_BOXES]
    ]
    np.savetxt(tmp_path / "data/labels/train/a.txt", rows, "%g")
    (tmp_path / "data/classes.txt").write_text("fish\nstarfish\n")
    levels = np.full((IMAGE_SIZE,) * 2, 255, np.uint8)
    levels[10:70, 10:90] = 255 * np.tri(60, 80)
    levels[10:12, 80:90] = 128
    write_png(tmp_path / "outlines/a.png", levels)
    path = tmp_path / "mix.yaml"
    path.write_text("sources: [{path: data, box_masks: outlines}]")
    return path


def load_mix_source(mix_file):
    [spec] = load_source_specs([mix_file], {})
    return load_source(spec)


def build_cache(mix_file):
    return ImageCache(load_mix_source(mix_file), ["fish", "starfish"], ["fish"], IMAGE_SIZE, 1e9)


def test_image_cache_box_mask_applies_only_in_dynamic_boxes(mix_file):
    mask = build_cache(mix_file).draw_sample(np.random.default_rng(0)).mask
    expected = np.zeros_like(mask)
    expected[10:70, 10:90] = np.tri(60, 80)
    expected[10:12, 80:90] = MASK_UNKNOWN
    for class_id, (x1, y1, x2, y2) in OTHER_BOXES:
        expected[y1:y2, x1:x2] = class_id == 0
    assert np.array_equal(mask, expected)


def test_extract_cutouts_box_mask_yields_only_isolated_whole_objects(mix_file):
    [cutout] = build_cache(mix_file).extract_cutouts()
    assert np.array_equal(cutout.mask, 255 * np.tri(60, 80))
    assert (cutout.image.shape, cutout.class_id) == ((60, 80, 3), 0)


def test_compute_data_digest_edited_box_mask_changes_it(mix_file):
    digest = compute_data_digest([load_mix_source(mix_file)])
    write_png(mix_file.parent / "outlines/a.png", np.zeros((IMAGE_SIZE,) * 2, np.uint8))
    assert compute_data_digest([load_mix_source(mix_file)]) != digest


def test_load_source_without_any_box_mask_names_remedy(mix_file):
    (mix_file.parent / "outlines/a.png").unlink()
    with pytest.raises(InputError, match="segment_boxes"):
        load_mix_source(mix_file)


def test_image_cache_box_mask_of_other_aspect_ratio_is_rejected(mix_file):
    write_png(mix_file.parent / "outlines/a.png", np.zeros((100, 200), np.uint8))
    with pytest.raises(InputError, match="aspect ratio"):
        build_cache(mix_file)
