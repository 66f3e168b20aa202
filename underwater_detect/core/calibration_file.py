"""Parsers for ROS, OpenCV, Kalibr and ORB-SLAM3 calibration files."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import read_yaml
from underwater_detect.core.transforms import Transform, build_transform, is_rotation
from underwater_detect.core.types import Size

# OpenCV has no fixed key names. These match keys in lower case and without underscores.
MATRIX_KEYS = "cameramatrix|intrinsicmatrix|mtx|k|[km]1"
DISTORTION_KEYS = "dist(?!.*(model|type)).*|d1?"
SIZE_KEYS = "imagesize|(camera)?resolution"
ORBSLAM_MODELS = {
    "pinhole": ("plumb_bob", ("k1", "k2", "p1", "p2", "k3")),
    "kannalabrandt8": ("equidistant", ("k1", "k2", "k3", "k4")),
    "rectified": ("none", ()),
}


class CalibrationFields(NamedTuple):
    """Unvalidated values, with the names of their fields for error messages."""

    size_wh: Size
    matrix: NDArray[np.float64]  # 3×3
    distortion: NDArray[np.float64]
    distortion_model: str  # empty if the source names none
    matrix_field: str
    distortion_field: str
    rotation: NDArray[np.float64] | None = None  # ROS's R, 3×3
    projection: NDArray[np.float64] | None = None  # ROS's P, 3×4


class KalibrRig(NamedTuple):
    """Poses are transforms to the left camera's frame."""

    right_name: str | None = None
    right_pose: Transform | None = None
    imu_pose: Transform | None = None
    imu_time_offset_ns: int = 0


