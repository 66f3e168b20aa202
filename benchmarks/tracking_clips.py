"""Seeded clips of pasted animals, with their true boxes and identities.

Tuning and reporting clips have different seeds and different animals. All animals are from
validation images.
"""

import json
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.common import get_data_path, load_video_frames
from underwater_detect.core.images import list_image_files, resize_long_side
from underwater_detect.core.types import Image, compute_box_iou
from underwater_detect.datasets.suim import extract_untruncated_instances, find_mask_pairs
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.dynamic_objects import DynamicObject
from underwater_detect.simulation.scenes import school
from underwater_detect.simulation.textures import Sprite, seabed

SIZE_WH, FPS, FRAME_COUNT = (640, 360), 30, 210
SEEDS = {"tuning": (0, 2, 4, 6, 8), "reporting": (1, 3, 5)}  # the parity selects the animals
SCENES = ("school", "dive", "shaky dive", "video")
MIN_VISIBLE_RATIO = 0.5  # an animal that is hidden more than this need not be detected
# The components of SUIM's masks that show one whole fish (model-labelled). Others are shoals,
# turtles or repeats.
SINGLE_FISH_INDICES = (1, 3, 6, 13, 18, 20, 24, 26, 32, 35, 40, 41, 42, 44, 48, 51, 52, 57)
BENTHIC_CROP_COUNTS = {"echinus": 24, "starfish": 12}


class TrueBox(NamedTuple):
    identity: int
    class_name: str
    xyxy: tuple[int, int, int, int]
    is_required: bool


class Animal(NamedTuple):
    class_name: str
    draw: Callable[[Image, Image, int], float]  # image, mask, frame index; returns its full area


class Clip(NamedTuple):
    images: list[Image]
    true_boxes: list[list[TrueBox]]


@cache
def load_fish_sprites() -> list[Sprite]:
    files = [
        file
        for name in ("images", "masks")
        for file in list_image_files(get_data_path(f"suim/val/{name}"))
    ]
    sprites = [
        np.dstack([bgr, alpha])
        for paths in find_mask_pairs(files).items()
        for class_name, bgr, alpha, _ in extract_untruncated_instances(*paths, 6000)
        if class_name == "fish"
    ]
    return [sprites[index] for index in SINGLE_FISH_INDICES]


@cache
def load_benthic_crops() -> list[tuple[str, Image]]:
    """Return the large, isolated urchins and starfish of most contrast, with a 25% margin."""
    labels = json.loads(get_data_path("urpc/val.json").read_text())
    class_names = {category["id"]: category["name"] for category in labels["categories"]}
    crops = []
    for entry in labels["images"]:
        annotations = [item for item in labels["annotations"] if item["image_id"] == entry["id"]]
        xywh = np.array([item["bbox"] for item in annotations]).reshape(-1, 4)
        xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
        regions = xyxy + np.hstack([-xywh[:, 2:], xywh[:, 2:]]) / 4
        overlap_counts = np.count_nonzero(compute_box_iou(regions, xyxy), axis=1)
        for item, region, overlap_count in zip(annotations, regions, overlap_counts, strict=True):
            class_name, (x1, y1, x2, y2) = class_names[item["category_id"]], region.astype(int)
            is_inside = min(x1, y1, entry["width"] - x2, entry["height"] - y2) >= 0
            is_usable = is_inside and overlap_count == 1 and min(item["bbox"][2:]) >= 40
            if is_usable and class_name in BENTHIC_CROP_COUNTS:
                image = cv2.imread(str(get_data_path(f"urpc/{entry['file_name']}")))
                crops.append((class_name, image[y1:y2, x1:x2].copy()))
    crops.sort(key=lambda crop: -crop[1].std((0, 1)).mean())
    return [
        crop
        for class_name, count in BENTHIC_CROP_COUNTS.items()
        for crop in [crop for crop in crops if crop[0] == class_name][:count]
    ]


def sample_items(items: list, count: int, seed: int, rng: np.random.Generator) -> list:
    """Sample with replacement, since the members of a species look alike."""
    candidates = items[seed % 2 :: 2]
    return [candidates[index] for index in rng.choice(len(candidates), count)]


