import itertools
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FRAME_PERIOD_NS, draw_red_squares, make_fake_pipeline, make_noise_image

from underwater_detect import InputError, Pipeline, Settings
from underwater_detect.core.images import resize_long_side
from underwater_detect.evaluation.metrics import MaskAccumulator
from underwater_detect.pipeline.pipeline import process_cameras
from underwater_detect.simulation.textures import seabed

BACKGROUND = np.full((360, 640, 3), 90, np.uint8)


def test_process_simulated_fish_are_detected_and_masked(dive_views):
    pipeline, accumulator = Pipeline(), MaskAccumulator()
    for view in dive_views:
        result = pipeline.process(view.image, view.stamp_ns)
        accumulator.update(view.mask, result.mask)
    assert (result.detections.class_names == "fish").sum() >= 3
    assert accumulator.compute_recall() > 0.9 and accumulator.compute_false_positive_rate() < 0.15


def test_process_empty_scene_is_unchanged():
    result = make_fake_pipeline()[0].process(BACKGROUND, 0)
    assert result.detections.xyxy.shape == (0, 4) and not result.mask.any()
    assert np.array_equal(result.static_image, BACKGROUND)


@pytest.mark.parametrize("scale", [1, 3])
def test_process_scaled_source_gives_boxes_and_margins_in_source_pixels(scale):
    image = cv2.resize(
        draw_red_squares(BACKGROUND, (100, 50)),
        None,
        fx=scale,
        fy=scale,
        interpolation=cv2.INTER_NEAREST,
    )
    result = make_fake_pipeline(mask__margin=10)[0].process(image, 0)
    assert result.detections.xyxy == pytest.approx(scale * np.array([[100, 50, 160, 110]]))
    expected = 100 * scale - 10, 50 * scale - 10, 60 * scale + 20, 60 * scale + 20
    assert cv2.boundingRect(result.mask) == pytest.approx(expected, abs=2)
    inverted = make_fake_pipeline(mask__margin=10, mask__invert=True)[0].process(image, 0)
    assert np.array_equal(inverted.mask, 255 - result.mask)
    assert np.array_equal(inverted.static_image, result.static_image)


@given(st.integers(1, 900), st.integers(1, 900), st.booleans())
def test_process_any_size_gives_outputs_of_that_size(width, height, is_grayscale):
    pipeline = make_fake_pipeline(mask__motion=True, interval=2)[0]
    image = draw_red_squares(make_noise_image(width, height), (0, 0), side=9)
    image = image[..., 0] if is_grayscale else image
    for index in range(3):
        result = pipeline.process(image, 5 * index * FRAME_PERIOD_NS)
    assert result.mask.shape == (height, width) and result.static_image.shape == image.shape
    assert (result.detections.xyxy >= 0).all()
    assert (result.detections.xyxy <= (width, height) * 2).all()


def test_result_reused_buffer_or_modified_output_changes_no_other_result(dive_views):
    eager, lazy, buffer, outputs = Pipeline(), Pipeline(), dive_views[0].image.copy(), []
    for view in dive_views[:10]:
        eager_result = eager.process(view.image, view.stamp_ns)
        buffer[:] = view.image
        outputs.append(
            (
                eager_result.mask.copy(),
                eager_result.static_image,
                lazy.process(buffer, view.stamp_ns),
            )
        )
        eager_result.mask[:] = eager_result.detections.xyxy[:] = 0
    for mask, static, lazy_result in outputs:
        assert np.array_equal(lazy_result.mask, mask) and np.array_equal(
            lazy_result.static_image, static
        )


@pytest.mark.parametrize(
    "image",
    [None, np.zeros((4, 4, 3)), np.zeros((4, 4, 4), np.uint8), np.zeros((0, 4), np.uint8)],
)
def test_process_invalid_array_raises(image):
    with pytest.raises(InputError):
        make_fake_pipeline()[0].process(image, 0)


def test_mask_no_moving_class_raises():
    result = make_fake_pipeline(moving=False)[0].process(draw_red_squares(BACKGROUND, (9, 9)), 0)
    assert len(result.detections) == 1
    with pytest.raises(InputError, match="no moving class"):
        _ = result.mask