def read_calibration_file(file: Path) -> dict[Any, Any]:
    """Return the top-level mapping of a YAML, JSON or OpenCV FileStorage file."""
    try:
        data = file.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error}") from error
    if not re.search(rb"%YAML:|!!opencv-|<opencv_storage>", data):
        return read_yaml(file)
    # FileStorage is not valid YAML: its directive has a colon, and `key:value` needs no space.
    text = "\n".join(data.decode("utf-8-sig", "replace").strip().splitlines())
    if not text.startswith("<"):
        text = "%YAML:1.0\n" + re.sub(r"(?m)^%YAML.*", "", text)
    storage = cv2.FileStorage()
    try:
        storage.open(f"{text}\n", cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        content = _convert_file_node(storage.root())
    except (cv2.error, InputError) as error:
        raise InputError(f"Cannot read {file} as OpenCV FileStorage: {error}") from error
    return content if isinstance(content, dict) else {}


def _convert_file_node(node: cv2.FileNode) -> Any:
    if node.isMap():
        keys = list(node.keys())
        if len(set(keys)) < len(keys):
            raise InputError(f"the key '{max(keys, key=keys.count)}' is repeated. Delete one.")
        return {key: _convert_file_node(node.getNode(key)) for key in keys}
    if node.isSeq():
        return [_convert_file_node(node.at(index)) for index in range(node.size())]
    return node.real() if node.isInt() or node.isReal() else node.string()


def parse_calibration(
    content: dict[Any, Any], topic: str | None, kalibr_camera: str | None = None
) -> CalibrationFields:
    """Detect the format of `content`. The other arguments select a Kalibr file's camera."""
    names, fields = _flatten_kalibr_cameras(content)
    if names:
        return _parse_kalibr(fields, kalibr_camera or _select_kalibr_camera(fields, names, topic))
    if any(re.match(r"Camera1?\.", str(key)) for key in content):
        return _parse_orbslam(content)
    return _parse_ros_or_opencv(content)


def _parse_ros_or_opencv(content: dict[Any, Any]) -> CalibrationFields:
    def find_key(pattern: str, default: str) -> str:
        keys = [key for key in content if re.fullmatch(pattern, str(key).lower().replace("_", ""))]
        if len(keys) > 1 and default not in keys:
            raise InputError(f"{' and '.join(keys)} could each be the {default}. Keep one.")
        return keys[0] if len(keys) == 1 else default

    def parse_optional_matrix(key: str, column_count: int) -> NDArray[np.float64] | None:
        if not content.get(key):
            return None
        return _parse_numbers(content, key, 3 * column_count).reshape(3, column_count)

    matrix_key = find_key(MATRIX_KEYS, "camera_matrix")
    if matrix_key not in content:
        raise InputError("camera_matrix is missing. Give a ROS, OpenCV, Kalibr or ORB-SLAM3 file.")
    size_keys = [find_key(f"(image)?{name}", f"image_{name}") for name in ("width", "height")]
    if size_keys[0] not in content and (size_key := find_key(SIZE_KEYS, "resolution")) in content:
        size_keys = [size_key]
    distortion_key = find_key(DISTORTION_KEYS, "distortion_coefficients")
    has_distortion = distortion_key in content
    model = content.get(find_key("distortion(model|type)", "distortion_model"))
    if not model and "fisheye_model" in content:  # written by OpenCV's calibration tutorial
        model = "equidistant" if content["fisheye_model"] else ""
    return CalibrationFields(
        size_wh=_parse_size(content, *size_keys),
        matrix=_parse_numbers(content, matrix_key, 9).reshape(3, 3),
        distortion=_parse_numbers(content, distortion_key) if has_distortion else np.zeros(0),
        distortion_model=str(model or ""),
        matrix_field=matrix_key,
        distortion_field=distortion_key,
        rotation=parse_optional_matrix("rectification_matrix", 3),
        projection=parse_optional_matrix("projection_matrix", 4),
    )


def parse_kalibr_rig(
    content: dict[Any, Any], topic: str | None, right_topic: str | None
) -> KalibrRig:
    """Read a camchain's extrinsics. `right_topic` is None if there is no right camera."""
    names, fields = _flatten_kalibr_cameras(content)
    if right_topic is not None and len(names) < 2:
        raise InputError(
            "Stereo needs a Kalibr camchain with two cameras. Without a calibration file, both "
            "cameras' CameraInfo is used."
        )
    if not names:
        return KalibrRig()
    name, rig = _select_kalibr_camera(fields, names, topic), KalibrRig()
    if right_topic is not None:
        other_names = [other_name for other_name in names if other_name != name]
        right_name = _select_kalibr_camera(fields, other_names, right_topic)
        left_index, right_index = names.index(name), names.index(right_name)
        pose = build_transform()  # from the earlier camera of the chain to the later one
        for link in names[min(left_index, right_index) + 1 : max(left_index, right_index) + 1]:
            pose = _parse_transform(fields, f"{link}.T_cn_cnm1") @ pose
        rig = KalibrRig(right_name, np.linalg.inv(pose) if left_index < right_index else pose)
    if f"{name}.T_cam_imu" in fields:
        rig = rig._replace(imu_pose=_parse_transform(fields, f"{name}.T_cam_imu"))
    elif f"{name}.T_imu_cam" in fields:  # OpenVINS's variant
        rig = rig._replace(imu_pose=np.linalg.inv(_parse_transform(fields, f"{name}.T_imu_cam")))
    if (offset_key := f"{name}.timeshift_cam_imu") in fields:
        rig = rig._replace(imu_time_offset_ns=round(_parse_numbers(fields, offset_key, 1)[0] * 1e9))
    return rig


def _parse_transform(fields: dict[str, Any], key: str) -> Transform:
    matrix = _parse_numbers(fields, key, 16).reshape(4, 4)
    if not is_rotation(matrix[:3, :3]) or matrix[3].tolist() != [0, 0, 0, 1]:
        raise InputError(f"{key} is not a rigid transform: got {matrix.tolist()}. Write 4 rows.")
    left_vectors, _, right_vectors = np.linalg.svd(matrix[:3, :3])  # removes rounding errors
    return build_transform(left_vectors @ right_vectors, matrix[:3, 3])


def _flatten_kalibr_cameras(content: dict[Any, Any]) -> tuple[list[str], dict[str, Any]]:
    """Return the camera names in chain order, and their fields by keys such as `cam0.rostopic`."""
    names = [key for key in content if re.fullmatch(r"cam\d+", str(key))]
    fields = {
        f"{name}.{key}": value
        for name in names
        if isinstance(content[name], dict)
        for key, value in content[name].items()
    }
    return sorted(names, key=lambda name: int(name[3:])), fields


def _select_kalibr_camera(fields: dict[str, Any], names: list[str], topic: str | None) -> str:
    topic_prefix = f"{(topic or '').strip('/')}/"  # `image/compressed` matches `image`
    names_on_topic = [
        name
        for name in names
        if topic_prefix.startswith(f"{str(fields.get(f'{name}.rostopic')).strip('/')}/")
    ]
    return (names_on_topic or names)[0]


def _parse_kalibr(fields: dict[str, Any], name: str) -> CalibrationFields:
    camera_model = fields.get(f"{name}.camera_model", "pinhole")
    if str(camera_model).lower() != "pinhole":
        raise InputError(
            f"{name}.camera_model is '{camera_model}'. Calibrate with pinhole-radtan or "
            "pinhole-equi."
        )
    model, distortion_key = fields.get(f"{name}.distortion_model"), f"{name}.distortion_coeffs"
    has_distortion = model != "none" or distortion_key in fields
    return CalibrationFields(
        size_wh=_parse_size(fields, f"{name}.resolution"),
        matrix=_build_matrix(*_parse_numbers(fields, f"{name}.intrinsics", 4)),
        distortion=_parse_numbers(fields, distortion_key) if has_distortion else np.zeros(0),
        distortion_model=str(model or ""),
        matrix_field=f"{name}.intrinsics",
        distortion_field=distortion_key,
    )


def _parse_orbslam(content: dict[Any, Any]) -> CalibrationFields:
    """Read `Camera1.*` of file version 1.0, or `Camera.*` of older files."""
    prefix = "Camera1." if any(str(key).startswith("Camera1.") for key in content) else "Camera."

    def parse_value(name: str) -> float:
        return float(_parse_numbers(content, prefix + name, 1)[0])

    camera_type = str(content.get("Camera.type", "PinHole"))
    if camera_type.lower() not in ORBSLAM_MODELS:
        raise InputError(
            f"Camera.type is '{camera_type}'. Use PinHole, KannalaBrandt8 or Rectified."
        )
    model, names = ORBSLAM_MODELS[camera_type.lower()]
    given_names = [
        name
        for name in ("k0", "k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")
        if prefix + name in content
    ]
    for name in given_names:
        if name not in names and parse_value(name) != 0:
            raise InputError(
                f"{prefix}{name} is not a coefficient of Camera.type {camera_type}. Correct the "
                "type, or delete the coefficient."
            )
    if model == "plumb_bob" and "k3" not in given_names:
        names = names[:4] if given_names else ()
    return CalibrationFields(
        size_wh=_parse_size(content, "Camera.width", "Camera.height"),
        matrix=_build_matrix(*map(parse_value, ("fx", "fy", "cx", "cy"))),
        distortion=np.array([parse_value(name) for name in names]),
        distortion_model=model,
        matrix_field=f"{prefix}fx",
        distortion_field=f"{prefix}k1",
    )


def _build_matrix(*intrinsics: float) -> NDArray[np.float64]:
    fx, fy, cx, cy = intrinsics
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], np.float64)


def _parse_size(content: dict[Any, Any], *keys: str) -> Size:
    """`keys` is one key with [width, height], or the width's key and the height's."""
    width, height = np.concatenate([_parse_numbers(content, key, 2 // len(keys)) for key in keys])
    return int(width), int(height)


def _parse_numbers(
    content: dict[Any, Any], key: str, expected_count: int | None = None
) -> NDArray[np.float64]:
    """Flatten a number, a nested list, or a matrix's `data` to a vector of finite values."""
    if key not in content:
        raise InputError(f"{key} is missing. Add it to the file.")
    value = content[key]
    value = value.get("data", value) if isinstance(value, dict) else value
    try:
        numbers = np.array(value, np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all() or expected_count not in (None, len(numbers)):
        expected = {None: "numbers", 1: "a number"}.get(expected_count, f"{expected_count} numbers")
        raise InputError(f"{key} must be {expected}, with `.` as the decimal point; got {value}.")
    return numbers
