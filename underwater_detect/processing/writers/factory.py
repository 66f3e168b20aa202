"""The optional outputs that `run --save` selects."""

from collections.abc import Callable, Sequence

from underwater_detect.core.output_directory.manifest import OutputWriter
from underwater_detect.pipeline.pipeline import Pipeline
from underwater_detect.processing.writers.bag import ResultBagWriter
from underwater_detect.processing.writers.base import ResultWriter
from underwater_detect.processing.writers.directories import (
    ColmapWriter,
    ImageDirectoryWriter,
    YoloDatasetWriter,
)
from underwater_detect.processing.writers.video import AnnotatedVideoWriter

OUTPUT_ENTRIES = {  # each `--save` value, and its file or subdirectory
    "masks": "masks",
    "static": "static",
    "enhanced": "enhanced",
    "video": "annotated.mp4",
    "bag": "bag",
    "colmap": "colmap",
    "dataset": "dataset",
}
OUTPUTS_REQUIRING_MASKS = {"masks", "static", "colmap"}


def create_optional_writer(
    kind: str, output: OutputWriter, pipeline: Pipeline, dataset_frames: Sequence[range]
) -> ResultWriter:
    """Open the writer for `kind`, a key of `OUTPUT_ENTRIES`."""
    name, class_names = OUTPUT_ENTRIES[kind], pipeline.card.classes
    factories: dict[str, Callable[[], ResultWriter]] = {
        "masks": lambda: ImageDirectoryWriter(output, name, lambda result: result.mask),
        "static": lambda: ImageDirectoryWriter(output, name, lambda result: result.static_image),
        "enhanced": lambda: ImageDirectoryWriter(
            output, name, lambda result: result.enhanced_full_size
        ),
        "video": lambda: AnnotatedVideoWriter(output.open_stream(name)),
        "bag": lambda: ResultBagWriter(output, name, class_names, pipeline.settings.confidence),
        "colmap": lambda: ColmapWriter(output, name),
        "dataset": lambda: YoloDatasetWriter(output, name, class_names, dataset_frames),
    }
    return factories[kind]()
