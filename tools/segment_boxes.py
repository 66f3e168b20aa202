"""Write model-labelled masks for the dynamic objects' boxes in a data set's training images.

Each box is a prompt for SAM 2.1 (Ravi et al., arXiv 2408.00714), which is downloaded from
huggingface.co. The output directory is a source's `box_masks`. Existing masks are kept.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from transformers import Sam2Config, Sam2Model

from underwater_detect.core.images import convert_to_bgr, write_png
from underwater_detect.core.types import Image, get_size_wh
from underwater_detect.datasets.box_masks import (
    BACKGROUND_LEVEL,
    OBJECT_LEVEL,
    UNKNOWN_LEVEL,
    get_box_mask_paths,
)
from underwater_detect.datasets.class_names import is_known_dynamic_class
from underwater_detect.datasets.source import SourceSpec, load_source

MODEL_NAME = "facebook/sam2.1-hiera-tiny"
INPUT_SIZE = 512  # half of SAM's own, which suits images of 640 pixels, at a quarter of the cost
MIN_PREDICTED_IOU = 0.7  # a box with a lower one is unknown


def load_model() -> Sam2Model:
    config = Sam2Config.from_pretrained(MODEL_NAME)
    config.prompt_encoder_config.image_size = INPUT_SIZE
    config.vision_config.backbone_config.image_size = [INPUT_SIZE] * 2
    config.vision_config.backbone_feature_sizes = [[INPUT_SIZE // s] * 2 for s in (4, 8, 16)]
    return Sam2Model.from_pretrained(MODEL_NAME, config=config).eval()


@torch.inference_mode()
def segment_boxes(model: Sam2Model, image: Image, xyxy: NDArray[np.float64]) -> Image:
    """Return the H×W mask of N boxes, given as fractions of the BGR image's size."""
    rgb = cv2.resize(image, (INPUT_SIZE, INPUT_SIZE))[..., ::-1] / 255
    pixels = torch.tensor((rgb - IMAGENET_DEFAULT_MEAN) / IMAGENET_DEFAULT_STD).permute(2, 0, 1)
    output = model(
        pixel_values=pixels[None].float(),
        input_boxes=torch.tensor(INPUT_SIZE * xyxy[None]).float(),
        multimask_output=False,
    )
    size = get_size_wh(image)
    mask = np.full(size[::-1], BACKGROUND_LEVEL, np.uint8)
    for (x1, y1, x2, y2), logits, predicted_iou in zip(
        (xyxy * (size * 2)).round().astype(int),
        output.pred_masks[0, :, 0].numpy(),
        output.iou_scores[0, :, 0].tolist(),
        strict=True,
    ):
        window = np.s_[y1:y2, x1:x2]
        levels = np.where(cv2.resize(logits, size)[window] > 0, OBJECT_LEVEL, BACKGROUND_LEVEL)
        is_reliable = predicted_iou >= MIN_PREDICTED_IOU
        mask[window] = np.maximum(mask[window], levels if is_reliable else UNKNOWN_LEVEL)
    return mask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--all-classes", action="store_true", help="not only known dynamic ones")
    arguments = parser.parse_args()
    samples = load_source(SourceSpec(path=arguments.data)).get_split("train")
    paths = get_box_mask_paths(samples, arguments.output_directory)
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    model = load_model()
    for sample, path in zip(samples, paths, strict=True):
        boxes = [
            box.xyxy
            for box in sample.boxes
            if arguments.all_classes or is_known_dynamic_class(box.label)
        ]
        if boxes and not path.exists():
            image = convert_to_bgr(sample.read_image())
            write_png(path, segment_boxes(model, image, np.array(boxes)))


if __name__ == "__main__":
    main()