def test_mask_class_filter_has_no_effect(dive_views):
    unfiltered, filtered = (
        Pipeline(Settings(classes=classes)).process(dive_views[0].image)
        for classes in ([], ["robot"])
    )
    assert len(unfiltered.detections) > len(filtered.detections) == 0
    assert np.array_equal(unfiltered.mask, filtered.mask)


def test_mask_fixed_mask_is_applied(tmp_path):
    fixed_mask = np.zeros((90, 160), np.uint8)
    fixed_mask[80:] = 255
    cv2.imwrite(str(tmp_path / "gripper.png"), fixed_mask)
    pipeline = make_fake_pipeline(mask__file=str(tmp_path / "gripper.png"))[0]
    assert cv2.boundingRect(pipeline.process(BACKGROUND, 0).mask) == (0, 320, 640, 40)
    with pytest.raises(InputError, match="does not scale"):
        pipeline.process(BACKGROUND[:, :360], 1)


def test_process_on_cpu_imports_no_torch():
    code = (
        "import sys, numpy, underwater_detect as u;"
        "u.Pipeline(u.Settings(device='cpu')).process(numpy.zeros((9, 9), 'uint8'), 0).mask;"
        "print({'torch', 'ultralytics', 'rclpy', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("interval", [1, 3])
def test_stream_reused_buffer_matches_process(dive_views, interval):
    frames = reuse_buffer([(view.image, view.stamp_ns) for view in dive_views])
    sequential, streaming = (Pipeline(Settings(interval=interval)) for _ in range(2))
    for view, result in zip(dive_views, list(streaming.stream(frames)), strict=True):
        expected = sequential.process(view.image, view.stamp_ns)
        assert list(result.detections.rows()) == list(expected.detections.rows())
        assert np.array_equal(result.static_image, expected.static_image)


def test_stream_invalid_frame_raises_in_order_and_leaves_no_thread():
    thread_count = threading.active_count()
    results = make_fake_pipeline()[0].stream(
        [(BACKGROUND, 0), (BACKGROUND, 1), (None, 2), (BACKGROUND, 3)], copy=False
    )
    assert [next(results).stamp_ns, next(results).stamp_ns] == [0, 1]
    with pytest.raises(InputError):
        next(results)
    infinite_results = make_fake_pipeline()[0].stream(
        ((BACKGROUND, stamp) for stamp in itertools.count()), copy=False
    )
    next(infinite_results)
    infinite_results.close()
    assert threading.active_count() <= thread_count


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 7), st.integers(0, 2))
def test_resize_integer_factor_matches_bilinear(width, height, factor, extra):
    image = make_noise_image(width * factor, height * factor + extra)
    resized_image = resize_long_side(image, max(width, height))
    assert np.array_equal(resized_image, cv2.resize(image, resized_image.shape[1::-1]))


def make_panning_frames(count):
    """A red square on a textured scene that moves 6 pixels to the left in each frame."""
    scene = draw_red_squares(seabed(800, 1)[:360], (300, 100))
    return [
        (scene[:, 6 * index :][:, :640].copy(), index * FRAME_PERIOD_NS) for index in range(count)
    ]


def reuse_buffer(frames):
    buffer = np.empty_like(frames[0][0])
    for image, stamp_ns in frames:
        buffer[:] = image
        yield buffer, stamp_ns


@pytest.mark.parametrize("uses_stream", [False, True])
def test_optical_flow_reused_buffer_without_copy_follows_motion(uses_stream):
    pipeline, frames = make_fake_pipeline(interval=4)[0], reuse_buffer(make_panning_frames(8))
    results = (pipeline.process(*frame, copy=False) for frame in frames)
    results = list(pipeline.stream(frames, copy=False) if uses_stream else results)
    left_edges = [result.detections.xyxy[0, 0] for result in results]
    assert left_edges == pytest.approx(range(300, 252, -6), abs=3)


