"""A `Result` as messages by topic, for the detector node and for output bags."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from underwater_detect.measurement.box_geometry import MetricBoxes
from underwater_detect.messages.builder import DETECTIONS, IMAGE_MARKER, MessageBuilder
from underwater_detect.messages.image_decoder import COMPRESSED_IMAGE, IMAGE
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.visualization import draw_result

# In the order of publication: small messages first, so that images do not delay them.
BOX_TOPICS = {"detections": DETECTIONS, "annotations": IMAGE_MARKER}
IMAGE_TOPICS = {
    "dynamic_mask": IMAGE,
    "image_enhanced": IMAGE,
    "image_static": IMAGE,
    "image_annotated": IMAGE,
    "image_annotated/compressed": COMPRESSED_IMAGE,
}
TOPICS = BOX_TOPICS | IMAGE_TOPICS


def build_topic_messages(
    builder: MessageBuilder,
    topics: Iterable[str],
    header: Any,
    result: Result,
    metric_boxes: MetricBoxes | None = None,
) -> Iterator[tuple[str, Any]]:
    """Yield (topic, message) for each of `topics` that has data."""
    get_annotated = cache(lambda: draw_result(result))
    factories: dict[str, Callable[[], Any]] = {
        "detections": lambda: builder.build_detections(header, result.detections, metric_boxes),
        "dynamic_mask": lambda: builder.build_image(header, result.mask),
        "image_static": lambda: builder.build_image(header, result.static_image),
        "image_enhanced": lambda: builder.build_image(header, result.enhanced),
        "image_annotated": lambda: builder.build_image(header, get_annotated()),
        "image_annotated/compressed": lambda: builder.build_compressed_image(
            header, get_annotated()
        ),
        "annotations": lambda: builder.build_box_marker(header, result.detections),
    }
    if result.dynamic_mask is None:  # an empty mask would report a static scene
        del factories["dynamic_mask"], factories["image_static"]
    return ((topic, factories[topic]()) for topic in topics if topic in factories)
