"""From a YOLO segmentation model's instance masks to one map of logits."""

import math

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.mask_logits import BACKGROUND_LOGIT
from underwater_detect.core.types import Size


def decode_instance_logits(
    outputs: dict[str, NDArray[np.float32]], anchors: NDArray[np.int64], padded_size_wh: Size
) -> NDArray[np.float32]:
    """Return the h×w union of a YOLO segmentation model's masks, each cropped to its box."""
    prototypes = outputs["prototypes"]
    logits = np.full(prototypes.shape[1:], BACKGROUND_LOGIT, np.float32)
    for anchor in anchors:
        box = (outputs["boxes"][anchor] * prototypes.shape[2] / padded_size_wh[0]).clip(0)
        rows, columns = np.s_[int(box[1]) : math.ceil(box[3]), int(box[0]) : math.ceil(box[2])]
        instance = np.tensordot(outputs["coefficients"][anchor], prototypes[:, rows, columns], 1)
        logits[rows, columns] = np.maximum(logits[rows, columns], instance)
    return logits
