"""Run the commands and the node under an audit hook that logs and blocks network calls."""

import os
import subprocess
import sys

import pytest
from support import TINY_RECIPE_OVERRIDES, make_set_arguments, write_voc

AUDIT_HOOK_SOURCE = """
import os, sys

def block_network_call(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        if not hasattr(arguments[0], "family") or arguments[0].family != 1:  # not a Unix socket
            with open(os.environ["ATTEMPTS"], "a") as log:
                print(event, arguments, file=log)
            raise OSError("network access is blocked")

sys.addaudithook(block_network_call)
"""


@pytest.fixture
def audited_environment(tmp_path):
    """A minimal environment with the hook. Libraries disable telemetry if they detect pytest."""
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK_SOURCE)
    (tmp_path / "attempts").touch()
    paths = {"HOME": tmp_path, "PYTHONPATH": tmp_path, "ATTEMPTS": tmp_path / "attempts"}
    return {name: str(path) for name, path in paths.items()} | {"PATH": os.environ["PATH"]}


def test_audit_hook_name_lookup_is_logged(audited_environment, tmp_path):
    subprocess.run(
        [sys.executable, "-c", "import socket; socket.getaddrinfo('localhost', 1)"],
        env=audited_environment,
    )
    assert "localhost" in (tmp_path / "attempts").read_text()


def test_cli_run_train_export_evaluate_make_no_network_call(audited_environment, tmp_path):
    voc = write_voc(tmp_path / "voc", 10)
    commands = [
        ["run", f"{voc}/JPEGImages", "-o", "out", "--save", "video,bag"],
        [
            "train",
            str(voc),
            "-o",
            "run",
            *make_set_arguments(TINY_RECIPE_OVERRIDES | {"budget.amount": 2}),
        ],
        ["export", "run", "-o", "m.onnx", "--int8", str(voc)],
        ["evaluate", str(voc), "--model", "m.onnx", "-o", "scores", "--set", "runtime=onnxruntime"],
    ]
    for command in commands:
        subprocess.run(
            [sys.executable, "-m", "underwater_detect", *command],
            cwd=tmp_path,
            env=audited_environment,
            check=True,
        )
    assert (tmp_path / "attempts").read_text() == ""


def test_detector_node_one_frame_makes_no_network_call(audited_environment, dive_views, tmp_path):
    pytest.importorskip("vision_msgs", reason="needs ROS 2; `make test` installs it")
    from tools.ros_harness import RosHarness

    with RosHarness() as harness:
        harness.subscribe("detections")
        publisher = harness.create_publisher()
        ros_variables = {
            name: value for name, value in os.environ.items() if name.startswith("ROS_")
        }
        assignments = [
            f"{name}={value}" for name, value in (audited_environment | ros_variables).items()
        ]
        harness.start_process(
            [
                "env",
                "-i",
                *assignments,
                os.path.join(os.path.dirname(sys.executable), "detector_node"),
            ]
        )
        harness.wait_for_subscribers(publisher)
        assert harness.publish_and_wait(publisher, dive_views[0].image, 1).detections
    assert (tmp_path / "attempts").read_text() == ""
