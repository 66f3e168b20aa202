import math
from collections import Counter
from typing import get_args

import pytest
import torch

from underwater_detect.networks.architecture import Architecture, BoxLossName
from underwater_detect.networks.convolutions import GSConv, PConv
from underwater_detect.networks.factory import build_network
from underwater_detect.training.ablation import load_rows
from underwater_detect.training.depthwise import FastDepthwise
from underwater_detect.training.losses.box_losses import BoxLoss
from underwater_detect.training.losses.detection_loss import DetectionLoss, Targets
from underwater_detect.training.recipe import load_recipe

LOSS_NAMES = get_args(BoxLossName)
DFL_BIN_COUNT = 16  # ultralytics counts these constants as parameters


@pytest.mark.parametrize(
    ("recipe", "parameter_count", "layer_counts"),
    [
        ("agw-yolov8", 2_945_924, {"CBAM": 4, "GSConv": 2, "SqueezeExcite": 4, "PConv": 0}),
        ("pconv-yolov8", 2_131_124, {"PConv": 20, "SqueezeExcite": 1, "PReLU": 1, "CBAM": 0}),
    ],
)
def test_build_network_paper_recipe_has_expected_layers_and_size(
    recipe, parameter_count, layer_counts
):
    recipe = load_recipe(recipe, {})
    network = build_network(recipe.network, len(recipe.classes))
    actual_counts = Counter(type(layer).__name__ for layer in network.modules())
    assert {name: actual_counts[name] for name in layer_counts} == layer_counts
    assert sum(p.numel() for p in network.parameters()) == parameter_count


def test_build_network_default_yolov8n_matches_ultralytics():
    from ultralytics.nn.tasks import DetectionModel

    reference, network = (
        DetectionModel("yolov8n.yaml", nc=4, verbose=False),
        build_network(Architecture(family="yolov8n"), 4),
    )
    images = torch.rand(2, 3, 64, 96)
    torch.optim.swa_utils.update_bn([images], reference)  # initializes the batch norm statistics
    assert not network.load_state_dict(reference.state_dict(), strict=False).missing_keys
    assert sum(p.numel() for p in network.parameters()) == 3_011_628 - DFL_BIN_COUNT
    expected, actual = reference.eval()(images)[0].transpose(1, 2), network.eval()(images)
    assert torch.allclose(
        actual.xyxy[..., 2:] - actual.xyxy[..., :2], expected[..., 2:4], atol=1e-2
    )
    assert torch.allclose(actual.logits.sigmoid(), expected[..., 4:], atol=1e-5)


def test_load_rows_shipped_table_has_distinct_recipes():
    for table, count in ("agw", 7), ("pconv", 8), ("enhancement", 3):
        rows = load_rows([table], {})
        assert len({row.recipe.model_dump_json() for row in rows}) == count


def test_convolutions_random_input_have_expected_channel_layout():
    x = torch.rand(1, 16, 8, 8)
    assert (PConv(16)(x) != x).flatten(2).any(2).tolist() == [[True] * 4 + [False] * 12]
    layer = GSConv(16, 8, 3, 2).eval()
    assert torch.equal(layer(x)[:, 0::2], layer.dense(x))


def compute_expected_losses():
    """For (0, 0, 4, 2) against (1, 1, 7, 5) in a 20×10 image, from the papers' formulas."""
    iou_loss, distance, diagonal = 1 - 3 / 29, 8, 49 + 25
    v = 4 / math.pi**2 * (math.atan(6 / 4) - math.atan(2)) ** 2
    gamma = 2 - (1 - 2 * math.sin(math.asin(2 / math.sqrt(8)) - math.pi / 4) ** 2)
    distance_cost = sum(1 - math.exp(-gamma * ratio**2) for ratio in (2 / 7, 2 / 5))
    shape_cost = sum((1 - math.exp(-ratio)) ** 4 for ratio in (2 / 6, 2 / 4))
    wiou_v1 = math.exp(distance / diagonal) * iou_loss
    return {
        "ciou": iou_loss + distance / diagonal + v**2 / (iou_loss + v),
        "eiou": iou_loss + distance / diagonal + 4 / 49 + 4 / 25,
        "siou": iou_loss + (distance_cost + shape_cost) / 2,
        "wiou-v1": wiou_v1,
        "wiou-v2": math.sqrt(iou_loss) * wiou_v1,
        "wiou-v3": iou_loss / (3 * 1.9 ** (iou_loss - 3)) * wiou_v1,
        "mpdiou": iou_loss + (2 + 18) / 500,
    }


@pytest.mark.parametrize("name", LOSS_NAMES)
def test_box_loss_known_boxes_matches_formula(name):
    loss = BoxLoss(name).eval()(
        torch.tensor([[0.0, 0, 4, 2]]), torch.tensor([[1.0, 1, 7, 5]]), (20, 10)
    )
    assert loss.item() == pytest.approx(compute_expected_losses()[name], rel=1e-5)


@pytest.mark.parametrize("name", LOSS_NAMES)
def test_box_loss_degenerate_boxes_has_finite_gradients(name):
    boxes = torch.tensor([[0.0, 0, 0, 0], [1, 1, 1, 5], [0, 0, 4, 4], [900, 900, 901, 901]])
    predicted = boxes.repeat_interleave(4, 0).requires_grad_()
    BoxLoss(name)(predicted, boxes.repeat(4, 1), (640, 640)).sum().backward()
    assert predicted.grad.isfinite().all()


def test_wiou_running_mean_eval_mode_is_not_updated():
    loss, boxes = BoxLoss("wiou-v3"), torch.tensor([[0.0, 0, 4, 4]])
    loss.momentum = 0.25
    loss.eval()(boxes, boxes, (9, 9))
    loss.train()(boxes, boxes, (9, 9))
    assert loss.state_dict()["mean_loss"].item() == pytest.approx(0.75)


@pytest.mark.parametrize("family", ["reefnet", "yolov8n"])
@pytest.mark.parametrize("name", ["ciou", "wiou-v3", "mpdiou"])
def test_detection_loss_no_boxes_trains_only_known_classes(family, name):
    network = build_network(Architecture(family=family), 2)
    known, mask = torch.tensor([[True, False]] * 2), torch.zeros((2, 64, 64), dtype=torch.uint8)
    empty = torch.zeros(2, 0)
    targets = Targets(
        xyxy=torch.zeros(2, 0, 4),
        class_ids=empty.long(),
        crowd=empty.bool(),
        known=known,
        mask=mask,
    )
    sum(
        DetectionLoss(name, [False, True])(network(torch.rand(2, 3, 64, 64)), targets).values()
    ).backward()
    assert all(p.grad.isfinite().all() for p in network.parameters())
    assert (network.get_class_layers()[0].bias.grad != 0).tolist() == [True, False]


@pytest.mark.parametrize(("kernel", "stride", "side"), [(3, 2, 8), (5, 1, 7), (5, 2, 9)])
def test_fast_depthwise_any_stride_matches_conv2d_gradients(kernel, stride, side):
    conv = torch.nn.Conv2d(4, 4, kernel, stride, kernel // 2, groups=4, bias=False)
    x = torch.rand(2, 4, side, side + 2, requires_grad=True)
    expected, actual = (
        torch.autograd.grad(f(x).square().sum(), (x, conv.weight))
        for f in (conv, FastDepthwise(conv))
    )
    assert all(torch.allclose(a, b, atol=1e-4) for a, b in zip(expected, actual, strict=True))
