"""The device path against the host's OpenCV path, on the CPU device and on CUDA."""

import copy
import gc
import weakref
from functools import cache

import cv2
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import make_noise_image

from underwater_detect import Pipeline, Settings
from underwater_detect.core.images import pad_to_stride, resize_long_side
from underwater_detect.core.types import compute_box_iou
from underwater_detect.enhance import Enhancement, enhance
from underwater_detect.enhance.torch_lcahe_wt import TorchClahe, TorchEnhancer
from underwater_detect.inference.backends.cuda_graphs import (
    CAPTURE_MIN_CALLS,
    GraphRunner,
    configure_kernels,
)
from underwater_detect.inference.backends.protocols import SHAPE_CACHE_SIZE, FrameSpec
from underwater_detect.inference.backends.torch_backend import TorchBackend, load_network
from underwater_detect.inference.backends.torch_frame_processor import FrameFunction
from underwater_detect.inference.backends.torch_resize import RowResizer, select_rows
from underwater_detect.inference.detector import Detector
from underwater_detect.inference.model_file import open_model
from underwater_detect.networks.inference_wrapper import InferenceWrapper
from underwater_detect.pipeline.pipeline import process_cameras

GPU_MARKS = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=GPU_MARKS)])
def device(request):
    return torch.device(request.param)


@cache
def load_model(name):
    model = open_model(name)
    return model.metadata, load_network(model)


@cache
def get_detector(device, name="reefnet", processes_frames=True):
    metadata, network = load_model(name)
    return Detector(metadata, TorchBackend(network, str(device), processes_frames=processes_frames))


def assert_results_agree(actual, expected):
    """Every confident box has a close match, and the masks overlap."""
    for first, second in ((actual, expected), (expected, actual)):
        confident = first.detections[first.detections.scores > 0.4]
        if len(confident):
            iou = compute_box_iou(confident.xyxy, second.detections.xyxy)
            matches = second.detections[iou.argmax(1)]
            assert iou.max(1).min() > 0.8
            assert matches.scores == pytest.approx(confident.scores, abs=0.05)
            assert np.array_equal(matches.class_names, confident.class_names)
    assert np.mean(actual.mask != expected.mask) < 0.015


@settings(max_examples=25)
@given(*[st.integers(1, 200)] * 4)
@example(1920, 1080, 640, 360)
def test_row_resizer_any_size_matches_opencv(device, source_width, source_height, width, height):
    image = make_noise_image(source_width, source_height)
    rows = torch.tensor(image[select_rows(source_height, height).source_rows], device=device)
    resized = RowResizer((source_width, source_height), (width, height), device)(rows[None])
    expected = cv2.resize(image, (width, height))
    assert abs(resized[0].permute(1, 2, 0).cpu().numpy() - expected).max() <= 1


@pytest.mark.parametrize("source_height", [1080, 2160])
def test_select_rows_1080p_or_4k_selects_one_third(source_height):
    assert len(select_rows(source_height, 360).source_rows) == source_height // 3


@settings(max_examples=25)
@given(st.integers(1, 130), st.integers(1, 130), st.floats(0.1, 40), st.integers(1, 16))
@example(640, 360, 2.0, 3)
@example(640, 427, 2.0, 3)
def test_torch_clahe_any_size_matches_opencv(device, width, height, clip_limit, divisor):
    planes = np.ascontiguousarray(make_noise_image(width, height).transpose(2, 0, 1)) // divisor
    clahe = TorchClahe(clip_limit, (width, height), device)
    equalized = clahe(torch.tensor(planes, device=device).float()).cpu().numpy()
    expected = np.stack([cv2.createCLAHE(clip_limit, (8, 8)).apply(plane) for plane in planes])
    assert abs(equalized - expected).max() <= 1


