import json

import cv2
import numpy as np
import pytest
import torch

from underwater_detect.core.types import MASK_UNKNOWN
from underwater_detect.datasets.source import SourceSpec, load_source
from underwater_detect.networks.base import convert_to_network_input
from underwater_detect.networks.factory import build_network
from underwater_detect.training.data.batch_dataset import BatchDataset, BatchKey
from underwater_detect.training.losses.detection_loss import DetectionLoss, Targets
from underwater_detect.training.recipe import load_recipe


@pytest.fixture
def crowd_source(tmp_path):
    """A white crowd of fish on black, too large for a quarter of it to fit in a crop."""
    image = np.zeros((256, 256, 3), np.uint8)
    image[:, 64:] = 255
    cv2.imwrite(str(tmp_path / "a.png"), image)
    labels = {
        "images": [{"id": 1, "file_name": "a.png", "width": 256, "height": 256}],
        "categories": [{"id": 1, "name": "fish"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [64, 0, 192, 256], "iscrowd": 1}],
    }
    (tmp_path / "train.json").write_text(json.dumps(labels))
    return load_source(SourceSpec(path=tmp_path))


@pytest.mark.parametrize("mosaic", [0, 1])
def test_batch_dataset_crowd_box_keeps_flag_and_unknown_mask(crowd_source, mosaic):
    augment = {"crop": [64, 64], "scale": [1, 1], "water": 0, "focus": 0, "mosaic": mosaic}
    overrides = {"classes": ["fish"], "moving": ["fish"], "input_size": 256, "enhance.mode": "none"}
    recipe = load_recipe("reefnet", overrides | {"augment": augment})
    images, targets = BatchDataset([crowd_source], recipe)[BatchKey(0, 0, False)]
    is_valid_box = targets.xyxy[..., 2] > 0
    is_white = images[..., 0] == 255
    assert torch.equal(targets.crowd, is_valid_box)
    assert is_valid_box.any(1)[is_white.float().mean((1, 2)) > 0.2].all() and is_white.any()
    assert targets.mask.unique().tolist() == [0, MASK_UNKNOWN]


@pytest.mark.parametrize("has_instance", [False, True])
def test_detection_loss_crowd_box_gives_no_class_gradient(has_instance):
    torch.manual_seed(0)
    network = build_network(load_recipe("reefnet", {}).network, 2)
    predicted = network(
        convert_to_network_input(torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8))
    )
    boxes = torch.zeros(2, 2, 4)
    boxes[1] = torch.tensor([[0, 0, 33, 64], [0, 0, 28 if has_instance else 0, 28]])
    crowd = torch.tensor([[False, False], [True, False]])
    known, mask = torch.ones(2, 2, dtype=torch.bool), torch.zeros(2, 64, 64, dtype=torch.uint8)
    targets = Targets(
        xyxy=boxes,
        class_ids=torch.ones(2, 2, dtype=torch.long),
        crowd=crowd,
        known=known,
        mask=mask,
    )
    losses = DetectionLoss("ciou", [False, True])(predicted, targets)
    [gradient] = torch.autograd.grad(losses["class"], predicted.logits)
    x, y = predicted.anchors_xy.T
    assert (gradient[0] > 0).all() and (gradient[1, :, 0] > 0).all()
    assert (gradient[1, x > 33, 1] > 0).all()
    assert (gradient[1, (x < 33) & (y > 28), 1] == 0).all()
    assert (gradient[1, :, 1] < 0).any() == (losses["box"] > 0) == has_instance
