import json
from contextlib import closing

import numpy as np
import pytest
import yaml
from support import FRAME_PERIOD_NS, make_noise_image, write_images, write_video

from underwater_detect.core.types import Detections
from underwater_detect.evaluation.metrics import (
    GroundTruth,
    MaskAccumulator,
    PredictedBoxes,
    compute_detection_metrics,
)
from underwater_detect.messages.bag_writer import BagWriter

A, B, C = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]


def make_pair(true_boxes, predicted_boxes):
    truth = GroundTruth(np.reshape(true_boxes, (-1, 4)), *np.zeros((2, len(true_boxes)), int))
    count = len(predicted_boxes)
    return truth, PredictedBoxes(
        np.reshape(predicted_boxes, (-1, 4)), np.zeros(count, int), 0.9 - np.arange(count) / 10
    )


@pytest.mark.parametrize(
    ("predicted_boxes", "ap50", "ap", "precision", "recall"),
    [
        ([], 0, 0, 0, 0),
        ([A, B], 1, 1, 1, 1),
        ([A], 51 / 101, 51 / 101, 1, 0.5),
        ([A, C, B], (51 + 50 * 2 / 3) / 101, (51 + 50 * 2 / 3) / 101, 2 / 3, 1),
        ([[0, 0, 10, 7.2], [20, 0, 30, 7.2]], 1, 0.5, 1, 1),
    ],
)
def test_detection_metrics_known_boxes_match_coco_definition(
    predicted_boxes, ap50, ap, precision, recall
):
    overall = compute_detection_metrics(
        [make_pair([A, B], predicted_boxes)], ["x"], 0.3
    ).compute_overall_metrics()
    assert overall == pytest.approx(
        {"precision": precision, "recall": recall, "mAP50": ap50, "mAP50-95": ap}
    )


def test_detection_metrics_half_correct_gives_confusion_and_interval():
    scores = compute_detection_metrics([make_pair([A], [A]), make_pair([B], [C])] * 10, ["x"], 0.3)
    assert scores.confusion.tolist() == [[10, 10], [10, 0]]
    low, high = scores.bootstrap_map50_interval(40)
    assert 0 < low < scores.compute_overall_metrics()["mAP50"] < high < 1


@pytest.mark.parametrize(
    ("box", "class_id", "is_ignored"),
    [
        ([110, 10, 120, 20], 0, True),  # IoU 0.01, but wholly inside the crowd
        ([95, 10, 105, 20], 0, True),  # half inside
        ([94, 10, 104, 20], 0, False),
        ([100, 0, 200, 100], 1, False),  # IoU 1, but another class
    ],
)
def test_detection_metrics_prediction_on_crowd_precision_agrees_with_coco(
    box, class_id, is_ignored
):
    truth = GroundTruth(
        np.array([A, B, [100, 0, 200, 100]]), np.array([0, 1, 0]), np.array([0, 0, 1])
    )
    predicted = PredictedBoxes(
        np.array([box, A, B]), np.array([class_id, 0, 1]), np.array([0.9, 0.8, 0.8])
    )
    row = compute_detection_metrics([(truth, predicted)], ["x", "y"], 0.3).per_class["xy"[class_id]]
    assert (row["precision"], row["AP50"]) == pytest.approx((1, 1) if is_ignored else (0.5, 0.5))


def test_mask_accumulator_partial_overlap_gives_iou_recall_and_false_positive_rate():
    accumulator = MaskAccumulator()
    accumulator.update(np.array([[1, 1, 0, 0, 0, 0]]), np.array([[0, 255, 255, 0, 0, 0]]))
    assert (
        accumulator.compute_iou(),
        accumulator.compute_recall(),
        accumulator.compute_false_positive_rate(),
    ) == (
        1 / 3,
        0.5,
        0.25,
    )


def run_evaluate(run_cli, output_directory, *arguments):
    run_cli("evaluate", *arguments, "-o", output_directory, "--overwrite")
    return json.loads((output_directory / "scores.json").read_text())


