from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from underwater_detect import InputError
from underwater_detect.core.calibration import CameraCalibration
from underwater_detect.core.depth_registration import DepthRegistration
from underwater_detect.core.rectification import create_stereo_rectification
from underwater_detect.core.sensor_rig import SensorRig, SensorSource, build_sensor_rig
from underwater_detect.core.transforms import (
    TransformTree,
    build_transform,
    convert_to_position_quaternion,
    convert_to_transform,
)


def make_pose(rotation_vector, position):
    return build_transform(cv2.Rodrigues(np.array(rotation_vector, float))[0], position)


MATRIX = np.array([[240.0, 0, 160], [0, 241, 118], [0, 0, 1]])
CAMERA = CameraCalibration((320, 240), MATRIX, np.array([-0.1, 0.02, 0, 0, 0]))
RIGHT_POSE = make_pose((0.01, -0.05, 0.02), (0.12, 0.004, -0.006))
IMU_POSE = make_pose((1.2, -1.2, 1.1), (0.04, 0.03, -0.1))
LEFT, RIGHT = (
    SensorSource("/left/image", "left", CAMERA),
    SensorSource("/right/image", "right", CAMERA),
)
IMU = SensorSource("/imu", "imu")


def make_tree(*edges):
    tree = TransformTree()
    for parent, child, pose in edges:
        values = convert_to_position_quaternion(pose)
        transform = SimpleNamespace(
            translation=SimpleNamespace(**dict(zip("xyz", values[:3], strict=True))),
            rotation=SimpleNamespace(**dict(zip("xyzw", values[3:], strict=True))),
        )
        header = SimpleNamespace(frame_id=parent, stamp=SimpleNamespace(sec=0, nanosec=0))
        stamped = SimpleNamespace(header=header, child_frame_id=child, transform=transform)
        tree.add_message(SimpleNamespace(transforms=[stamped]))
    return tree


def write_camchain(path, left_name="cam0", right_name="cam1"):
    intrinsics = {"resolution": [320, 240], "distortion_model": "none"}
    content = {
        left_name: {"rostopic": LEFT.topic, "intrinsics": [240, 241, 160, 118], **intrinsics},
        right_name: {"rostopic": RIGHT.topic, "intrinsics": [250, 251, 160, 118], **intrinsics},
    }
    content[left_name] |= {"T_cam_imu": IMU_POSE.round(5).tolist(), "timeshift_cam_imu": -0.012}
    previous_to_next = np.linalg.inv(RIGHT_POSE) if right_name == "cam1" else RIGHT_POSE
    content["cam1"]["T_cn_cnm1"] = previous_to_next.tolist()
    path.write_text(yaml.safe_dump(content))
    return path


@given(st.lists(st.floats(-1.7, 1.7), min_size=6, max_size=6))
def test_convert_to_transform_any_pose_round_trips(values):
    pose = make_pose(values[:3], values[3:])
    actual = convert_to_transform(convert_to_position_quaternion(pose))
    np.testing.assert_allclose(actual, pose, atol=1e-4)


def test_transform_tree_cycle_or_unknown_frame_gives_none():
    tree = make_tree(("a", "b", IMU_POSE), ("b", "a", IMU_POSE))
    assert tree.find_transform("a", "c") is None


def test_build_sensor_rig_static_transforms_give_extrinsics():
    mount = make_pose((0.3, 0.2, 1), (1, 2, 3))
    tree = make_tree(
        ("/base", "left", mount), ("left", "/right", RIGHT_POSE), ("base", "imu", mount @ IMU_POSE)
    )
    rig = build_sensor_rig(LEFT, right=RIGHT, imu=IMU, transforms=tree)
    assert rig.mode == "stereo-inertial"
    np.testing.assert_allclose(rig.right_pose, RIGHT_POSE, atol=1e-9)
    np.testing.assert_allclose(rig.imu.pose, IMU_POSE, atol=1e-9)


