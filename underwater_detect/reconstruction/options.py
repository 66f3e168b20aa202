"""The parameters of a reconstruction, and the check of its optional dependencies."""

import importlib
from typing import NamedTuple

from underwater_detect.core.errors import MissingExtraError, import_optional

OPEN3D_SYSTEM_LIBRARIES = "libegl1 libgl1 libidn2-0 libudev1 libusb-1.0-0 libx11-6"


class Quality(NamedTuple):
    long_side: int  # of the keyframes, in pixels; smaller images are not upscaled
    feature_count: int  # per keyframe
    neighbor_count: int  # the keyframes that each depth map is triangulated from
    voxel_size_px: float  # in a keyframe, at the median depth
    max_voxel_blocks: int  # bounds the memory of fusion: a larger scene gets larger voxels


QUALITIES = {
    "fast": Quality(
        long_side=960,
        feature_count=2500,
        neighbor_count=4,
        voxel_size_px=1.25,
        max_voxel_blocks=160_000,
    ),
    "high": Quality(
        long_side=1920,
        feature_count=6000,
        neighbor_count=6,
        voxel_size_px=1.75,
        max_voxel_blocks=500_000,
    ),
}


def check_dependencies() -> None:
    """Raise `MissingExtraError` with a remedy unless pycolmap and Open3D can be imported."""
    import_optional("pycolmap", "reconstruct")
    try:
        importlib.import_module("open3d")
    except (ImportError, OSError) as error:
        if not isinstance(error, ModuleNotFoundError):
            raise MissingExtraError(
                f"Open3D cannot load a system library ({error}). It needs no display. "
                f"Run: sudo apt install {OPEN3D_SYSTEM_LIBRARIES}"
            ) from error
        import_optional("open3d", "reconstruct")
