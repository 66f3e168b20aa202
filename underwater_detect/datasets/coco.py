"""COCO annotation files, such as those of DUO and RUOD."""

import json
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from underwater_detect.core.errors import InputError
from underwater_detect.core.types import Size
from underwater_detect.datasets.sample import (
    Box,
    DatasetLabels,
    ImageIndex,
    Sample,
    infer_split,
    read_sample_size,
    validate_box,
    validate_declared_size,
)


class CocoImage(BaseModel):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None
    subset: Any = None  # CVAT's name for the image's split

    def get_size_wh(self) -> Size | None:
        return validate_declared_size(self.width, self.height)


class CocoCategory(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    id: int
    name: str = Field(min_length=1)


class CocoAnnotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    iscrowd: bool = False


class CocoFile(BaseModel):
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[CocoAnnotation] = []


def load_coco(file: Path) -> CocoFile | None:
    """Parse `file`. Return None if it is JSON without a top-level `images` key."""
    try:
        content = json.loads(file.read_bytes())
        if not isinstance(content, dict) or "images" not in content:
            return None
        return CocoFile.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        location = ".".join(map(str, problem["loc"]))
        raise InputError(f"{file}, {location}: {problem['msg']}. Correct or delete it.") from error
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}") from error


def extract_coco_boxes(coco: CocoFile, file: Path, sizes: dict[str, Size]) -> dict[str, list[Box]]:
    """Return the boxes by image id, for the images whose (width, height) is in `sizes`."""
    names = {category.id: category.name for category in coco.categories}
    image_ids = {str(image.id) for image in coco.images}
    boxes: dict[str, list[Box]] = {image_id: [] for image_id in sizes}
    for index, annotation in enumerate(coco.annotations):
        location, image_id = f"{file}, annotations.{index}", str(annotation.image_id)
        if annotation.category_id not in names or image_id not in image_ids:
            raise InputError(
                f"{location}: category_id={annotation.category_id} or "
                f"image_id={image_id} is not listed in the file. Correct or delete the annotation."
            )
        if image_id in sizes:
            x, y, width, height = annotation.bbox
            xyxy, name = (x, y, x + width, y + height), names[annotation.category_id]
            boxes[image_id].append(
                validate_box(name, xyxy, sizes[image_id], location, annotation.iscrowd)
            )
    return boxes


def read_coco(root: Path, files: dict[Path, CocoFile], index: ImageIndex) -> DatasetLabels:
    labels = DatasetLabels([])
    for file, coco in files.items():
        file_split = infer_split(file.relative_to(root))
        samples, sizes = {}, {}
        for image in coco.images:
            declared_path = Path(PureWindowsPath(image.file_name).as_posix())
            image_path = index.find_image(declared_path.stem, file, declared_path)
            if image_path is None:
                labels.skipped.append(f"{file}: there is no image '{image.file_name}'")
                continue
            split = infer_split(Path(str(image.subset or ""))) or file_split
            declared_wh = image.get_size_wh()
            samples[str(image.id)] = Sample(image_path, (), split, declared_size_wh=declared_wh)
            sizes[str(image.id)] = declared_wh or read_sample_size(image_path)
        for image_id, boxes in extract_coco_boxes(coco, file, sizes).items():
            labels.samples.append(replace(samples[image_id], boxes=tuple(boxes)))
        labels.names += [category.name for category in coco.categories]
    return labels