@pytest.mark.parametrize("is_rectified", [False, True])
def test_build_sensor_rig_opencv_stereo_camera_info_gives_extrinsics(is_rectified):
    left_to_right = np.linalg.inv(RIGHT_POSE)
    intrinsics = (MATRIX, CAMERA.distortion) * 2
    *rotations, left_projection, right_projection = cv2.stereoRectify(
        *intrinsics, (320, 240), left_to_right[:3, :3].copy(), left_to_right[:3, 3:].copy()
    )[:4]
    fields = {"width": 320, "height": 240, "K": MATRIX, "D": CAMERA.distortion}
    fields |= {"binning_x": 0, "binning_y": 0, "roi": SimpleNamespace(width=0, height=0)}
    left, right = (
        CameraCalibration.from_message(
            SimpleNamespace(R=rotation, P=projection, distortion_model="plumb_bob", **fields),
            is_rectified,
        )
        for rotation, projection in zip(rotations, (left_projection, right_projection), strict=True)
    )
    rig = build_sensor_rig(
        replace(LEFT, calibration=left),
        right=replace(RIGHT, calibration=right),
        imu=IMU,
        transforms=make_tree(("left", "imu", IMU_POSE)),
    )
    expected_right, expected_imu = RIGHT_POSE, IMU_POSE
    if is_rectified:
        expected_right = build_transform(translation=(np.linalg.norm(RIGHT_POSE[:3, 3]), 0, 0))
        expected_imu = build_transform(rotations[0]) @ IMU_POSE
    np.testing.assert_allclose(rig.right_pose, expected_right, atol=1e-9)
    np.testing.assert_allclose(rig.imu.pose, expected_imu, atol=1e-9)


@pytest.mark.parametrize("names", [("cam0", "cam1"), ("cam1", "cam0")])
def test_build_sensor_rig_kalibr_file_overrides_camera_info(tmp_path, names):
    path = write_camchain(tmp_path / "camchain.yaml", *names)
    rig = build_sensor_rig(LEFT, right=RIGHT, imu=IMU, calibration_path=path)
    assert (rig.camera.matrix[0, 0], rig.right_camera.matrix[0, 0]) == (240, 250)
    np.testing.assert_allclose(rig.right_pose, RIGHT_POSE, atol=1e-9)
    np.testing.assert_allclose(rig.imu.pose, IMU_POSE, atol=1e-4)
    assert rig.imu.time_offset_ns == -12_000_000


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"right": RIGHT}, r"baseline is unknown.*'left' and 'right'"),
        ({"right": replace(RIGHT, calibration=None)}, "/right/image has no CameraInfo"),
        ({"imu": IMU}, r"IMU's pose is unknown.*'left' and 'imu'"),
        ({"imu": replace(IMU, frame_id="left")}, "IMU's pose is unknown"),
        ({"right": RIGHT, "transforms": make_tree(("right", "left", RIGHT_POSE))}, "swapped"),
        (
            {
                "right": RIGHT,
                "transforms": make_tree(("left", "right", make_pose((0, 0, 0), (120, 0, 0)))),
            },
            "baseline is 120 m",
        ),
    ],
)
def test_build_sensor_rig_missing_or_invalid_extrinsics_names_cause(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_sensor_rig(LEFT, **arguments)


def project_point(camera, point):
    module = cv2.fisheye if camera.distortion_model == "equidistant" else cv2
    arguments = np.zeros(3), np.zeros(3), camera.matrix, camera.distortion
    return module.projectPoints(np.reshape(point[:3], (1, 1, 3)), *arguments)[0].ravel()


@pytest.mark.parametrize(
    "camera", [CAMERA, CameraCalibration((320, 240), MATRIX, np.full(4, 0.01), "equidistant")]
)
def test_stereo_rectification_converging_distorted_pair_triangulates_point(camera):
    point, (y, x) = np.array([0.5, -0.4, 1.5, 1]), np.mgrid[:240, :320]
    left, right, baseline_m = create_stereo_rectification(
        SensorRig(camera, camera, RIGHT_POSE), (320, 240)
    )
    centroids = []
    for rectifier, pose in ((left, np.eye(4)), (right, RIGHT_POSE)):
        center_x, center_y = project_point(camera, np.linalg.inv(pose) @ point)
        blob = rectifier.warp_image(np.exp(-((x - center_x) ** 2 + (y - center_y) ** 2) / 4))
        centroids.append([np.average(x, weights=blob), np.average(y, weights=blob), 1])
    assert centroids[0][1] == pytest.approx(centroids[1][1], abs=0.1)
    depth_m = MATRIX[0, 0] * baseline_m / (centroids[0][0] - centroids[1][0])
    actual = left.rotation.T @ np.linalg.solve(MATRIX, centroids[0]) * depth_m
    np.testing.assert_allclose(actual, point[:3], atol=0.01)


def test_depth_registration_offset_camera_moves_depth_to_target_pixel():
    depth_camera = CameraCalibration((320, 240), MATRIX, np.zeros(5))
    depth = np.full((240, 320), 3, np.float32)
    depth[57:64, 197:204] = 1
    point = RIGHT_POSE @ [*np.linalg.solve(MATRIX, (200, 60, 1)), 1]
    registered = DepthRegistration(depth_camera, CAMERA, RIGHT_POSE).register_depth(depth)
    x, y = project_point(CAMERA, point).round().astype(int)
    assert registered[y, x] == pytest.approx(point[2], abs=0.002)
    assert np.mean(registered > 0) > 0.8