@pytest.mark.parametrize("kind", ["video", "directory"])
def test_evaluate_recording_yolo_and_coco_labels_scores_labeled_frames(
    run_cli, dive_views, tmp_path, kind
):
    images, output_directory = [view.image for view in dive_views[:5]], tmp_path / "scores"
    source = (
        write_video(tmp_path / "a.mp4", images)
        if kind == "video"
        else write_images(tmp_path / "a", images)
    )
    run_cli(
        "run", source, "-o", tmp_path / "run", "--stills", "--save", "dataset", "--frames", "all/2"
    )
    scores = run_evaluate(run_cli, output_directory, source, "--labels", tmp_path / "run/dataset")
    assert (scores["pictures"], scores["mAP50"], scores["recall"]) == (3, pytest.approx(1), 1)
    assert (output_directory / "confusion.png").exists() and (
        output_directory / "precision_recall.png"
    ).exists()

    coco = {
        "images": [{"id": 1, "file_name": "frame_000002.PNG" if kind == "video" else "2.png"}],
        "categories": [{"id": 5, "name": "Sea Urchin"}],
        "annotations": [{"image_id": 1, "category_id": 5, "bbox": [0, 0, 600, 9]}],
    }
    (tmp_path / "c.json").write_text(json.dumps(coco))
    scores = run_evaluate(run_cli, output_directory, source, "--labels", tmp_path / "c.json")
    assert (scores["pictures"], list(scores["classes"]), scores["mAP50"]) == (1, ["echinus"], 0)
    coco["images"][0]["file_name"] = "5.png"
    (tmp_path / "c.json").write_text(json.dumps(coco))
    assert "counted from 0" in run_cli(
        "evaluate", source, "--labels", tmp_path / "c.json", status=2
    )


def test_evaluate_recording_labels_counted_from_one_are_shifted(run_cli, dive_views, tmp_path):
    video = write_video(tmp_path / "a.mp4", [view.image for view in dive_views[::8]])
    run_cli(
        "run", video, "-o", tmp_path / "run", "--stills", "--save", "dataset", "--frames", "all"
    )
    labels = tmp_path / "labels"
    (tmp_path / "run/dataset/labels").rename(labels)
    names = yaml.safe_load((tmp_path / "run/dataset/data.yaml").read_text())["names"]
    for file in list(labels.iterdir()):
        file.rename(labels / f"frame_{int(file.stem) + 1}.txt")
    (labels / "classes.txt").write_text("\n".join(names))
    arguments = video, "--labels", labels
    assert run_evaluate(run_cli, tmp_path / "s", *arguments)["mAP50-95"] == pytest.approx(1)
    (labels / "frame_3.txt").unlink()
    assert "--first-frame" in run_cli("evaluate", *arguments, status=2)
    scores = run_evaluate(run_cli, tmp_path / "s", *arguments, "--first-frame", 1)
    assert scores["mAP50-95"] == pytest.approx(1)


@pytest.mark.parametrize("stamp_period_ns", [FRAME_PERIOD_NS, 0])
def test_evaluate_recorded_topic_dropped_frames_lower_recall(run_cli, tmp_path, stamp_period_ns):
    boxes = Detections(
        np.array([A], float), np.array([0.8]), np.array(["crab"]), np.array([False]), np.array([1])
    )
    with closing(BagWriter(tmp_path / "bag")) as bag:
        for index in range(1, 11):
            header = bag.message_builder.build_header(index * stamp_period_ns, "c")
            truth_header = bag.message_builder.build_header(index * stamp_period_ns + 10**6, "c")
            bag.write_message(
                "/image",
                bag.message_builder.build_image(header, make_noise_image()),
                index * FRAME_PERIOD_NS,
            )
            bag.write_message(
                "/truth",
                bag.message_builder.build_detections(truth_header, boxes),
                index * FRAME_PERIOD_NS,
            )
            if index % 5:
                bag.write_message(
                    "/detections",
                    bag.message_builder.build_detections(header, boxes),
                    index * FRAME_PERIOD_NS + 12 * 10**6,
                )
    arguments = tmp_path / "bag", "--recorded", "/detections"
    timing = run_evaluate(run_cli, tmp_path / "s", *arguments)
    assert (timing["drop rate"], timing["latency p50 ms"]) == pytest.approx((0.2, 12))
    scores = run_evaluate(run_cli, tmp_path / "s", *arguments, "--truth-topic", "/truth")
    assert (scores["recall"], scores["precision"]) == (0.8, 1)


@pytest.mark.parametrize(
    ("name", "score", "minimum"), [("duo", "mAP50", 0.55), ("suim", "mask IoU", 0.55)]
)
def test_evaluate_shipped_model_reaches_minimum_score(
    run_cli, data_directory, tmp_path, name, score, minimum
):
    assert run_evaluate(run_cli, tmp_path, data_directory / name)[score] >= minimum
