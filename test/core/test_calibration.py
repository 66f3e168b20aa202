import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from underwater_detect import InputError
from underwater_detect.core.calibration import CameraCalibration, is_rectified_topic

MATRIX = np.array([[500.0, 0, 384], [0, 501, 216], [0, 0, 1]])
DISTORTION = [0.3, 0.2, 1e-5, 0.002, 0]
ROS = """image_width: 768
image_height: 432
camera_matrix: {rows: 3, cols: 3, data: [500, 0, 384, 0, 501, 216, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [0.3, 0.2, 1e-05, 0.002, 0]}
"""
KALIBR = """cam0:
  camera_model: pinhole
  intrinsics: [500, 501, 384, 216]
  distortion_model: radtan
  distortion_coeffs: [0.3, 0.2, 1.0e-05, 0.002]
  resolution: [768, 432]
  rostopic: /left/image
"""
ORBSLAM = """%YAML:1.0

# Camera parameters
Camera.type: "PinHole"
Camera.width: 768
Camera.height: 432
Camera1.fx: 500.0
Camera1.fy: 501.0
Camera1.cx: 384.0
Camera1.cy: 216.0
Camera1.k1: 0.3
Camera1.k2: 0.2
Camera1.p1: 1.0e-05
Camera1.p2: 0.002
Viewer.PointSize:2
"""
OPENCV = """%YAML:1.0
---
imageSize: [768, 432]
K: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data:[ 500., 0., 384., 0., 501., 216., 0., 0., 1. ]
dist_coeffs: [0.3, 0.2, 1.0e-05, 0.002, 0.]
"""
VALID_FILES = {
    "ros": ROS,
    "kalibr": KALIBR,
    "kalibr_with_opencv_header": f"%YAML:1.0\n{KALIBR}",
    "orbslam3": ORBSLAM,
    "carriage_returns": ORBSLAM.replace("\n", "\r"),
    "upper_case_values": KALIBR.replace("pinhole", "PINHOLE").replace("radtan", "RadTan"),
    "orbslam2": ORBSLAM.replace("Camera1", "Camera").replace('Camera.type: "PinHole"\n', ""),
    "opencv": OPENCV,
    "json": json.dumps({"width": 768, "height": 432, "mtx": MATRIX.tolist(), "dist": [DISTORTION]}),
}


def read_calibration(tmp_path, text, topic=None):
    (tmp_path / "camera.yaml").write_bytes(text.encode())
    return CameraCalibration.from_yaml(tmp_path / "camera.yaml", topic)


def assert_expected_calibration(camera):
    assert (camera.size_wh, camera.distortion_model) == ((768, 432), "plumb_bob")
    assert camera.matrix.tolist() == MATRIX.tolist()
    assert camera.distortion.tolist() == pytest.approx(DISTORTION)


@pytest.mark.parametrize("is_windows", [False, True])
@pytest.mark.parametrize("name", VALID_FILES)
def test_from_yaml_each_format_gives_same_calibration(tmp_path, name, is_windows):
    text = "\ufeff" + VALID_FILES[name].replace("\n", "\r\n") if is_windows else VALID_FILES[name]
    assert_expected_calibration(read_calibration(tmp_path, text))


@pytest.mark.parametrize("suffix", ["yaml", "xml", "json"])
def test_from_yaml_file_written_by_opencv_gives_same_calibration(tmp_path, suffix):
    path = tmp_path / f"camera.{suffix}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 768)
    storage.write("image_height", 432)
    storage.write("camera_matrix", MATRIX)
    storage.write("distortion_coefficients", np.array(DISTORTION))
    storage.release()
    assert_expected_calibration(CameraCalibration.from_yaml(path))


@pytest.mark.parametrize(
    "text",
    [
        KALIBR.replace("radtan", "equidistant"),
        ORBSLAM.replace("PinHole", "KannalaBrandt8").replace("p1", "k3").replace("p2", "k4"),
        OPENCV.replace(", 0.]", "]") + "fisheye_model: 1\n",
    ],
)
def test_from_yaml_fisheye_file_gives_equidistant_model(tmp_path, text):
    camera = read_calibration(tmp_path, text)
    assert (camera.distortion_model, camera.distortion.tolist()) == ("equidistant", DISTORTION[:4])


