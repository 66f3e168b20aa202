"""CVAT's XML export, for images or for video, converted to COCO's structure."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from lxml import etree

from underwater_detect.core.errors import InputError
from underwater_detect.datasets.coco import CocoAnnotation, CocoCategory, CocoFile, CocoImage
from underwater_detect.datasets.sample import validate_box

ROOT_TAG = "annotations"
AREA_SHAPES = ("box", "polygon", "ellipse", "mask")
AREA_LABEL_TYPES = ("any", "rectangle", "bbox", *AREA_SHAPES)
MAX_FRAME_COUNT = 1_000_000

ImageShapes = tuple[CocoImage, list[etree._Element]]


def is_cvat_video(root: etree._Element) -> bool:
    return root.find("image") is None


def convert_cvat(root: etree._Element, file: Path, skipped: list[str]) -> CocoFile:
    """Convert each shape to its bounding box. Shapes without an area are listed in `skipped`."""
    category_ids: dict[str, int] = {}
    for label in root.iterfind("meta//labels/label"):
        name = (label.findtext("name") or "").strip()
        if name and (label.findtext("type") or "any") in AREA_LABEL_TYPES:
            category_ids.setdefault(name, len(category_ids))
    images, annotations = [], []
    entries = _parse_frames(root, file) if is_cvat_video(root) else _parse_images(root, file)
    for image, shapes in entries:
        images.append(image)
        for shape in shapes:
            location = f"{file}, line {shape.sourceline}"
            if shape.tag not in AREA_SHAPES:
                skipped.append(f"{location}: a <{shape.tag!s}> has no bounding box")
                continue
            name = str(shape.xpath("string(@label | parent::track/@label)")).strip()
            if not name:
                raise InputError(f"{location}: the <{shape.tag!s}> needs a label attribute.")
            x1, y1, x2, y2 = xyxy = _compute_xyxy(shape, file)
            validate_box(name, xyxy, image.get_size_wh() or (np.inf, np.inf), location)
            category_id = category_ids.setdefault(name, len(category_ids))
            bbox = x1, y1, x2 - x1, y2 - y1
            annotations.append(
                CocoAnnotation(image_id=image.id, category_id=category_id, bbox=bbox)
            )
    categories = [CocoCategory(id=index, name=name) for name, index in category_ids.items()]
    return CocoFile(images=images, categories=categories, annotations=annotations)


def _parse_images(root: etree._Element, file: Path) -> Iterator[ImageShapes]:
    for index, element in enumerate(root.iterfind("image")):
        width, height = _parse_numbers(element, file, "@width", "@height", default="0")
        subset, name = element.get("subset", ""), element.get("name", "")
        file_name = f"{subset}/{name}" if subset else name  # a project has a directory per subset
        image = CocoImage(id=index, file_name=file_name, width=width, height=height, subset=subset)
        yield image, [shape for shape in element.iterfind("*") if shape.tag != "tag"]


def _parse_frames(root: etree._Element, file: Path) -> Iterator[ImageShapes]:
    """Yield every frame of the task, including those in which no track is visible."""
    if len(root.findall("meta//task")) > 1:
        raise InputError(f"{file} has the tracks of several videos. Export each CVAT task alone.")
    width, height = _parse_numbers(
        root, file, "meta//original_size/width", "meta//original_size/height", default="0"
    )
    start, stop = _parse_numbers(root, file, "meta//start_frame", "meta//stop_frame", default="-1")
    step_match = re.search(r"step=([1-9]\d*)", root.findtext("meta//frame_filter") or "")
    if stop - max(start, 0) >= MAX_FRAME_COUNT:
        raise InputError(f"{file}: stop_frame={stop:.0f} is over the limit of {MAX_FRAME_COUNT}.")
    indices = range(max(int(start), 0), int(stop) + 1, int(step_match[1]) if step_match else 1)
    shapes_by_index: dict[int, list[etree._Element]] = {index: [] for index in indices}
    for shape in root.iterfind("track/*"):
        if shape.get("outside") != "1":
            (index,) = _parse_numbers(shape, file, "@frame")
            shapes_by_index.setdefault(int(index), []).append(shape)
    for index, shapes in sorted(shapes_by_index.items()):
        file_name = f"frame_{index:06d}.png"
        yield CocoImage(id=index, file_name=file_name, width=width, height=height), shapes


def _compute_xyxy(shape: etree._Element, file: Path) -> list[float]:
    if shape.tag == "polygon":
        try:
            points = np.array([p.split(",") for p in shape.get("points", "").split(";")], float)
            x_values, y_values = points.T
        except ValueError as error:
            raise InputError(
                f"{file}, line {shape.sourceline}: points must have the form 'x,y;x,y;x,y'."
            ) from error
        return [x_values.min(), y_values.min(), x_values.max(), y_values.max()]
    if shape.tag == "mask":
        x, y, width, height = _parse_numbers(shape, file, "@left", "@top", "@width", "@height")
        return [x, y, x + width, y + height]
    (angle,) = np.radians(_parse_numbers(shape, file, "@rotation", default="0"))
    cos, sin = abs(np.cos(angle)), abs(np.sin(angle))
    if shape.tag == "ellipse":
        x, y, rx, ry = _parse_numbers(shape, file, "@cx", "@cy", "@rx", "@ry")
        half_width, half_height = np.hypot(rx * cos, ry * sin), np.hypot(rx * sin, ry * cos)
    else:
        x1, y1, x2, y2 = _parse_numbers(shape, file, "@xtl", "@ytl", "@xbr", "@ybr")
        x, y, rx, ry = (x1 + x2) / 2, (y1 + y2) / 2, abs(x2 - x1) / 2, abs(y2 - y1) / 2
        half_width, half_height = rx * cos + ry * sin, rx * sin + ry * cos
    return [float(v) for v in (x - half_width, y - half_height, x + half_width, y + half_height)]


def _parse_numbers(
    element: etree._Element, file: Path, *xpaths: str, default: str = ""
) -> list[float]:
    """Return the finite number at each of `xpaths`."""
    numbers = []
    for xpath in xpaths:
        text = str(element.xpath(f"string({xpath})")).strip() or default
        try:
            numbers.append(float(text))
        except ValueError:
            numbers.append(np.nan)
        if not np.isfinite(numbers[-1]):
            raise InputError(
                f"{file}, line {element.sourceline}: {xpath.lstrip('@')} must be a number, "
                f"not '{text}'."
            )
    return numbers
