"""RootSIFT features, their matches, and image retrieval.

OpenCV's SIFT and matching by one matrix product are several times faster on a CPU than COLMAP's.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Image
from underwater_detect.reconstruction.contrast import normalize_contrast

CONTRAST_SIGMA = 0.02  # as a fraction of the long side
CONTRAST_THRESHOLD = 0.03
MAX_DISTANCE_RATIO = 0.85
DESCRIPTOR_SCALE = 512  # COLMAP's, from unit length to uint8
VLAD_WORD_COUNT, VLAD_TRAINING_IMAGE_COUNT, VLAD_SAMPLES_PER_IMAGE = 32, 50, 200

Descriptors = NDArray[np.uint8]  # N×128


def extract_features(
    image: Image, mask: Image, max_count: int
) -> tuple[NDArray[np.float32], Descriptors]:
    """Return N×2 positions, with pixel centers at 0.5, and descriptors where `mask` is 0."""
    normalized = normalize_contrast(image, CONTRAST_SIGMA * max(image.shape))
    is_static = cv2.bitwise_not(mask)
    # OpenCV applies the limit on the count before the mask.
    count = round(max_count / max(cv2.countNonZero(is_static) / is_static.size, 0.3))
    sift = cv2.SIFT.create(count, contrastThreshold=CONTRAST_THRESHOLD, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(normalized, is_static)
    if not keypoints:
        return np.empty((0, 2), np.float32), np.empty((0, 128), np.uint8)
    root_descriptors = np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-9))
    return (
        np.array([keypoint.pt for keypoint in keypoints], np.float32) + np.float32(0.5),
        np.clip(DESCRIPTOR_SCALE * root_descriptors + 0.5, 0, 255).astype(np.uint8),
    )


def match_descriptors(first: Descriptors, second: Descriptors) -> NDArray[np.uint32]:
    """Return M×2 indices of the one-to-one nearest neighbors that pass the ratio test."""
    if min(len(first), len(second)) < 2:
        return np.empty((0, 2), np.uint32)
    similarities = _normalize_rows(first) @ _normalize_rows(second).T
    rows, nearest = np.arange(len(first)), similarities.argmax(axis=1)
    best = similarities[rows, nearest]
    is_mutual = best >= similarities.max(axis=0)[nearest]
    similarities[rows, nearest] = -1
    # The squared distance between unit vectors is 2 * (1 - similarity).
    is_distinct = 1 - best < MAX_DISTANCE_RATIO**2 * (1 - similarities.max(axis=1))
    return np.column_stack([rows, nearest])[is_mutual & is_distinct].astype(np.uint32)


def compute_global_descriptors(
    image_count: int, read_descriptors: Callable[[int], Descriptors]
) -> NDArray[np.float32]:
    """Return one unit VLAD vector per image, from a vocabulary trained on these images."""
    rng = np.random.default_rng(0)
    samples = np.vstack(
        [
            _normalize_rows(rng.permutation(read_descriptors(index))[:VLAD_SAMPLES_PER_IMAGE])
            for index in rng.permutation(image_count)[:VLAD_TRAINING_IMAGE_COUNT].tolist()
        ]
    )
    if len(samples) < VLAD_WORD_COUNT:
        return np.zeros((image_count, 1), np.float32)
    initial_labels = (np.arange(len(samples), dtype=np.int32) % VLAD_WORD_COUNT)[:, None]
    criteria = cv2.TERM_CRITERIA_MAX_ITER, 15, 0.0
    _, _, words = cv2.kmeans(
        samples, VLAD_WORD_COUNT, initial_labels, criteria, 1, cv2.KMEANS_USE_INITIAL_LABELS
    )
    vectors = np.empty((image_count, words.size), np.float32)
    for index in range(image_count):
        descriptors = _normalize_rows(read_descriptors(index))
        labels = (descriptors @ words.T - np.square(words).sum(axis=1) / 2).argmax(axis=1)
        one_hot_labels = np.eye(VLAD_WORD_COUNT, dtype=np.float32)[labels]
        vectors[index] = _normalize_rows(one_hot_labels.T @ (descriptors - words[labels])).ravel()
    return _normalize_rows(vectors - vectors.mean(axis=0))


def _normalize_rows(rows: NDArray[Any]) -> NDArray[np.float32]:
    rows = rows.astype(np.float32)
    normalized: NDArray[np.float32] = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
    return normalized
