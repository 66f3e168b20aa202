"""Draw a result's boxes, labels and mask on its image."""

import zlib

import cv2
import numpy as np

from underwater_detect.core.images import convert_to_bgr, resize_long_side
from underwater_detect.core.types import NO_TRACK_ID, Image, get_size_wh
from underwater_detect.pipeline.result import Result

Color = tuple[int, int, int]  # BGR

MASK_COLOR = (200, 60, 255)
MASK_OPACITY = 0.4
PALETTE = (
    (0, 215, 255),
    (255, 255, 255),
    (80, 255, 120),
    (60, 150, 255),
    (255, 230, 90),
    (255, 170, 220),
    (150, 255, 235),
    (160, 160, 255),
)
FONT = cv2.FONT_HERSHEY_SIMPLEX
FONT_SCALE = 0.4


def get_class_color(class_name: str) -> Color:
    return PALETTE[zlib.crc32(class_name.encode()) % len(PALETTE)]


def draw_label(image: Image, text: str, bottom_left_xy: tuple[int, int], color: Color) -> None:
    """Draw black `text` on a rectangle of `color`, in place, shifted to lie inside `image`."""
    (width, height), _ = cv2.getTextSize(text, FONT, FONT_SCALE, 1)
    x = max(min(bottom_left_xy[0], image.shape[1] - width - 4), 0)
    y = max(bottom_left_xy[1], height + 6)
    cv2.rectangle(image, (x, y - height - 6), (x + width + 4, y), color, cv2.FILLED)
    cv2.putText(image, text, (x + 2, y - 3), FONT, FONT_SCALE, (0, 0, 0), 1, cv2.LINE_AA)


def draw_box(image: Image, xyxy: list[int], label: str, color: Color) -> None:
    x1, y1, x2, y2 = xyxy
    cv2.rectangle(image, (x1, y1), (x2, y2), color, 1)
    draw_label(image, label, (x1, y1), color)


def draw_result(result: Result, long_side: int = 960) -> Image:
    """Return a new H×W×3 BGR uint8 image, at most `long_side` pixels, with the mask and boxes."""
    resized_image = resize_long_side(result.image, min(long_side, max(result.size_wh)))
    canvas = convert_to_bgr(resized_image).copy()
    if result.dynamic_mask is not None:
        blend_matrix = np.column_stack(
            [np.eye(3) * (1 - MASK_OPACITY), np.array(MASK_COLOR) * MASK_OPACITY]
        )
        mask = result.render_mask(get_size_wh(canvas))
        cv2.copyTo(cv2.transform(canvas, blend_matrix), mask, canvas)
    detections = result.detections[::-1]  # the highest score is drawn last
    boxes = (detections.xyxy * canvas.shape[1] / result.size_wh[0]).round().astype(int).tolist()
    for xyxy, (name, score, _, track_id) in zip(boxes, detections.rows(), strict=True):
        track_suffix = "" if track_id == NO_TRACK_ID else f" #{track_id}"
        draw_box(canvas, xyxy, f"{name}{track_suffix} {score:.2f}", get_class_color(name))
    return canvas
