import sys
from pathlib import Path

import pytest

DETECTOR_NODE = Path(sys.executable).with_name("detector_node")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("detector:\n  ros__parameters:\n    interval: 2\n", "this node is /front"),
        ("/**:\n  ros__parameters:\n    interval: 2\n    interval: 3\n", "'interval' is repeated"),
    ],
)
def test_detector_node_ignored_parameter_exits_with_error(
    harness, tmp_path, text, expected_message
):
    (tmp_path / "params.yaml").write_text(text)
    arguments = "--ros-args", "-r", "__node:=front", "--params-file", tmp_path / "params.yaml"
    node = harness.start_process([DETECTOR_NODE, *arguments])
    assert node.process.wait(40) == 2
    assert expected_message in node.log
