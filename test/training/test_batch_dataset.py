"""Sampling, caching and augmenting training images."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect.core.images import read_image
from underwater_detect.datasets.source import SourceSpec, load_source
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.training.augmentation.video_artifacts import add_video_artifact
from underwater_detect.training.data.batch_dataset import BatchDataset, BatchKey
from underwater_detect.training.data.class_selection import resolve_classes
from underwater_detect.training.recipe import load_recipe

FIRST_KEY = BatchKey(rank=0, step=0, is_final_phase=False)


def build_dataset(directory, overrides, **source_options):
    source = load_source(SourceSpec(path=directory, **source_options))
    return BatchDataset([source], resolve_classes(load_recipe("reefnet", overrides), [source]))


def test_batch_dataset_no_augmentation_enhances_as_inference_does(voc_directory):
    dataset = build_dataset(voc_directory, {"augment": {"water": 0, "grey": 0, "paste": 0}})
    [cache] = dataset._caches
    actual = dataset._draw_enhanced_sample(cache, np.random.default_rng(0)).image
    pipeline = Pipeline()
    results = (pipeline.process(read_image(sample.image_path)) for sample in cache.samples)
    assert any(np.array_equal(actual, result.enhanced) for result in results)


def test_batch_dataset_source_zoom_and_mosaic_override_recipe(voc_directory):
    def measure_box_heights(**source_options):
        augment = {"crop": [256, 256], "mosaic": 0, "scale": [1, 1]}
        overrides = {"input_size": 128, "batch": 8, "augment": augment}
        _, targets = build_dataset(voc_directory, overrides, **source_options)[FIRST_KEY]
        heights = targets.xyxy[..., 3] - targets.xyxy[..., 1]
        return heights[heights > 0].tolist()

    heights = measure_box_heights()
    assert len(heights) == 16 and max(heights) == pytest.approx(31, rel=0.2)
    assert max(measure_box_heights(zoom=0.5)) == pytest.approx(15.5, rel=0.2)
    assert len(measure_box_heights(mosaic=1)) > 3 * len(heights)


@pytest.mark.parametrize(("cache_gb", "cached_count"), [(0, 0), (2.5e-4, 5), (1, 19)])
def test_image_cache_size_limit_is_kept_and_changes_no_crop(voc_directory, cache_gb, cached_count):
    dataset = build_dataset(voc_directory, {"input_size": 128, "cache_gb": cache_gb})
    assert len(dataset._caches[0]._cache) == cached_count  # 49,152 bytes each
    expected_images, _ = build_dataset(voc_directory, {"input_size": 128})[FIRST_KEY]
    assert torch.equal(dataset[FIRST_KEY][0], expected_images)


def test_batch_dataset_flips_and_mosaic_keep_boxes_on_objects(voc_directory):
    augment = {"mosaic": 0.5, "water": 0, "grey": 0}
    overrides = {"augment": augment, "enhance.mode": "none", "input_size": 128}
    images, targets = build_dataset(voc_directory, overrides)[FIRST_KEY]
    for image, boxes, class_ids in zip(images, targets.xyxy.int(), targets.class_ids, strict=True):
        for x1, y1, x2, y2 in boxes[class_ids == 1].tolist():
            assert (image[y1:y2, x1:x2] > 180).float().mean() > 0.7


@given(seed=st.integers(0, 2**16), width=st.integers(40, 80))
def test_add_video_artifact_any_seed_keeps_object_centered(seed, width):
    image = np.zeros((48, width, 3), np.uint8)
    image[16:32, 12:28] = 255
    degraded = add_video_artifact(image, np.random.default_rng(seed))
    assert degraded.shape == image.shape and degraded.dtype == np.uint8
    center_yx = np.argwhere(degraded[..., 0] > 64).mean(0)
    assert center_yx == pytest.approx((23.5, 19.5), abs=1)


def test_load_source_exclude_drops_named_images(voc_directory):
    names = {
        sample.image_path.stem
        for sample in load_source(SourceSpec(path=voc_directory, exclude=[0, 1])).samples
    }
    assert names == {str(index) for index in range(2, 24)}
