"""The training images of one source: cached up to a memory limit, and sampled by class rarity."""

from collections import Counter
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.concurrency import map_threaded
from underwater_detect.core.images import convert_to_bgr, resize_long_side
from underwater_detect.core.types import get_size_wh
from underwater_detect.datasets.box_masks import read_box_mask
from underwater_detect.datasets.sample import Sample
from underwater_detect.datasets.source import Source, rename_label
from underwater_detect.datasets.suim import extract_untruncated_instances
from underwater_detect.training.augmentation.geometric import (
    Cutout,
    TrainingSample,
    build_mask_from_boxes,
)

MIN_CUTOUT_AREA_PX = 1500


class ImageCache:
    def __init__(
        self,
        source: Source,
        classes: Sequence[str],
        moving: Sequence[str],
        input_size: int,
        cache_bytes: float,
    ) -> None:
        self.samples = source.get_split("train")
        self.mosaic_probability = source.spec.mosaic
        self.known_class_flags = np.array(source.get_known_class_flags(classes))
        self._source, self._classes, self._moving = source, classes, moving
        self._is_dynamic_class = np.isin(classes, moving)
        self._class_ids = source.get_class_ids(classes)
        self._long_side = round(input_size * source.spec.zoom)
        self._cache: list[TrainingSample] = []
        for loaded in map_threaded(self._load_sample, self.samples):
            cache_bytes -= loaded.image.nbytes + loaded.mask.nbytes
            if cache_bytes < 0:
                break
            self._cache.append(loaded)

        class_ids_by_image = [self._get_class_ids(sample) for sample in self.samples]
        counts = Counter(index for ids in class_ids_by_image for index in ids)
        self.rarity = np.array([max(counts[index], 1) ** -0.5 for index in range(len(classes))])
        min_rarity = max(counts.values(), default=1) ** -0.5
        weights = [self.rarity[ids].max(initial=min_rarity) ** 0.5 for ids in class_ids_by_image]
        self._cumulative_weights = np.cumsum(weights)

    def _get_class_ids(self, sample: Sample) -> list[int]:
        return [self._class_ids[box.label] for box in sample.boxes if box.label in self._class_ids]

    def draw_sample(self, rng: np.random.Generator) -> TrainingSample:
        """Return a random uncropped, resized sample. Its arrays are shared: do not modify them."""
        threshold = rng.random() * self._cumulative_weights[-1]
        index = int(self._cumulative_weights.searchsorted(threshold))
        if index < len(self._cache):
            return self._cache[index]
        return self._load_sample(self.samples[index])

    def _load_sample(self, sample: Sample) -> TrainingSample:
        image = convert_to_bgr(resize_long_side(sample.read_image(), self._long_side))
        size = get_size_wh(image)
        boxes = [box for box in sample.boxes if box.label in self._class_ids]
        xyxy = np.reshape([box.xyxy for box in boxes], (-1, 4)) * (size * 2)
        class_ids = np.array(self._get_class_ids(sample), int)
        crowd = np.array([box.crowd for box in boxes], bool)
        if sample.color_mask_path:
            mask = self._source.load_dynamic_mask(sample, size, self._classes, self._moving)
        else:
            is_dynamic = self._is_dynamic_class[class_ids]
            is_background_known = bool(self.known_class_flags[self._is_dynamic_class].all())
            box_mask = read_box_mask(sample.box_mask_path, size) if sample.box_mask_path else None
            mask = build_mask_from_boxes(
                size, xyxy[is_dynamic], crowd[is_dynamic], is_background_known, box_mask
            )
        return TrainingSample(image=image, mask=mask, xyxy=xyxy, class_ids=class_ids, crowd=crowd)

    def extract_cutouts(self) -> Iterator[Cutout]:
        """Yield the dynamic objects that have a mask and do not touch the image border."""
        segmented_samples = [
            sample
            for sample in self.samples
            if sample.boxes and (sample.color_mask_path or sample.box_mask_path)
        ]
        for cutouts in map_threaded(
            lambda sample: list(self._extract_sample_cutouts(sample)), segmented_samples
        ):
            yield from cutouts

    def _extract_sample_cutouts(self, sample: Sample) -> Iterator[Cutout]:
        if not sample.color_mask_path:
            yield from _extract_isolated_boxes(self._load_sample(sample), self._is_dynamic_class)
            return
        for label, object_image, object_mask, source_image in extract_untruncated_instances(
            sample.image_path, sample.color_mask_path, MIN_CUTOUT_AREA_PX
        ):
            class_id = self._class_ids.get(rename_label(label, self._source.spec.rename))
            if class_id is not None and self._is_dynamic_class[class_id]:
                yield Cutout(
                    object_image, object_mask, class_id, np.array(cv2.mean(source_image)[:3])
                )


def _extract_isolated_boxes(
    sample: TrainingSample, is_dynamic_class: NDArray[np.bool_]
) -> Iterator[Cutout]:
    """Yield the dynamic objects whose box overlaps no other, so that its mask is theirs alone."""
    width, height = get_size_wh(sample.image)
    boxes, water_bgr = sample.xyxy.round().astype(int), np.array(cv2.mean(sample.image)[:3])
    for (x1, y1, x2, y2), class_id in zip(boxes.tolist(), sample.class_ids.tolist(), strict=True):
        overlap_count = ((boxes[:, :2] < (x2, y2)) & (boxes[:, 2:] > (x1, y1))).all(1).sum()
        is_object = sample.mask[y1:y2, x1:x2] == 1
        if (
            is_dynamic_class[class_id]
            and overlap_count == 1
            and min(x1, y1, width - x2, height - y2) > 1
            and np.count_nonzero(is_object) > MIN_CUTOUT_AREA_PX
        ):
            mask = np.where(is_object, 255, 0).astype(np.uint8)
            yield Cutout(sample.image[y1:y2, x1:x2].copy(), mask, class_id, water_bgr)