def compute_sprite_area(sprite: Sprite, length: float) -> float:
    scale = length * SIZE_WH[0] / max(sprite.shape[:2])
    return np.count_nonzero(sprite[..., 3]) * scale**2


def wrap_dynamic_object(dynamic_object: DynamicObject) -> Animal:
    def draw_animal(image: Image, mask: Image, index: int) -> float:
        dynamic_object.draw(image, mask, index / FPS)
        return compute_sprite_area(dynamic_object.sprite, dynamic_object.length)

    return Animal("fish", draw_animal)


def create_swimmer(sprite: Sprite, rng: np.random.Generator) -> Animal:
    """Return a fish that crosses the image once, at a varying speed and heading."""
    length, direction = rng.uniform(0.09, 0.22), rng.choice([-1, 1])
    times_s = np.arange(FRAME_COUNT) / FPS
    speeds = rng.uniform(0.08, 0.35) * (1 + 0.7 * np.sin(rng.uniform(1, 3) * times_s))
    headings = rng.uniform(-0.4, 0.4) + 0.5 * np.sin(
        rng.uniform(0.5, 2) * times_s + rng.uniform(0, 6)
    )
    steps = np.column_stack([direction * np.cos(headings), np.sin(headings)]) * speeds[:, None]
    path = np.cumsum(steps / FPS, axis=0)
    path += rng.uniform(0.25, 0.75, 2) - path[rng.integers(FRAME_COUNT)]

    def draw_animal(image: Image, mask: Image, index: int) -> float:
        dynamic_object = DynamicObject(sprite, length, tuple(path[index]), (1e-9 * direction, 0), 1)
        return wrap_dynamic_object(dynamic_object).draw(image, mask, index)

    return Animal("fish", draw_animal)


def follow_seabed(grayscales: list[Image], index: int, center_xy: np.ndarray) -> dict:
    """Return, by frame index, the position and scale of a seabed point of frame `index`."""
    offsets = np.mgrid[-24:25:12, -24:25:12].reshape(2, -1).T
    states = {index: (center_xy, 1.0)}
    for step in (1, -1):
        position, scale, velocity, current = center_xy, 1.0, np.zeros(2), index
        while 0 <= current + step < FRAME_COUNT and abs(position / SIZE_WH - 0.5).max() < 0.7:
            points = (position.clip(30, np.array(SIZE_WH) - 30) + offsets).astype(np.float32)
            moved = cv2.calcOpticalFlowPyrLK(
                grayscales[current], grayscales[current + step], points, None
            )[0]
            matrix = cv2.estimateAffinePartial2D(points, moved, ransacReprojThreshold=1)[0]
            if matrix is not None:
                velocity = matrix @ (*position, 1) - position
                scale *= np.hypot(*matrix[0, :2])
            position, current = position + velocity, current + step
            states[current] = position, float(np.clip(scale, 0.6, 1.6))
    return states


def create_benthic_animal(
    class_name: str, crop: Image, states: dict, background_bgr: np.ndarray, length_px: float
) -> Animal:
    """Return an animal that is blended into the seabed at `states`, in the seabed's color."""
    crop = resize_long_side(crop, round(1.5 * length_px))
    height, width = crop.shape[:2]
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    alpha = ((1 - np.hypot(x, y)) / 0.3).clip(0, 1)
    gains = background_bgr / np.maximum(crop[alpha == 0].mean(0), 20)
    box = np.maximum(abs(x), abs(y)) <= 2 / 3
    layers = np.dstack([(crop * gains).clip(0, 255), alpha, box]).astype(np.float32)

    def draw_animal(image: Image, mask: Image, index: int) -> float:
        if index not in states:
            return 1
        position, scale = states[index]
        origin = position - scale * np.array([width, height]) / 2
        matrix = np.column_stack([scale * np.eye(2), origin])
        weights = cv2.warpAffine(layers[..., 3].copy(), matrix, SIZE_WH)
        bgr = cv2.warpAffine(layers[..., :3].astype(np.uint8), matrix, SIZE_WH)
        image[:] = cv2.blendLinear(bgr, image, weights, 1 - weights)
        mask[cv2.warpAffine(layers[..., 4].copy(), matrix, SIZE_WH) > 0.5] = 255
        return np.count_nonzero(box) * scale**2

    return Animal(class_name, draw_animal)