def test_process_after_failed_keyframe_runs_network(monkeypatch):
    (pipeline, backend), frames = make_fake_pipeline(interval=4), make_panning_frames(2)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="not finite"):
        patch.setattr(backend, "score", np.nan)
        pipeline.process(*frames[0])
    assert pipeline.process(*frames[1]).mask[130, 320] == 255


def test_with_settings_changed_mask_file_content_takes_effect(tmp_path):
    path, fixed_mask = tmp_path / "gripper.png", np.zeros((90, 160), np.uint8)
    fixed_mask[80:] = 255
    cv2.imwrite(str(path), fixed_mask)
    pipeline = make_fake_pipeline(mask__file=str(path))[0]
    cv2.imwrite(str(path), fixed_mask[::-1])
    successor = pipeline.with_settings(pipeline.settings)
    assert cv2.boundingRect(successor.process(BACKGROUND, 0).mask) == (0, 0, 640, 40)
    path.unlink()
    sibling = pipeline.with_tracks_of(None)
    assert cv2.boundingRect(sibling.process(BACKGROUND, 0).mask) == (0, 320, 640, 40)


def test_with_settings_same_model_keeps_detector_and_tracks():
    pipeline = make_fake_pipeline()[0]
    pipeline.process(draw_red_squares(BACKGROUND, (300, 100)), 0)
    successor = pipeline.with_settings(Settings(confidence=0.5))
    result = successor.process(draw_red_squares(BACKGROUND, (10, 10), (300, 100)), FRAME_PERIOD_NS)
    assert successor.detector is pipeline.detector
    assert result.detections.track_ids.tolist() == [2, 1]


def test_process_cameras_shared_detector_keeps_tracks_separate():
    left = make_fake_pipeline()[0]
    right = Pipeline(left.settings, left.detector)
    for stamp_ns in (0, FRAME_PERIOD_NS):
        results = process_cameras(
            [
                (left, draw_red_squares(BACKGROUND, (300, 100)), stamp_ns),
                (right, draw_red_squares(BACKGROUND, (10, 10), (500, 200)), stamp_ns),
            ]
        )
    assert [result.detections.track_ids.tolist() for result in results] == [[1], [1, 2]]
    with pytest.raises(InputError, match="different detectors"):
        process_cameras([(left, BACKGROUND, 0), (make_fake_pipeline()[0], BACKGROUND, 0)])


def test_stream_source_waits_for_each_result_does_not_deadlock():
    result_received = threading.Semaphore(1)

    def iterate_frames():
        for index in range(4):
            assert result_received.acquire(timeout=20)
            yield BACKGROUND, index

    pipeline, stamps = make_fake_pipeline()[0], []
    pipeline.detector.max_batch_size = 8
    for result in pipeline.stream(iterate_frames()):
        stamps.append(result.stamp_ns)
        result_received.release()
    assert stamps == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("stamp_ns", "motion", "expected_margin"), [(0, True, 2), (0, False, 8), (None, True, 8)]
)
def test_process_default_margin_is_wider_without_motion(stamp_ns, motion, expected_margin):
    image = np.zeros((360, 640, 3), np.uint8)
    image[100:200, 100:200, 2] = 255
    result = make_fake_pipeline(mask__motion=motion)[0].process(image, stamp_ns)
    assert result.mask.any()
    assert np.array_equal(result.mask, result.render_mask(margin=expected_margin))


@pytest.mark.parametrize(
    "statement",
    [
        "threading.Thread(target=lambda: (threading.main_thread().join(), process(1))).start()",
        "os.wait() if os.fork() else (signal.alarm(20), process(1), os._exit(0))",
    ],
    ids=["main_thread_returned", "forked_child"],
)
def test_process_without_helper_threads_returns_copy(statement):
    program = f"""
import os, signal, threading
from support import make_fake_pipeline, make_noise_image
pipeline, image = make_fake_pipeline()[0], make_noise_image()
def process(index):
    result = pipeline.process(image, index * 200_000_000)
    print(result.image is not image and (result.image == image).all(), flush=True)
process(0)
{statement}
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], text=True, timeout=60
    )
    assert printed.split() == ["True", "True"]
