"""Shared test inputs and fakes. PyAV and rosbags are imported only where needed."""

import json
import shutil
import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from underwater_detect import Pipeline, Settings
from underwater_detect.enhance import Enhancement
from underwater_detect.inference.detector import Detector
from underwater_detect.inference.model_file import ModelMetadata

ROOT = Path(__file__).parents[1]
CLI_EXECUTABLE = str(Path(sys.executable).with_name("underwater-detect"))
FRAME_PERIOD_NS = 10**9 // 30


def copy_checkout(target):
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "build", "install", "log", "runs", "demo")
    shutil.copytree(ROOT, target, symlinks=True, ignore=ignored)


def make_noise_image(width=64, height=48, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def write_images(directory, images):
    directory.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"{index}.png"), image)
    return directory


def write_video(path, images, stamps_ns=None):
    from underwater_detect.processing.writers.video import VideoWriter

    with closing(VideoWriter(path)) as video:
        for index, image in enumerate(images):
            video.write_image(image, stamps_ns[index] if stamps_ns else index * FRAME_PERIOD_NS)
    return path


def write_bag(directory, images, topics=("/camera/image",), camera=None):
    from underwater_detect.messages.bag_writer import BagWriter

    with closing(BagWriter(directory)) as bag:
        builder = bag.message_builder
        for index, image in enumerate(images):
            stamp_ns = 10**9 + index * FRAME_PERIOD_NS
            header = builder.build_header(stamp_ns, "optical")
            if camera:
                camera_info = builder.build_camera_info(header, camera)
                bag.write_message("/camera/camera_info", camera_info, 10**9)
            for topic in topics:
                bag.write_message(topic, builder.build_image(header, image), stamp_ns)
    return directory


def read_detection_records(directory):
    return [json.loads(line) for line in (directory / "detections.jsonl").read_text().splitlines()]


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


class FakeBackend:
    """Detects pure red regions, so that the stages after the network can be tested exactly."""

    description = "cpu (test)"

    def __init__(self):
        self.call_count = 0
        self.suppress_detections = False
        self.score = 0.9
        self.mask_output = None  # None: no mask; True: the red pixels; False: an empty mask

    def run(self, image):
        self.call_count += 1
        red = cv2.inRange(image, (0, 0, 200), (60, 60, 255))
        if self.suppress_detections:
            red[:] = 0
        stats = cv2.connectedComponentsWithStats(red)[2].astype(np.float32)
        scores = np.full((len(stats), 1), self.score, np.float32)
        scores[0] = 0  # the background
        outputs = {
            "boxes": np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]),
            "scores": scores,
        }
        if self.mask_output is not None:
            is_dynamic = (red[::4, ::4] > 0) & self.mask_output
            outputs["mask"] = np.where(is_dynamic, 9, -9).astype(np.float32)
        return outputs


def make_fake_pipeline(moving=True, **settings):
    """Return a pipeline and its `FakeBackend`. `__` in a setting's name stands for a dot."""
    metadata = ModelMetadata(
        name="red",
        classes=["fish"],
        moving=["fish"] if moving else [],
        input_size=640,
        enhance=Enhancement(mode="none"),
    )
    values = {"mask.motion": False} | {
        name.replace("__", "."): value for name, value in settings.items()
    }
    backend = FakeBackend()
    return Pipeline(Settings.parse(values, "test"), Detector(metadata, backend)), backend


def draw_red_squares(image, *corners, side=60):
    image = image.copy()
    for x, y in corners:
        image[y : y + side, x : x + side] = 0, 0, 255
    return image


def write_voc(directory, count=24):
    """Write a VOC data set of orange discs (`buoy`) and white bars (`pipe`) on smooth noise."""
    rng = np.random.default_rng(0)
    for subdirectory in ("JPEGImages", "Annotations"):
        (directory / subdirectory).mkdir(parents=True)
    for index in range(count):
        image = cv2.resize(rng.integers(60, 110, (6, 8, 3), np.uint8), (128, 96))
        buoy_x, pipe_x = rng.integers((4, 66), (28, 80)).tolist()
        buoy_y, pipe_y = rng.integers(4, 60, 2).tolist()
        cv2.circle(image, (buoy_x + 15, buoy_y + 15), 15, (0, 130, 255), -1)
        image[pipe_y : pipe_y + 20, pipe_x : pipe_x + 44] = 235
        boxes = [("buoy", buoy_x, buoy_y, 31, 31), ("pipe", pipe_x, pipe_y, 44, 20)]
        objects = "".join(
            f"<object><name>{name}</name><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + width}</xmax><ymax>{y + height}</ymax></bndbox></object>\n"
            for name, x, y, width, height in boxes
        )
        cv2.imwrite(str(directory / f"JPEGImages/{index}.jpg"), image)
        (directory / f"Annotations/{index}.xml").write_text(f"<annotation>\n{objects}</annotation>")
    return directory


def make_set_arguments(values):
    return [argument for name, value in values.items() for argument in ("--set", f"{name}={value}")]


TINY_RECIPE_OVERRIDES = {
    "input_size": 128,
    "augment.crop": "[96, 96]",
    "augment.finish_crop": "[128, 96]",
    "augment.scale": "[0.9, 1.1]",
    "batch": 8,
    "validations": 1,
    "budget.unit": "steps",
}
