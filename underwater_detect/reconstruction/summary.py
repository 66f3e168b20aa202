"""The content of `summary.json`. docs/reconstruction.md describes each field."""

from typing import Literal

from pydantic import BaseModel

SUMMARY_FILE = "summary.json"
Scale = Literal["metric", "arbitrary"]


class OrthomosaicGeometry(BaseModel):
    top_left_xy: list[float]
    pixel_size: float


class ModelSummary(BaseModel):
    directory: str  # relative to the output directory
    frames: list[str]
    reprojection_error_px: float
    scale: Scale
    scale_source: str | None
    points: int = 0
    faces: int = 0
    voxel_size: float | None = None
    area: float | None = None
    orthomosaic: OrthomosaicGeometry | None = None
    objects: dict[str, int] = {}
    density_per_m2: dict[str, float] | None = None


class Summary(BaseModel):
    format_version: int = 1
    complete: bool
    input: str
    frames: int
    keyframes: int
    registered_frames: int
    reprojection_error_px: float
    scale: Scale
    points: int
    faces: int
    poses: str
    calibration: Literal["given", "estimated"]
    quality: str
    masks: bool
    unregistered_frames: list[str]
    skipped_frames: list[str]
    warnings: list[str]
    models: list[ModelSummary]
    seconds: float
