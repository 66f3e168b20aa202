"""The package as colcon builds it, against the Python API."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import copy_checkout

pytest.importorskip("vision_msgs", reason="needs ROS 2; `make test` installs it")

from underwater_detect import Pipeline
from underwater_detect.messages.builder import read_detections
from underwater_detect.messages.image_decoder import ImageDecoder


@pytest.mark.parametrize("options", [[], ["--symlink-install"]], ids=["copy", "symlink"])
def test_installed_node_same_frames_matches_python_api(harness, dive_views, tmp_path, options):
    copy_checkout(tmp_path / "src/underwater_detect")
    subprocess.run([sys.executable, "-m", "colcon", "build", *options], cwd=tmp_path, check=True)
    prefix = tmp_path / "install/underwater_detect"
    share = prefix / "share/underwater_detect"
    assert len(list(share.glob("launch/*.launch.py"))) == 3
    shell_prefix = ["bash", "-c", f'cd "{tmp_path}" && . install/setup.bash && exec "$@"', "bash"]
    code = (
        "import shutil, underwater_detect;"
        "print(underwater_detect.__file__, shutil.which('underwater-detect'))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    paths = subprocess.check_output(
        [*shell_prefix, sys.executable, "-c", code], text=True, env=environment
    )
    assert [path.startswith(str(tmp_path)) for path in paths.split()] == [True, True]

    for topic in ("detections", "dynamic_mask", "image_static"):
        harness.subscribe(topic)
    camera, node = harness.create_publisher(), prefix / "lib/underwater_detect/detector_node"
    harness.start_process(
        [*shell_prefix, node, "--ros-args", "--params-file", share / "config/detector.yaml"]
    )
    harness.wait_for_subscribers(camera)
    pipeline = Pipeline()
    for view in dive_views[:12]:
        expected = pipeline.process(view.image, view.stamp_ns)
        message = harness.publish_and_wait(camera, view.image, view.stamp_ns)
        detections = read_detections(message)
        assert len(detections) and np.allclose(detections.xyxy, expected.detections.xyxy, atol=1e-3)
        assert list(detections.class_names) == list(expected.detections.class_names)
        assert [int(box.id) for box in message.detections] == list(expected.detections.track_ids)
        for topic, expected_image in (
            ("dynamic_mask", expected.mask),
            ("image_static", expected.static_image),
        ):
            assert np.array_equal(
                ImageDecoder()(harness.wait_for_message(topic, view.stamp_ns)), expected_image
            )
