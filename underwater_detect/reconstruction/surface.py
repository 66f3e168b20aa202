"""Depth maps to a colored mesh, an orthomosaic and objects."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.types import Image
from underwater_detect.reconstruction.coloring import color_points
from underwater_detect.reconstruction.fusion import Mesh, fuse_depth_maps
from underwater_detect.reconstruction.objects import StaticObject, locate_objects
from underwater_detect.reconstruction.options import Quality
from underwater_detect.reconstruction.orthomosaic import HeightMap
from underwater_detect.reconstruction.progress import ProgressFactory
from underwater_detect.reconstruction.views import View

MIN_VERTEX_COUNT = 5000


class Surface(NamedTuple):
    mesh: Mesh
    colors: NDArray[np.uint8]  # N×3 BGR, by vertex
    height_map: HeightMap
    orthomosaic: Image  # BGRA
    objects: list[StaticObject]


def build_surface(
    views: list[View], quality: Quality, show_progress: ProgressFactory
) -> Surface | None:
    """Return None if too few of the depths agree."""
    mesh = fuse_depth_maps(views, quality, show_progress)
    vertex_count = len(mesh.vertices)
    if vertex_count < MIN_VERTEX_COUNT:
        return None
    height_map = HeightMap(mesh)
    points = np.vstack([mesh.vertices, height_map.get_points()])
    colors, is_colored = color_points(points, views, show_progress)
    return Surface(
        mesh=mesh,
        colors=colors[:vertex_count],
        height_map=height_map,
        orthomosaic=height_map.render_image(colors[vertex_count:], is_colored[vertex_count:]),
        objects=locate_objects(views),
    )
