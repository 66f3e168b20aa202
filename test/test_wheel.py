import os
import subprocess
import sys
import zipfile

import cv2
from support import ROOT, copy_checkout, read_detection_records


def test_wheel_outside_checkout_has_all_resources_and_runs(dive_views, tmp_path):
    copy_checkout(tmp_path / "source")
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, tmp_path / "source"]
    subprocess.run(build, check=True)  # builds the wheel from an sdist
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    for directory in ("models", "config", "messages/vision_msgs", "processing/templates"):
        expected, actual = (
            {file.name for file in (root / "underwater_detect" / directory).rglob("*.*")}
            for root in (ROOT, tmp_path / "site")
        )
        assert expected and actual == expected
    cv2.imwrite(str(tmp_path / "a.png"), dive_views[0].image)
    command = [sys.executable, "-m", "underwater_detect", "run", "a.png", "-o", "out"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"}, check=True)
    assert read_detection_records(tmp_path / "out")[0]["detections"]