@pytest.mark.parametrize("mode", ["auto", "deep", "shallow", "none"])
@pytest.mark.parametrize("size", [(640, 360), (427, 641)])
@pytest.mark.parametrize(("clip_limit", "quantile", "max_error"), [(0, 1, 1), (2, 0.95, 3)])
def test_torch_enhancer_batch_matches_host(
    device, dive_views, mode, size, clip_limit, quantile, max_error
):
    config = Enhancement(mode=mode, clip_limit=clip_limit)
    images = np.stack([cv2.resize(dive_views[0].image, size)] * 3)
    for image, red_ratio in zip(images, (0.1, 0.45, 0.9), strict=True):
        image[..., 2] = red_ratio * image[..., :2].max(2)
    batch = torch.tensor(images, device=device).permute(0, 3, 1, 2).float()
    enhanced = TorchEnhancer(config, size, device)(batch).permute(0, 2, 3, 1).cpu().numpy()
    errors = abs(enhanced - np.stack([enhance(image, config) for image in images]))
    # One count can change how CLAHE redistributes a tile's excess, so a few pixels differ more.
    assert np.quantile(errors, quantile) <= max_error and errors.mean() < 0.6


@pytest.mark.parametrize("variant", ["1080p", "odd size", "grayscale", "db2"])
def test_frame_processor_any_source_matches_host(device, dive_views, variant):
    image = {
        "1080p": cv2.resize(dive_views[0].image, (1920, 1080)),
        "odd size": dive_views[0].image[:333, :401],
        "grayscale": dive_views[0].image[..., 1],
    }.get(variant, dive_views[0].image)
    options = Settings(enhance={"wavelet": "db2" if variant == "db2" else "model"})
    expected = Pipeline(options, get_detector("cpu", processes_frames=False)).process(image)
    actual = Pipeline(options, get_detector(device)).process(image)
    assert expected.mask.any()
    assert_results_agree(actual, expected)
    assert np.array_equal(actual.enhanced, expected.enhanced)


@pytest.mark.parametrize("name", ["agw-yolov8", "pconv-yolov8"])
def test_frame_processor_model_without_mask_matches_host(device, dive_views, name):
    options, image = Settings(confidence=0.001), dive_views[0].image
    expected = Pipeline(options, get_detector("cpu", name, False)).process(image).detections[:3]
    pipeline = Pipeline(options, get_detector(device, name))
    pipeline.warm_up(image.shape[1::-1])
    actual = pipeline.process(image).detections
    assert compute_box_iou(expected.xyxy, actual.xyxy).max(1).min() > 0.8
    assert actual.scores[:3] == pytest.approx(expected.scores, abs=0.05)


@pytest.mark.parametrize("interval", [1, 3])
def test_stream_on_device_matches_process_on_host(device, dive_views, interval):
    options = Settings(interval=interval)
    frames = [(view.image, view.stamp_ns) for view in dive_views[:12]]
    host_pipeline = Pipeline(options, get_detector("cpu", processes_frames=False))
    results = list(Pipeline(options, get_detector(device)).stream(frames))
    for frame, actual in zip(frames, results, strict=True):
        assert len(actual.detections) and np.array_equal(actual.image, frame[0])
        assert_results_agree(actual, host_pipeline.process(*frame))


def test_stream_torch_host_path_equals_process(dive_views):
    pipeline = Pipeline(Settings(runtime="torch", device="cpu"))
    images = [view.image for view in dive_views[:3]]
    results = list(pipeline.stream((image, None) for image in images))
    for image, result in zip(images, results, strict=True):
        assert list(result.detections.rows()) == list(pipeline.process(image).detections.rows())
        assert len(result.detections)


def test_process_cameras_mixed_sizes_match_single_frames(device, dive_views):
    images = [
        dive_views[0].image,
        dive_views[8].image[:, :400],
        dive_views[16].image,
        dive_views[23].image,
    ]
    pipeline = Pipeline(detector=get_detector(device))
    results = process_cameras([(pipeline, image, None) for image in images])
    for image, actual in zip(images, results, strict=True):
        assert_results_agree(actual, pipeline.process(image))


def test_frame_processor_after_capture_equals_eager(device, dive_views):
    metadata, network = load_model("reefnet")
    backend = TorchBackend(network, str(device), processes_frames=True)
    pipeline, images = (
        Pipeline(detector=Detector(metadata, backend)),
        [dive_views[0].image, dive_views[20].image],
    )
    eager_results = [pipeline.process(image) for image in images]
    assert backend.graph_runner.capture_count == 0
    pipeline.warm_up(images[0].shape[1::-1])
    replayed_results = [pipeline.process(image) for image in images]
    assert backend.graph_runner.capture_count == 1
    for actual, expected in zip(replayed_results, eager_results, strict=True):
        assert actual.detections.xyxy == pytest.approx(expected.detections.xyxy, abs=0.1)
        assert np.mean(actual.mask != expected.mask) < 0.001
    runner = weakref.ref(backend.graph_runner)
    gc.disable()  # validation creates a backend each time, and must not wait for a collection
    try:
        del backend, pipeline
        assert runner() is None
    finally:
        gc.enable()


