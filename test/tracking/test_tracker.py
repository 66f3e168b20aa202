import itertools

import cv2
import numpy as np
import pytest
from support import FRAME_PERIOD_NS, draw_red_squares, make_fake_pipeline

from underwater_detect.core.types import Detections
from underwater_detect.simulation.textures import seabed
from underwater_detect.tracking.tracker import Tracker

BACKGROUND = seabed(800, 1)[:360]


def render_scene(*corners):
    return draw_red_squares(BACKGROUND[:, :640], *corners)


def test_tracker_passing_objects_keep_ids():
    pipeline = make_fake_pipeline()[0]
    for index in range(40):
        detections = pipeline.process(
            render_scene((20 + 12 * index, 100), (560 - 12 * index, 165)), index * FRAME_PERIOD_NS
        ).detections
        assert detections.track_ids[detections.xyxy[:, 1].argsort()].tolist() == [1, 2]


def update_tracker(tracker, class_name, score):
    tracker.predict_boxes(1 / 30, None, None)
    detections = Detections(
        xyxy=np.array([[100, 100, 160, 160]], np.float32),
        scores=np.array([score], np.float32),
        class_names=np.array([class_name]),
        moving=np.array([class_name != "starfish"]),
        track_ids=np.array([-1]),
    )
    return tracker.update(detections, confidence=0.25, hold=5)


@pytest.mark.parametrize("other_class", ["diver", "starfish"])
def test_tracker_class_changes_only_when_outvoted(other_class):
    tracker = Tracker(itertools.count(1), (640, 360))
    results = [update_tracker(tracker, name, 0.6) for name in ["fish"] * 5 + [other_class] * 7]
    assert [result.track_ids.item() for result in results] == [1] * 12
    assert [result.class_names.item() for result in results[:9]] == ["fish"] * 9
    assert results[8].moving.item() and results[-1].class_names.item() == other_class
    assert results[-1].moving.item() == (other_class == "diver")


@pytest.mark.parametrize("moving", [True, False])
@pytest.mark.parametrize(("motion", "expected_id"), [(True, 1), (False, 2)])
def test_tracker_camera_reversal_during_miss_keeps_id_with_motion(moving, motion, expected_id):
    pipeline, backend = make_fake_pipeline(moving, mask__motion=motion)
    wide_image = draw_red_squares(BACKGROUND, (300, 100))
    for index, offset in enumerate([*range(0, 100, 4), *range(100, 0, -4)]):
        backend.suppress_detections = 24 <= index < 48
        result = pipeline.process(wide_image[:, offset:][:, :640], index * FRAME_PERIOD_NS)
    assert result.detections.track_ids.tolist() == [expected_id]


@pytest.mark.parametrize(("hit_count", "expected_id"), [(2, 2), (3, 1)])
def test_tracker_one_second_gap_is_bridged_only_if_confirmed(hit_count, expected_id):
    tracker = Tracker(itertools.count(1), (640, 360))
    for _ in range(hit_count):
        update_tracker(tracker, "fish", 0.6)
    for _ in range(30):
        tracker.predict_boxes(1 / 30, None, None)
        tracker.update(Detections(), confidence=0.25, hold=5)
    assert update_tracker(tracker, "fish", 0.6).track_ids.item() == expected_id


def test_tracker_dense_shoal_turning_together_keeps_ids():
    tracker = Tracker(itertools.count(1), (640, 360))
    corners = np.array([(200 + 45 * x, 100 + 22 * y) for x in range(4) for y in range(4)])
    for index in range(60):
        shifted = corners + np.cos(2 * np.pi * index / 30) * np.array([40, 20])
        detections = Detections(
            xyxy=np.hstack([shifted, shifted + np.array([50, 24])]).astype(np.float32),
            scores=np.full(16, 0.6, np.float32),
            class_names=np.full(16, "fish"),
            moving=np.full(16, True),
            track_ids=np.full(16, -1),
        )
        tracker.predict_boxes(1 / 30, None, None)
        assert tracker.update(detections, 0.25, 5).track_ids.tolist() == list(range(1, 17))


def test_mask_missed_object_is_held_at_predicted_position_then_released():
    pipeline, backend = make_fake_pipeline(mask__margin=2)
    for index in range(20):
        backend.suppress_detections = index >= 10
        result = pipeline.process(render_scene((20 + 10 * index, 100)), index * FRAME_PERIOD_NS)
        assert len(result.detections) == (1 if index < 10 else 0)
        assert (
            result.mask[100:160, 20 + 10 * index :][:, :60].all()
            if index < 15
            else not result.mask.any()
        )
    backend.suppress_detections = False
    assert pipeline.process(
        render_scene((220, 100)), 20 * FRAME_PERIOD_NS
    ).detections.track_ids.tolist() == [1]


@pytest.mark.parametrize(
    ("score", "mask_output", "is_held"),
    [(0.2, False, False), (0.2, True, True), (0.2, None, True), (0.9, False, True)],
    ids=["low score, empty mask", "low score, filled mask", "low score, no mask", "high score"],
)
def test_tracker_low_confidence_box_without_mask_pixels_counts_as_miss(score, mask_output, is_held):
    pipeline, backend = make_fake_pipeline()
    for index in range(20):
        if index == 10:
            backend.score, backend.mask_output = score, mask_output
        mask = pipeline.process(render_scene((100, 100)), index * FRAME_PERIOD_NS).mask
        assert mask[130, 130] == (255 if is_held or index < 15 else 0)


@pytest.mark.parametrize(
    ("stamp_ns", "height", "settings"),
    [
        (0, 360, {}),
        (60 * 10**9, 360, {}),
        (10**9 + FRAME_PERIOD_NS, 300, {}),
        (10**9 + FRAME_PERIOD_NS, 360, {"stills": True}),
    ],
    ids=["backwards", "gap", "new size", "stills"],
)
def test_stream_state_discontinuity_resets(stamp_ns, height, settings):
    pipeline = make_fake_pipeline(**settings)[0]
    assert pipeline.process(render_scene((50, 50)), 10**9).mask.any()
    assert not pipeline.process(render_scene()[:height], stamp_ns).mask.any()


def test_stream_state_between_keyframes_follows_optical_flow():
    pipeline, backend = make_fake_pipeline(interval=4, mask__margin=4)
    wide_image = draw_red_squares(BACKGROUND, (300, 100))
    for index in range(12):
        result = pipeline.process(wide_image[:, 6 * index :][:, :640], index * FRAME_PERIOD_NS)
        x = 300 - 6 * index
        assert result.detections.xyxy[0] == pytest.approx(np.array([x, 100, x + 60, 160]), abs=4)
        assert result.mask[100:160, x : x + 60].mean() > 250
        assert cv2.countNonZero(result.mask) < 6000
    assert backend.call_count == 3
