"""The error and the CPU time of stereo box measurement, on rendered dives with true boxes."""

import time

import cv2
import numpy as np

from benchmarks.common import get_data_path, print_hardware, print_table
from underwater_detect.measurement.box_geometry import compute_edge_rays, deproject_rays
from underwater_detect.measurement.stereo_matching import StereoBoxMatcher
from underwater_detect.simulation.dive import Dive
from underwater_detect.simulation.dynamic_objects import OBJECT_DEPTH_M
from underwater_detect.simulation.scenes import school
from underwater_detect.simulation.textures import Sprite, cutouts, seabed

DIVE_COUNT, OBJECTS_PER_DIVE = 30, 3
OBJECT_LENGTHS = (0.06, 0.12, 0.22)  # as fractions of the image's width
CASES = (((640, 480), 8), ((640, 480), 25), ((640, 480), 50), ((1920, 1080), 25))
COLUMNS = ("frames", "range / baseline", "measured, %", "median error, %", "over 5%, %", "CPU ms")


def find_true_boxes(dive: Dive) -> np.ndarray:
    boxes = []
    for dynamic_object in dive.dynamic_objects:
        image = np.zeros((*dive.size_wh[::-1], 3), np.uint8)
        mask = image[..., 0].copy()
        dynamic_object.draw(image, mask, 0)
        x, y, width, height = cv2.boundingRect(mask)
        boxes.append((x, y, x + width, y + height))
    return np.array(boxes, float)


def measure_case(sprites: list[Sprite], size_wh: tuple[int, int], range_ratio: int) -> list:
    """Return a row of `COLUMNS`. The relative errors of position and size are equal."""
    rng, errors, durations_s = np.random.default_rng(1), [], []
    for index in range(DIVE_COUNT):
        animals = [sprites[i] for i in rng.choice(len(sprites), OBJECTS_PER_DIVE)]
        dive = Dive(
            seabed(600, 100 + index),
            school(animals, OBJECT_LENGTHS[index % len(OBJECT_LENGTHS)]),
            size_wh=size_wh,
            seed=100 + index,
            # Varied, because an integer disparity has no subpixel error.
            baseline_m=OBJECT_DEPTH_M / (range_ratio * rng.uniform(0.8, 1.2)),
        )
        view, xyxy = next(dive.views(1)), find_true_boxes(dive)
        matcher = StereoBoxMatcher(dive.build_rig(), size_wh)
        start_s = time.process_time()
        actual = matcher.measure_boxes(xyxy, view.image, view.right_image)
        durations_s.append(time.process_time() - start_s)
        rays, depths_m = compute_edge_rays(dive.camera, xyxy), np.full(len(xyxy), OBJECT_DEPTH_M)
        expected_m = deproject_rays(dive.camera, rays, depths_m).centers_m
        distances_m = np.linalg.norm(actual.centers_m - expected_m, axis=1)
        errors.extend((distances_m / np.linalg.norm(expected_m, axis=1))[actual.is_measured])
    return [
        "{}×{}".format(*size_wh),
        range_ratio,
        100 * len(errors) / (DIVE_COUNT * OBJECTS_PER_DIVE),
        100 * float(np.median(errors)),
        100 * float(np.mean(np.greater(errors, 0.05))),
        1000 * float(np.median(durations_s)),
    ]


def main() -> None:
    cv2.setNumThreads(1)
    print_hardware()
    sprites = cutouts(get_data_path("suim/train"))
    print_table(COLUMNS, (measure_case(sprites, *case) for case in CASES))


if __name__ == "__main__":
    main()
