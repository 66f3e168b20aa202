"""Training batches.

Without data echoing, each depends only on the seed, process and step, so resuming is exact.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from underwater_detect.core.errors import InputError
from underwater_detect.core.images import convert_to_bgr
from underwater_detect.core.types import Size, get_size_wh
from underwater_detect.datasets.source import Source
from underwater_detect.enhance import enhance
from underwater_detect.training.augmentation.geometric import (
    TrainingSample,
    build_mosaic,
    crop_sample,
    paste_cutout,
)
from underwater_detect.training.augmentation.photometric import augment_water_appearance
from underwater_detect.training.augmentation.video_artifacts import add_video_artifact
from underwater_detect.training.data.image_cache import ImageCache
from underwater_detect.training.data.replay import REPLAY_FRACTION, Replay
from underwater_detect.training.losses.detection_loss import Targets
from underwater_detect.training.recipe import Recipe

ECHO_BUFFER_SIZE = 96  # enhanced images, per source and worker
NO_TRAINING_SPLIT_MESSAGE = "The data has no training split. Give the data set's root directory."


class BatchKey(NamedTuple):
    rank: int
    step: int
    is_final_phase: bool


class BatchDataset(Dataset[tuple[torch.Tensor, Targets]]):
    def __init__(
        self,
        sources: Sequence[Source],
        recipe: Recipe,
        cache_count: int = 1,
        replay: Replay | None = None,
    ) -> None:
        """`cache_count` is the number of processes that cannot share the cache."""
        self._replay = replay
        sources = [source for source in sources if source.get_split("train")]
        if not sources:
            raise InputError(NO_TRAINING_SPLIT_MESSAGE)
        image_counts = np.array([len(source.get_split("train")) for source in sources])
        self.image_count = int(image_counts.sum())
        cache_sizes = recipe.cache_gb * 1e9 / cache_count * image_counts / self.image_count
        self._recipe = recipe
        self._caches = [
            ImageCache(source, recipe.classes, recipe.moving or [], recipe.input_size, cache_bytes)
            for source, cache_bytes in zip(sources, cache_sizes, strict=True)
        ]
        weights = np.array(
            [
                source.spec.weight or count / self.image_count
                for source, count in zip(sources, image_counts, strict=True)
            ]
        )
        self._source_probabilities = weights / weights.sum()
        self._echo_buffers: dict[ImageCache, deque[TrainingSample]] = {
            cache: deque(maxlen=ECHO_BUFFER_SIZE) for cache in self._caches
        }
        cutout_caches = self._caches if recipe.augment.paste else []
        self._cutouts = [cutout for cache in cutout_caches for cutout in cache.extract_cutouts()]

    def __getitem__(self, key: BatchKey) -> tuple[torch.Tensor, Targets]:
        """Return B×H×W×3 uint8 BGR crops and their targets."""
        rng = np.random.default_rng([self._recipe.seed, key.rank, key.step])
        replay_count = round(REPLAY_FRACTION * self._recipe.batch) if self._replay else 0
        source_indices = rng.choice(
            len(self._caches), self._recipe.batch - replay_count, p=self._source_probabilities
        )
        caches = [self._caches[index] for index in source_indices]
        crops = [self._draw_crop_or_mosaic(cache, key.is_final_phase, rng) for cache in caches]
        known = [cache.known_class_flags for cache in caches]
        if replay := self._replay:
            size = get_size_wh(crops[0].image)
            crops += [
                self._crop_sample(replay.sample, size, None, rng) for _ in range(replay_count)
            ]
            known += [replay.known_class_flags] * replay_count
        targets = Targets(
            xyxy=_pad_and_stack([crop.xyxy for crop in crops]).float(),
            class_ids=_pad_and_stack([crop.class_ids for crop in crops]),
            crowd=_pad_and_stack([crop.crowd for crop in crops]),
            known=torch.from_numpy(np.stack(known)),
            mask=torch.from_numpy(np.stack([crop.mask for crop in crops])),
        )
        return torch.from_numpy(np.stack([crop.image for crop in crops])), targets

    def _draw_crop_or_mosaic(
        self, cache: ImageCache, is_final_phase: bool, rng: np.random.Generator
    ) -> TrainingSample:
        """Return a crop or a mosaic. Its tiles share a source, and hence the known classes."""
        augment = self._recipe.augment
        width, height = augment.finish_crop if is_final_phase else augment.crop
        mosaic_probability = (
            augment.mosaic if cache.mosaic_probability is None else cache.mosaic_probability
        )
        if is_final_phase or rng.random() >= mosaic_probability:
            return self._draw_crop(cache, (width, height), rng)
        x, y = (rng.uniform(0.3, 0.7, 2) * (width, height)).astype(int).tolist()
        sizes = [(w, h) for h in (y, height - y) for w in (x, width - x)]
        return build_mosaic([self._draw_crop(cache, size, rng) for size in sizes])

    def _draw_crop(self, cache: ImageCache, size: Size, rng: np.random.Generator) -> TrainingSample:
        return self._crop_sample(self._draw_echoed_sample(cache, rng), size, cache, rng)

    def _crop_sample(
        self,
        sample: TrainingSample,
        size: Size,
        cache: ImageCache | None,
        rng: np.random.Generator,
    ) -> TrainingSample:
        """Crop at a random scale and position, often around a box of a class rare in `cache`."""
        augment = self._recipe.augment
        scale = np.exp(rng.uniform(*np.log(sorted(augment.scale))) + rng.normal(0, 0.05, 2))
        center_xy = rng.uniform(0, get_size_wh(sample.image))
        if cache and len(sample.xyxy) and rng.random() < augment.focus:
            rarity = cache.rarity[sample.class_ids].clip(max=10 * cache.rarity.min())
            box_index = rng.choice(len(rarity), p=rarity / rarity.sum())
            low, high = sample.xyxy[box_index].reshape(2, 2)
            if rng.random() < 0.5:  # half of the objects larger than the crop are scaled to fit
                scale *= min(1, (size / (scale * (high - low))).min())
            center_xy = (low + high) / 2 + rng.uniform(-0.35, 0.35, 2) * size / scale
        flips = np.where(rng.random(2) < (augment.flip, augment.flip_vertical), -1, 1)
        return crop_sample(sample, size, scale * flips, center_xy)

    def _draw_echoed_sample(self, cache: ImageCache, rng: np.random.Generator) -> TrainingSample:
        """Return a new enhanced sample or, as often as `echo.images` asks, a recent one."""
        use_count, recent = self._recipe.echo.images, self._echo_buffers[cache]
        if use_count == 1:
            return self._draw_enhanced_sample(cache, rng)
        if len(recent) >= ECHO_BUFFER_SIZE // 4 and rng.random() * use_count > 1:
            return recent[rng.integers(len(recent))]
        recent.append(self._draw_enhanced_sample(cache, rng))
        return recent[-1]

    def _draw_enhanced_sample(self, cache: ImageCache, rng: np.random.Generator) -> TrainingSample:
        """Draw, augment and enhance an image. As at inference, enhancement precedes any crop."""
        augment, sample = self._recipe.augment, cache.draw_sample(rng)
        if self._cutouts and rng.random() < augment.paste:
            sample = paste_cutout(sample, self._cutouts[rng.integers(len(self._cutouts))], rng)
        image = sample.image
        if rng.random() < augment.water:
            image = augment_water_appearance(image, rng)
        if augment.video and rng.random() < augment.video:
            image = add_video_artifact(image, rng)
        if rng.random() < augment.grey:
            image = convert_to_bgr(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))
        return sample._replace(image=enhance(image, self._recipe.enhance))


def _pad_and_stack(arrays: Sequence[NDArray[np.generic]]) -> torch.Tensor:
    """Stack `arrays`, padding their first axis with zeros to the longest."""
    return pad_sequence([torch.from_numpy(array) for array in arrays], batch_first=True)