def test_frame_processor_non_finite_mask_raises(device, dive_views):
    model = open_model("reefnet")
    network = load_network(model)
    network.mask.bias.data.fill_(float("nan"))
    detector = Detector(model.metadata, TorchBackend(network, str(device), processes_frames=True))
    with pytest.raises(RuntimeError, match="not finite"):
        Pipeline(detector=detector).process(dive_views[0].image)


def test_torch_backend_float_precision_matches_cpu_closely(device, dive_views):
    image = pad_to_stride(resize_long_side(dive_views[0].image, 640))
    expected = get_detector("cpu", processes_frames=False).backend.run(image)
    pipeline = Pipeline(Settings(runtime="torch", device=str(device), precision="float"))
    actual = pipeline.detector.backend.run(image)
    assert "fp16" not in pipeline.device
    assert abs(actual["mask"] - expected["mask"]).max() < 1e-3  # TF32 gives about 1e-2


@pytest.mark.parametrize("name", ["reefnet", "agw-yolov8"])
def test_frame_function_fp16_on_meta_device_reads_no_values(name):
    """Meta tensors have no data, so any step that would synchronize a capture raises."""
    metadata, network = load_model(name)
    device = torch.device("meta")
    deployed = InferenceWrapper(copy.deepcopy(network), torch.float16).to(device, torch.float16)
    function = FrameFunction(
        deployed, device, FrameSpec((1080, 1920, 3), (640, 360), metadata.enhance)
    )
    with torch.no_grad():
        outputs = function(torch.empty((2, 360, 1920, 3), dtype=torch.uint8, device=device))
    assert (outputs[0].shape, outputs[0].dtype) == ((2, 5040, 6), torch.float32)
    assert [mask.shape for mask in outputs[1:]] == ([(2, 96, 160)] if name == "reefnet" else [])


def test_configure_kernels_disable_tf32_restores_flags(monkeypatch):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    monkeypatch.setattr(cudnn, "benchmark", True)
    with configure_kernels(disable_tf32=True):
        assert not (cudnn.benchmark or cudnn.allow_tf32 or matmul.allow_tf32)
    assert cudnn.benchmark and cudnn.allow_tf32 and not matmul.allow_tf32


def double_values(batch):
    return [batch * 2]


def run_doubling(runner, length, batch_size=1):
    inputs = [torch.rand(length) for _ in range(batch_size)]
    (outputs,) = runner.run(length, lambda: double_values, inputs)
    assert torch.equal(outputs, torch.stack(inputs) * 2)
    return outputs


@pytest.mark.parametrize("batch_size", [1, 3, 8])
def test_graph_runner_repeated_shape_captures_once_and_returns_new_tensors(device, batch_size):
    runner = GraphRunner(device)
    outputs = [run_doubling(runner, 5, batch_size) for _ in range(3 * CAPTURE_MIN_CALLS)]
    assert runner.capture_count == 1
    assert len({output.data_ptr() for output in outputs}) == len(outputs)


def test_graph_runner_assorted_shapes_seldom_captures(device):
    runner = GraphRunner(device)
    for length in np.random.default_rng(0).integers(1, 40, 1000).tolist():
        run_doubling(runner, length)
    assert runner.capture_count <= 2


def test_graph_runner_more_shapes_than_cache_stays_correct_and_bounded(device):
    runner = GraphRunner(device)
    for length in [*range(1, SHAPE_CACHE_SIZE + 4), SHAPE_CACHE_SIZE + 1]:
        for _ in range(CAPTURE_MIN_CALLS + 1):
            run_doubling(runner, length)
    assert runner.capture_count == SHAPE_CACHE_SIZE + 3
    assert len(runner._graphs) <= SHAPE_CACHE_SIZE
