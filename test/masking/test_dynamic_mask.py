import numpy as np

from underwater_detect.core.types import Detections
from underwater_detect.masking.dynamic_mask import add_boxes_to_logits


def test_add_boxes_weak_silhouette_is_masked_instead_of_an_ellipse():
    logits = np.full((40, 40), -9, np.float32)
    is_animal = np.zeros((40, 40), bool)
    is_animal[10:30, 10:30] = np.tri(20, dtype=bool)
    logits[is_animal] = -1
    detections = Detections(
        xyxy=np.array([[40, 40, 120, 120]], np.float32), moving=np.array([True])
    )
    is_masked = add_boxes_to_logits(logits, detections, (160, 160)) > 0
    assert is_masked[is_animal].mean() > 0.9 and not is_masked[~is_animal].any()
