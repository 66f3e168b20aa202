"""Whether a data set's boxes refer to its images before or after their EXIF rotation."""

from dataclasses import replace

from underwater_detect.core.errors import FrameError
from underwater_detect.core.images import read_image_size
from underwater_detect.core.types import Size, has_same_aspect_ratio
from underwater_detect.datasets.sample import DatasetLabels, Sample


def is_transposed(declared_wh: Size, size_wh: Size) -> bool:
    """Whether `declared_wh` has the aspect ratio of `size_wh` only after a 90° rotation."""
    fits_rotated = has_same_aspect_ratio(declared_wh, (size_wh[1], size_wh[0]))
    return fits_rotated and not has_same_aspect_ratio(declared_wh, size_wh)


def resolve_exif_orientation(labels: DatasetLabels) -> DatasetLabels:
    """Set `apply_exif` on each sample from the size that its label declares.

    A size cannot reveal a 180° rotation, or any rotation of a square image. Those images follow
    the rest of the data set if it is unanimous, and are otherwise rotated.
    """
    samples, skipped = [], list(labels.skipped)
    for sample in labels.samples:
        if not _conflicts_with_label(sample, apply_exif=True):
            samples.append(sample)
        elif not _conflicts_with_label(sample, apply_exif=False):
            samples.append(replace(sample, apply_exif=False))
        else:
            width, height = read_image_size(sample.image_path)
            skipped.append(
                f"{sample.image_path}: it is {width}×{height}, but its label declares the "
                "transposed size; rotate the image or correct the label"
            )
    if not all(sample.apply_exif for sample in samples) and not any(
        _conflicts_with_label(sample, apply_exif=False) for sample in samples
    ):
        samples = [replace(sample, apply_exif=False) for sample in samples]
    return DatasetLabels(labels.names, samples, skipped)


def _conflicts_with_label(sample: Sample, apply_exif: bool) -> bool:
    """Whether the image, with or without its EXIF rotation, is transposed relative to its label."""
    if sample.declared_size_wh is None:
        return False
    try:
        size_wh = read_image_size(sample.image_path, apply_exif)
    except FrameError:  # reported when the image is decoded
        return False
    return is_transposed(sample.declared_size_wh, size_wh)