def scatter_benthic_animals(
    backgrounds: list[Image], crops: list[tuple[str, Image]], rng: np.random.Generator
) -> list[Animal]:
    grayscales = [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in backgrounds]
    animals, all_states = [], []
    for class_name, crop in crops:
        index, center_xy = rng.integers(FRAME_COUNT), rng.uniform((0.1, 0.45), 0.9) * SIZE_WH
        neighbors = [states[index][0] for states in all_states if index in states]
        if all(np.hypot(*(center_xy - neighbor)) > 70 for neighbor in neighbors):
            all_states.append(follow_seabed(grayscales, index, center_xy))
            color = cv2.getRectSubPix(backgrounds[index], (60, 60), tuple(center_xy)).mean((0, 1))
            length_px = rng.uniform(36, 60)
            animals.append(
                create_benthic_animal(class_name, crop, all_states[-1], color, length_px)
            )
    return animals


def render_backgrounds(scene: str, seed: int) -> list[Image]:
    if scene == "video":
        frames = load_video_frames("reef", SIZE_WH, FRAME_COUNT)
        frames = [cv2.flip(frame, 1) for frame in frames] if seed % 2 else frames
        return frames[::-1] if seed // 2 % 2 else frames
    texture = seabed(1400, seed)
    if seed // 2 % 2:
        orthomosaic = cv2.imread(str(get_data_path("textures/orthomosaic_preview.jpg")))
        texture = orthomosaic[450:1120, 450:1200]  # excludes the black border
    return [view.image for view in Dive(texture, size_wh=SIZE_WH, seed=seed).views(FRAME_COUNT)]


def generate_shake(rng: np.random.Generator) -> list[np.ndarray]:
    """Return a 2×3 transform per frame: surge of up to 50 pixels, at 0.5 to 3 Hz."""
    frequencies_hz = np.array([0.5, 1.3, 3]) * rng.uniform(0.8, 1.2, (2, 3))
    phases = rng.uniform(0, 2 * np.pi, (2, 3))
    angles = 2 * np.pi * frequencies_hz * np.arange(FRAME_COUNT)[:, None, None] / FPS + phases
    offsets = np.sin(angles) @ (30, 15, 5) * (1, 0.55)
    return [
        np.column_stack([1.2 * np.eye(2), offset - np.array(SIZE_WH) / 10]) for offset in offsets
    ]


def render_clip(scene: str, seed: int) -> Clip:
    rng = np.random.default_rng([seed, SCENES.index(scene)])
    images = render_backgrounds(scene, seed)
    if scene == "school":
        sprites = sample_items(load_fish_sprites(), 6, seed, rng)
        animals = list(map(wrap_dynamic_object, school(sprites)))
    else:
        crops = sample_items(load_benthic_crops(), 9, seed, rng)
        animals = scatter_benthic_animals(images, crops, rng)
        sprites = sample_items(load_fish_sprites(), 7, seed, rng)
        animals += [create_swimmer(sprite, rng) for sprite in sprites]
    transforms = generate_shake(rng) if scene == "shaky dive" else [np.eye(2, 3)] * FRAME_COUNT
    true_boxes = []
    for index, transform in enumerate(transforms):
        identities, outlines = np.zeros(SIZE_WH[::-1], np.uint8), []
        for identity, animal in enumerate(animals, 1):
            mask = np.zeros_like(identities)
            area = animal.draw(images[index], mask, index) * transform[0, 0] ** 2
            if cv2.countNonZero(mask):
                mask = cv2.warpAffine(mask, transform, SIZE_WH, flags=cv2.INTER_NEAREST)
                identities[mask > 0] = identity
                outlines.append((identity, animal.class_name, cv2.boundingRect(mask), area))
        images[index] = cv2.warpAffine(images[index], transform, SIZE_WH)
        visible_areas = np.bincount(identities.ravel(), minlength=len(animals) + 1)
        true_boxes.append(
            [
                TrueBox(
                    identity=identity,
                    class_name=class_name,
                    xyxy=(x, y, x + width, y + height),
                    is_required=bool(visible_areas[identity] >= MIN_VISIBLE_RATIO * area),
                )
                for identity, class_name, (x, y, width, height), area in outlines
                if width
            ]
        )
    return Clip(images, true_boxes)
