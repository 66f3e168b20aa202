"""A set of tracks that are taken for one animal."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2

from underwater_detect.core.images import compute_resized_size, encode_image
from underwater_detect.core.types import Frame, Image, get_size_wh

THUMBNAIL_LONG_SIDE_PX = 112


class Thumbnail(NamedTuple):
    score: float
    frame_name: str
    jpeg: bytes


@dataclass(kw_only=True, eq=False, slots=True)
class Individual:
    track_ids: list[int]  # empty for an untracked box
    first_frame_index: int
    last_frame_index: int = 0
    number: int = 0  # from 1; 0 until it is counted
    class_name: str = ""  # fixed when it is counted
    is_confirmed: bool = False
    thumbnail: Thumbnail = field(default=Thumbnail(-1, "", b""))  # at the highest score
    score_sum_by_class: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    distinct_individuals: set["Individual"] = field(default_factory=set)  # seen in the same frame

    def add_detection(self, frame: Frame, class_name: str, score: float, xyxy: list[float]) -> None:
        self.last_frame_index = frame.index
        self.score_sum_by_class[class_name] += score
        if score > self.thumbnail.score:
            self.thumbnail = Thumbnail(score, frame.name, _encode_thumbnail(frame.image, xyxy))

    def add_distinct_individuals(self, individuals: set["Individual"]) -> None:
        for individual in individuals - self.distinct_individuals - {self}:
            individual.distinct_individuals.add(self)
            self.distinct_individuals.add(individual)

    def merge_individual(self, other: "Individual") -> None:
        """Take over the tracks of `other`, which must not be used afterwards."""
        self.track_ids += other.track_ids
        self.first_frame_index = min(self.first_frame_index, other.first_frame_index)
        self.last_frame_index = max(self.last_frame_index, other.last_frame_index)
        self.is_confirmed |= other.is_confirmed
        self.thumbnail = max(self.thumbnail, other.thumbnail)
        for class_name, score_sum in other.score_sum_by_class.items():
            self.score_sum_by_class[class_name] += score_sum
        self.add_distinct_individuals(other.distinct_individuals)
        other.remove_references()

    def remove_references(self) -> None:
        for individual in self.distinct_individuals:
            individual.distinct_individuals.discard(self)
        self.distinct_individuals.clear()


def _encode_thumbnail(image: Image, xyxy: list[float]) -> bytes:
    x1, y1, x2, y2 = map(int, xyxy)
    margin = max(x2 - x1, y2 - y1) // 8 + 2
    crop = image[max(y1 - margin, 0) : y2 + margin, max(x1 - margin, 0) : x2 + margin]
    size_wh = compute_resized_size(get_size_wh(crop), THUMBNAIL_LONG_SIDE_PX)
    return encode_image(cv2.resize(crop, size_wh), ".jpg")
