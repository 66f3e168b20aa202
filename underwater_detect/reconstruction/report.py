"""`report.html`: a self-contained page with the orthomosaic and a 3D view of the first model."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.images import limit_long_side
from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.processing.report import render_template
from underwater_detect.reconstruction.summary import Summary
from underwater_detect.reconstruction.surface import Surface
from underwater_detect.reconstruction.views import View

TEMPLATES_DIRECTORY = Path(__file__).parent / "templates"
MAX_POINT_COUNT = 400_000
ORTHOMOSAIC_LONG_SIDE = 2000
PALETTE = ("#ff5c5c", "#ffd23f", "#d98cff", "#5cff9d", "#ff9f40", "#ff7ac8")


def build_report_context(surface: Surface, views: list[View]) -> dict[str, Any]:
    """Return what the page shows of a model. Its size does not depend on the model's."""
    vertices, height_map = surface.mesh.vertices, surface.height_map
    indices = np.random.default_rng(0).permutation(len(vertices))[:MAX_POINT_COUNT]
    center = np.percentile(vertices[indices], (2, 98), axis=0).mean(axis=0)
    radius = float(np.abs(vertices[indices] - center).max())
    camera_centers = np.array([view.center for view in views])
    positions = np.array([each.position for each in surface.objects]).reshape(-1, 3)
    class_names = sorted({each.class_name for each in surface.objects})
    colors = {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(class_names)}
    trajectory_xy = height_map.convert_to_pixels(camera_centers)
    size_wh = surface.orthomosaic.shape[1::-1]
    corners_xy = np.vstack([trajectory_xy, (0, 0), size_wh])
    marker_radius = float(np.ptp(corners_xy, axis=0).max()) / 150
    preview = limit_long_side(surface.orthomosaic, ORTHOMOSAIC_LONG_SIDE)
    quantized_points = np.rint((vertices[indices] - center) / radius * 32767).astype("<i2")
    return {
        "orthomosaic": _encode_base64(
            cv2.imencode(".webp", preview, [cv2.IMWRITE_WEBP_QUALITY, 85])[1]
        ),
        "size_wh": size_wh,
        "view_box": [
            *(corners_xy.min(axis=0) - 2 * marker_radius).tolist(),
            *(np.ptp(corners_xy, axis=0) + 4 * marker_radius).tolist(),
        ],
        "marker_radius": marker_radius,
        "trajectory_xy": trajectory_xy.round(1).tolist(),
        "objects": list(
            zip(surface.objects, height_map.convert_to_pixels(positions).tolist(), strict=True)
        ),
        "class_colors": colors,
        "scene": {
            "positions": _encode_base64(quantized_points),
            "colors": _encode_base64(surface.colors[indices, ::-1]),
            "spacing": surface.mesh.voxel_size * (len(vertices) / len(indices)) ** 0.5 / radius,
            "trajectory": ((camera_centers - center) / radius).round(4).tolist(),
            "objects": ((positions - center) / radius).round(4).tolist(),
            "objectColors": [colors[each.class_name] for each in surface.objects],
        },
    }


def write_report(output: OutputWriter, summary: Summary, context: dict[str, Any]) -> None:
    script = (TEMPLATES_DIRECTORY / "viewer.js").read_text("utf-8")
    render_template(
        TEMPLATES_DIRECTORY / "reconstruction.html",
        output,
        title=Path(summary.input).name,
        summary=summary,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **context,
    )


def _encode_base64(array: NDArray[Any]) -> str:
    return base64.b64encode(array.tobytes()).decode()
