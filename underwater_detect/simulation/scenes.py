"""Predefined sets of dynamic objects, and the demo's dive."""

from collections.abc import Sequence

from underwater_detect.core.types import Image
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.dynamic_objects import DynamicObject
from underwater_detect.simulation.textures import Sprite, fish, generate_debris, seabed


def school(sprites: Sequence[Sprite], length: float = 0.22) -> list[DynamicObject]:
    """Return one object per sprite, crossing the image at its own height, in alternate directions.

    `length` is the mean object length, as a fraction of the image's width.
    """
    return [
        DynamicObject(
            sprite=sprite,
            length=length * (1 + 0.15 * (index % 3 - 1)),
            center_xy=(0.5, (index + 0.7) / (len(sprites) + 0.4)),
            radius_xy=(0.4 * (-1) ** index, 0.06),
            period_s=15 + 2 * index,
            phase=-1.2 + 0.25 * index,
        )
        for index, sprite in enumerate(sprites)
    ]


def create_persistent_occluder(sprite: Sprite, length: float = 0.6) -> list[DynamicObject]:
    """Return a large, slow object that is visible in every frame: the worst case for SLAM."""
    occluder = DynamicObject(
        sprite=sprite,
        length=length,
        center_xy=(0.5, 0.5),
        radius_xy=(0.17, 0.12),
        period_s=11,
        phase=-1,
        tail_amplitude=0.01,
    )
    return [occluder]


def create_drifting_debris(texture: Image) -> list[DynamicObject]:
    """Return an object that belongs to no class, so that only its motion reveals it."""
    debris = DynamicObject(
        sprite=generate_debris(texture, seed=1),
        length=0.5,
        center_xy=(0.5, 0.5),
        radius_xy=(0.27, 0.14),
        period_s=7,
        phase=-1,
        tail_amplitude=0.005,
    )
    return [debris]


def create_demo_dive() -> Dive:
    sprites = [fish(seed) for seed in range(4)]
    return Dive(seabed(1400, seed=0), school(sprites), size_wh=(640, 360), speed=0.35)
