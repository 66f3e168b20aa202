"""Deinterlacing from one field, so that an image shows one instant and waits for no later frame."""

from collections.abc import Callable
from typing import cast

import av
import av.filter
import cv2
import numpy as np

from underwater_detect.core.types import Image


def convert_deinterlaced(frame: av.VideoFrame, convert: Callable[[av.VideoFrame], Image]) -> Image:
    """Return `convert(frame)`, with its odd rows interpolated if it is flagged as interlaced."""
    if not frame.interlaced_frame:
        return convert(frame)
    field = convert(_extract_top_field(frame))
    image = np.repeat(field, 2, axis=0)
    if len(field) > 1:
        image[1:-1:2] = cv2.addWeighted(field[:-1], 0.5, field[1:], 0.5, 0)
    return image[: frame.height]


def _extract_top_field(frame: av.VideoFrame) -> av.VideoFrame:
    """This precedes color conversion, which would mix the two fields' subsampled chroma."""
    graph = av.filter.Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/1",
        colorspace=str(int(frame.colorspace)),
        range=str(int(frame.color_range)),
    )
    graph.link_nodes(source, graph.add("field", "top"), graph.add("buffersink")).configure()
    graph.push(frame)
    return cast(av.VideoFrame, graph.pull())