@pytest.mark.parametrize(("topic", "expected_fx"), [(None, 500), ("/right/image/compressed", 600)])
def test_from_yaml_kalibr_stereo_file_selects_camera_by_topic(tmp_path, topic, expected_fx):
    right = KALIBR.replace("cam0", "cam1").replace("left", "right").replace("500", "600")
    assert read_calibration(tmp_path, KALIBR + right, topic).matrix[0, 0] == expected_fx


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (ROS.replace("384, 0, 501, 216, 0, 0", "0, 0, 501, 0, 384, 216"), "camera_matrix is trans"),
        (OPENCV.replace("384., 0., 501., 216., 0., 0.", "0, 0, 501, 0, 384, 216"), "K is trans"),
        (ROS.replace("plumb_bob", "equidistant"), "distortion_coefficients has 5"),
        (ROS.replace("plumb_bob", "rational_polynomial"), "distortion_coefficients has 5"),
        (ROS.replace("0.002, 0]", "0.002, 0, 1, 2, 3]"), "distortion_coefficients has 8"),
        (ROS.replace("plumb_bob", "fov"), "distortion_model 'fov'"),
        (ROS.replace("500", "500,5"), "camera_matrix must be 9 numbers"),
        (ROS.replace("500", "0"), "fx=0"),
        (ROS.replace("image_height: 432", ""), "image_height is missing"),
        (ROS + "image_width: 640", "'image_width' is repeated"),
        (OPENCV.replace(", 0.]", "]"), "dist_coeffs has 4.*distortion_model"),
        (OPENCV[:-10], "OpenCV FileStorage"),
        (KALIBR.replace("pinhole", "omni"), "cam0.camera_model"),
        (KALIBR.replace(", 1.0e-05, 0.002", ""), "cam0.distortion_coeffs has 2"),
        (KALIBR.replace("radtan", "none"), "cam0.distortion_coeffs has 4"),
        (ORBSLAM.replace("PinHole", "KannalaBrandt8"), "Camera1.p1"),
        (ORBSLAM + "Camera1.k4: 0.1\n", "Camera1.k4"),
        (ORBSLAM + "Camera1.fx: 400.0\n", "Camera1.fx' is repeated"),
        (ORBSLAM.replace("Camera1.k2: 0.2\n", ""), "Camera1.k2 is missing"),
        ("names: [fish]", "camera_matrix is missing"),
    ],
)
def test_from_yaml_invalid_file_error_names_field(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=rf"camera\.yaml.*{expected_message}"):
        read_calibration(tmp_path, text)


def make_camera_info(matrix=MATRIX, model="plumb_bob", distortion=DISTORTION, **fields):
    defaults = {"r": np.zeros(9), "p": np.zeros(12), "binning_x": 0, "binning_y": 0}
    defaults |= {"width": 768, "height": 432, "roi": make_roi(0, 0, 0, 0)}
    return SimpleNamespace(
        k=matrix.ravel(), d=distortion, distortion_model=model, **(defaults | fields)
    )


def make_roi(x, y, width, height):
    return SimpleNamespace(x_offset=x, y_offset=y, width=width, height=height)


def test_from_message_zero_padded_coefficients_are_trimmed():
    camera = CameraCalibration.from_message(make_camera_info(model="equidistant"))
    assert camera.distortion.tolist() == DISTORTION[:4]


@pytest.mark.parametrize(
    ("info", "field"),
    [(make_camera_info(MATRIX.T), "k"), (make_camera_info(distortion=[0.1] * 8), "d")],
)
def test_from_message_invalid_message_error_names_field(info, field):
    with pytest.raises(InputError, match=rf"CameraInfo\.{field}"):
        CameraCalibration.from_message(info)


ROTATION = cv2.Rodrigues(np.array([0.01, -0.04, 0.02]))[0]
PROJECTION = np.array([[450.0, 0, 380, -45], [0, 450, 220, 0], [0, 0, 1, 0]])


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("/left/image_rect_color/compressed", True),
        ("/zed/left/color/rect/image", True),
        ("left_rectified", True),
        ("/camera/image_raw", False),
        ("/color_corrected/directional", False),
        ("/unrectified", False),
    ],
)
def test_is_rectified_topic_matches_whole_word(topic, expected):
    assert is_rectified_topic(topic) == expected


def test_from_message_rectified_topic_uses_projection_without_distortion():
    info = make_camera_info(r=ROTATION.ravel(), p=PROJECTION.ravel())
    assert_expected_calibration(CameraCalibration.from_message(info))
    camera = CameraCalibration.from_message(info, is_rectified=True)
    assert camera.matrix.tolist() == PROJECTION[:, :3].tolist() and not camera.distortion.any()
    np.testing.assert_allclose(camera.rectification, ROTATION)
    np.testing.assert_allclose(camera.stereo_pose[:3, 3], (0.1, 0, 0))


def test_from_yaml_rectified_topic_uses_projection_matrix(tmp_path):
    text = f"{ROS}projection_matrix: {{rows: 3, cols: 4, data: {PROJECTION.ravel().tolist()}}}"
    assert_expected_calibration(read_calibration(tmp_path, text, "/image_raw"))
    camera = read_calibration(tmp_path, text, "/image_rect")
    assert camera.matrix[0, 0] == 450 and not camera.distortion.any()


@pytest.mark.parametrize("is_rectified", [False, True])
def test_from_message_roi_and_binning_project_to_cropped_binned_pixel(is_rectified):
    info = make_camera_info(
        p=PROJECTION.ravel(), roi=make_roi(100, 40, 400, 300), binning_x=2, binning_y=4
    )
    camera = CameraCalibration.from_message(info, is_rectified)
    full_matrix = PROJECTION[:, :3] if is_rectified else MATRIX
    ray = np.linalg.solve(full_matrix, [100 + 20.5, 40 + 13.5, 1])  # the centre of a 2×4 block
    assert camera.size_wh == (200, 75)
    np.testing.assert_allclose(camera.matrix @ ray, (10, 3, 1))


def test_from_message_roi_outside_sensor_raises():
    with pytest.raises(InputError, match=r"CameraInfo\.roi is 700×300"):
        CameraCalibration.from_message(make_camera_info(roi=make_roi(100, 40, 700, 300)))
