import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from underwater_detect import InputError, Pipeline, Settings
from underwater_detect.core.file_io import MODELS_DIRECTORY
from underwater_detect.core.types import compute_box_iou
from underwater_detect.inference.backends import onnxruntime_backend, selection
from underwater_detect.inference.model_file import FORMAT_VERSION, METADATA_KEY, open_model

requires_no_gpu = pytest.mark.skipif(
    torch.cuda.is_available(), reason="needs a machine without CUDA"
)


@pytest.mark.parametrize("model", ["reefnet", "agw-yolov8", "pconv-yolov8"])
@pytest.mark.parametrize("runtime", ["torch", "onnxruntime"])
def test_backend_on_cpu_matches_openvino(dive_views, model, runtime):
    tolerance = 1e-3
    common_settings = {"model": model, "precision": "float", "confidence": 0.001}
    reference = Pipeline(Settings(device="cpu", **common_settings))
    candidate = Pipeline(Settings(runtime=runtime, device="cpu", **common_settings))
    for image in (dive_views[0].image, dive_views[20].image, dive_views[0].image[:, :400]):
        expected, actual = (
            reference.process(image).detections[:3],
            candidate.process(image).detections,
        )
        iou = compute_box_iou(expected.xyxy, actual.xyxy)
        assert len(expected) and iou.max(1).min() > 1 - 3 * tolerance
        assert actual.scores[:3] == pytest.approx(expected.scores, abs=tolerance)
    if reference.card.moving:
        masks = [
            pipeline.with_settings(pipeline.settings.with_overrides({"confidence": 0.3}, ""))
            .process(image)
            .mask
            for pipeline in (reference, candidate)
        ]
        assert (masks[0] != masks[1]).mean() < 5 * tolerance


def test_backend_quantized_model_matches_float(dive_views):
    float_result, int8_result = (
        Pipeline(Settings(device="cpu", precision=precision)).process(dive_views[0].image)
        for precision in ("float", "int8")
    )
    assert (
        np.median(
            compute_box_iou(float_result.detections[:3].xyxy, int8_result.detections.xyxy).max(1)
        )
        > 0.85
    )
    assert (float_result.mask != int8_result.mask).mean() < 0.03


@requires_no_gpu
def test_open_backend_absent_device_raises():
    with pytest.raises(InputError, match="cuda cannot be used"):
        Pipeline(Settings(device="cuda"))


@requires_no_gpu
def test_open_backend_unusable_gpu_warning_names_extra(monkeypatch, tmp_path):
    warnings = []
    monkeypatch.setattr(selection, "GPU_FILES", [tmp_path])
    monkeypatch.setattr(selection.importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(
        selection.log, "warning", lambda text, *values: warnings.append(text % values)
    )
    assert Pipeline().device.startswith("cpu (OpenVINO")
    assert '".[gpu]"' in warnings[0]


def write_model_with_metadata(path, **changes):
    model = onnx.load(MODELS_DIRECTORY / "reefnet.onnx")
    metadata = json.loads(model.metadata_props[0].value) | changes
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata)} if changes else {})
    onnx.save(model, path)
    return str(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "not an underwater_detect model"),
        ({"format_version": FORMAT_VERSION + 1}, "newer"),
        ({"moving": ["unknown_class"]}, "invalid metadata"),
    ],
)
def test_open_model_invalid_metadata_raises(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        open_model(write_model_with_metadata(tmp_path / "m.onnx", **changes))


def test_open_model_truncated_file_raises(tmp_path):
    (tmp_path / "m.onnx").write_bytes((MODELS_DIRECTORY / "reefnet.onnx").read_bytes()[:9999])
    with pytest.raises(InputError, match="damaged"):
        open_model(str(tmp_path / "m.onnx"))


def test_quantized_model_other_fingerprint_is_ignored(tmp_path):
    shutil.copy(MODELS_DIRECTORY / "reefnet.int8.onnx", tmp_path / "m.int8.onnx")
    assert open_model(
        write_model_with_metadata(tmp_path / "m.onnx", name="same")
    ).find_quantized_model()
    assert not open_model(
        write_model_with_metadata(tmp_path / "m.onnx", fingerprint="other")
    ).find_quantized_model()


def test_shipped_models_total_under_20_mb_and_have_credits():
    assert sum(file.stat().st_size for file in MODELS_DIRECTORY.iterdir()) < 20e6
    assert np.all(
        [open_model(str(file)).metadata.credits != [] for file in MODELS_DIRECTORY.glob("*.onnx")]
    )


def test_openvino_cache_damaged_or_unwritable_gives_same_boxes(monkeypatch, dive_views, tmp_path):
    def detect_boxes(cache):
        monkeypatch.setattr(
            "underwater_detect.inference.backends.openvino_backend.CACHE_DIRECTORY", cache
        )
        return (
            Pipeline(Settings(device="cpu")).process(dive_views[0].image).detections.xyxy.tolist()
        )

    expected = detect_boxes(tmp_path)
    assert detect_boxes(tmp_path) == expected
    (blob,) = tmp_path.rglob("*.blob")
    blob.chmod(0o600)
    blob.write_bytes(blob.read_bytes()[:99_999])
    assert detect_boxes(tmp_path) == detect_boxes(blob / "not a directory") == expected


def test_openvino_cache_truncated_while_running_gives_same_boxes(monkeypatch, dive_views, tmp_path):
    monkeypatch.setattr(
        "underwater_detect.inference.backends.openvino_backend.CACHE_DIRECTORY", tmp_path
    )
    settings, image = Settings(device="cpu", stills=True), dive_views[0].image
    expected = Pipeline(settings).process(image).detections.xyxy
    cached_pipeline = Pipeline(settings)
    cached_pipeline.process(image)
    (blob,) = tmp_path.rglob("*.blob")
    blob.chmod(0o600)
    blob.write_bytes(b"")
    assert np.array_equal(cached_pipeline.process(image).detections.xyxy, expected)


@pytest.fixture
def gpu_providers(monkeypatch, tmp_path):
    providers = [onnxruntime_backend.TENSORRT, onnxruntime_backend.CUDA, onnxruntime_backend.CPU]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setattr(onnxruntime_backend, "CACHE_DIRECTORY", tmp_path)


def test_configure_providers_float_precision_excludes_fp16_and_tf32(gpu_providers):
    providers = onnxruntime_backend.configure_providers(
        open_model("reefnet").metadata, "cuda:1", False
    )
    assert providers == [
        (onnxruntime_backend.CUDA, {"device_id": 1, "use_tf32": 0}),
        (onnxruntime_backend.CPU, {}),
    ]


def test_tensorrt_cache_other_model_profile_or_version_changes_path(gpu_providers, monkeypatch):
    def get_options(**changes):
        metadata = open_model("reefnet").metadata.model_copy(update=changes)
        return onnxruntime_backend.configure_providers(metadata, "cuda", True)[0][1]

    assert get_options() == get_options()
    assert get_options()["trt_profile_opt_shapes"] == "image:1x384x640x3"
    assert get_options()["trt_profile_max_shapes"] == "image:1x640x640x3"
    changes = [{}, {"input_size": 320}, {"precision": "int8"}, {"fingerprint": "other"}]
    options = [get_options(**change) for change in changes]
    monkeypatch.setattr(onnxruntime, "__version__", "0.1")
    options.append(get_options())
    assert len({entry["trt_engine_cache_path"] for entry in options}) == 5
