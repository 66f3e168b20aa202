"""The automatic 7:2:1 split of a data set that publishes none."""

import hashlib
import os
import random
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from underwater_detect.datasets.sample import Sample, Split

SplitVersion = Literal[1, 2]
TRAIN_END, VAL_END = 0.7, 0.9  # cumulative fractions


def assign_splits(samples: Sequence[Sample], version: SplitVersion) -> list[Sample]:
    """Keep the published splits; without any, split by the rule of `version`."""
    if any(sample.split for sample in samples):
        return [replace(sample, split=sample.split or "train") for sample in samples]
    splits = _split_by_shuffle(len(samples)) if version == 1 else _split_by_name_hash(samples)
    return [replace(sample, split=split) for sample, split in zip(samples, splits, strict=True)]


def _split_by_name_hash(samples: Sequence[Sample]) -> list[Split]:
    """Version 2: the split depends only on the image file's stem.

    The one exception keeps a tiny data set trainable: if no stem hashes to `train`, the stem with
    the lowest hash is assigned to it.
    """
    hashes = [_hash_to_unit_interval(sample.image_path.stem) for sample in samples]
    lowest = min(hashes, default=0.0)
    return [
        "train" if value == lowest else _select_split(value, TRAIN_END, VAL_END) for value in hashes
    ]


def _split_by_shuffle(sample_count: int) -> list[Split]:
    """Version 1: a seeded shuffle of the sample indices, which changes with `sample_count`."""
    ranks = random.Random(0).sample(range(sample_count), sample_count)
    train_end, val_end = max(round(TRAIN_END * sample_count), 1), round(VAL_END * sample_count)
    return [_select_split(rank, train_end, val_end) for rank in ranks]


def _select_split(value: float, train_end: float, val_end: float) -> Split:
    return "train" if value < train_end else "val" if value < val_end else "test"


def _hash_to_unit_interval(name: str) -> float:
    # macOS stores file names decomposed; NFC gives a copy of the data set the same hashes.
    digest = hashlib.sha256(os.fsencode(unicodedata.normalize("NFC", name))).digest()
    return int.from_bytes(digest[:8], "big") / 2**64
