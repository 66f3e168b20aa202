import subprocess
import sys
from contextlib import suppress

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect.core.file_io import MODELS_DIRECTORY
from underwater_detect.inference.onnx_metadata import read_onnx_metadata


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return tmp_path_factory.mktemp("metadata") / "model.onnx"


@given(st.dictionaries(st.text(), st.text(max_size=300)))
def test_read_onnx_metadata_any_properties_round_trip(model_path, properties):
    model = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], []), model_version=-1)
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, model_path)
    assert read_onnx_metadata(model_path) == properties


@given(st.binary())
def test_read_onnx_metadata_arbitrary_bytes_raise_only_value_error(model_path, content):
    model_path.write_bytes(content)
    with suppress(ValueError):
        assert isinstance(read_onnx_metadata(model_path), dict)


@pytest.mark.parametrize("length", [0, 1, 2, 9999, -1])
def test_read_onnx_metadata_truncated_file_raises(model_path, length):
    model_path.write_bytes((MODELS_DIRECTORY / "reefnet.onnx").read_bytes()[:length])
    with pytest.raises(ValueError):
        read_onnx_metadata(model_path)


def test_open_model_shipped_model_imports_no_runtime():
    code = (
        "import sys; from underwater_detect.inference.model_file import open_model;"
        "assert open_model('reefnet').find_quantized_model();"
        "print({'openvino', 'onnx', 'onnxruntime', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
