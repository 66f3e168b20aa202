"""Train the shipped ORB vocabulary by hierarchical binary k-means.

python -m tools.build_vocabulary DATA/{urpc,duo,suim,aquarium,deepfish}/train
"""

import argparse
import lzma
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.images import is_image_file, limit_long_side, read_image
from underwater_detect.core.types import Image
from underwater_detect.slam.driver import DEFAULT_LONG_SIDE
from underwater_detect.slam.vocabulary import DEFAULT_VOCABULARY

BRANCHING_FACTORS = (10, 10, 16, 16)  # by level
KMEANS_ITERATIONS = 6
IMAGES_PER_DIRECTORY = 250
FEATURES_PER_IMAGE = 500
# ORB-SLAM3 matches features within the nodes that are four levels above the declared depth.
# Declaring six, as ORBvoc.txt does, selects the second level.
HEADER = "10 6 0 0"


def select_image_files(directory: Path) -> list[Path]:
    """Return evenly spaced images, without those in a `masks` directory."""
    files = sorted(
        file for file in directory.rglob("*") if is_image_file(file) and file.parent.name != "masks"
    )
    return files[:: max(len(files) // IMAGES_PER_DIRECTORY, 1)][:IMAGES_PER_DIRECTORY]


def train_vocabulary(images: Iterable[Image], branching_factors: Sequence[int]) -> str:
    """Return `HEADER`, then a line per node: parent id, leaf flag, 32 bytes, and IDF weight."""
    orb = cv2.ORB.create(FEATURES_PER_IMAGE, fastThreshold=7)
    features = (orb.detectAndCompute(image, None) for image in images)
    descriptor_sets = [descriptors for _, descriptors in features if descriptors is not None]
    descriptor_counts = [len(descriptors) for descriptors in descriptor_sets]
    descriptors = np.vstack(descriptor_sets).astype(np.uint8, copy=False)
    image_count = len(descriptor_sets)
    image_indices = np.repeat(np.arange(image_count), descriptor_counts)
    rng = np.random.default_rng(0)
    lines = [HEADER]  # a node's id is the index of its line
    pending_nodes = deque([(0, 1, np.arange(len(descriptors)))])
    while pending_nodes:
        parent_id, level, descriptor_indices = pending_nodes.popleft()
        centroids, labels = cluster_descriptors(
            descriptors[descriptor_indices], branching_factors[level - 1], rng
        )
        for label in np.unique(labels):
            member_indices = descriptor_indices[labels == label]
            is_leaf = level == len(branching_factors) or (level > 2 and len(member_indices) == 1)
            document_frequency = len(np.unique(image_indices[member_indices]))
            weight = np.log((image_count + 1) / document_frequency) if is_leaf else 0
            centroid_text = " ".join(map(str, centroids[label].tolist()))
            lines.append(f"{parent_id} {int(is_leaf)} {centroid_text} {weight:.2f}")
            if not is_leaf:
                pending_nodes.append((len(lines) - 1, level + 1, member_indices))
    return "\n".join(lines)  # a trailing newline would be parsed as another node


def cluster_descriptors(
    descriptors: NDArray[np.uint8], cluster_count: int, rng: np.random.Generator
) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Return K×32 centroids and N labels for N×32 `descriptors`. Centroid bits are majorities."""
    centroids = descriptors[rng.permutation(len(descriptors))[:cluster_count]]
    signed_bits = unpack_signed_bits(descriptors)
    for _ in range(KMEANS_ITERATIONS):
        labels = (signed_bits @ unpack_signed_bits(centroids).T).argmax(axis=1)
        one_hot_labels = np.eye(len(centroids), dtype=np.float32)[labels]
        centroids = np.packbits(one_hot_labels.T @ signed_bits > 0, axis=1)
    return centroids, labels


def unpack_signed_bits(descriptors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return N×256 values of ±0.5, whose dot product decreases with the Hamming distance."""
    return np.unpackbits(descriptors, axis=1).astype(np.float32) - np.float32(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=DEFAULT_VOCABULARY)
    options = parser.parse_args()
    files = [file for directory in options.directories for file in select_image_files(directory)]
    images = (limit_long_side(read_image(file), DEFAULT_LONG_SIDE) for file in files)
    text = train_vocabulary(images, BRANCHING_FACTORS)
    options.output.write_bytes(lzma.compress(text.encode()))
    print(f"Wrote {options.output}: {len(text.splitlines()) - 1} nodes from {len(files)} images.")


if __name__ == "__main__":
    main()
