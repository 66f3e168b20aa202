"""Camera intrinsics and lens distortion."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.calibration_file import (
    CalibrationFields,
    parse_calibration,
    read_calibration_file,
)
from underwater_detect.core.errors import InputError
from underwater_detect.core.transforms import Transform, build_transform, is_rotation
from underwater_detect.core.types import Size, has_same_aspect_ratio

CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
# The first count of each model is the one that ROS uses.
COEFFICIENT_COUNTS = {
    "plumb_bob": (5, 4),
    "rational_polynomial": (8, 12, 14),
    "equidistant": (4,),
    "none": (0,),
}
MODEL_ALIASES = {
    "radtan": "plumb_bob",
    "radial-tangential": "plumb_bob",
    "equi": "equidistant",
    "fisheye": "equidistant",
}


def is_rectified_topic(topic: str | None) -> bool:
    """Return whether the name has the word `rect` or `rectified`, as `image_rect_color` has."""
    return bool(re.search(r"(^|[/_])rect(ified)?($|[/_])", (topic or "").lower()))


@dataclass(frozen=True, eq=False)
class CameraCalibration:
    """The model of the images as they are: for rectified images, it has no distortion."""

    size_wh: Size
    matrix: NDArray[np.float64]  # 3×3, in pixels
    distortion: NDArray[np.float64]  # coefficients in OpenCV's order
    distortion_model: str = "plumb_bob"
    # 3×3, from the camera's tf frame to the images' frame: R for rectified images.
    rectification: NDArray[np.float64] = field(default_factory=lambda: np.eye(3))
    # From the images' frame to that of the stereo pair's rectified left camera, by R and P.
    stereo_pose: Transform = field(default_factory=build_transform)

    def __post_init__(self) -> None:
        fx, fy = self.matrix[0, 0], self.matrix[1, 1]
        is_finite = np.isfinite(self.matrix).all() and np.isfinite(self.distortion).all()
        if not (is_finite and min(*self.size_wh, fx, fy) > 0):
            raise InputError(
                f"Invalid calibration: fx={fx}, fy={fy}, size={self.size_wh[0]}×{self.size_wh[1]}. "
                "All must be positive and finite; calibrate the camera under water."
            )

    @classmethod
    def from_message(cls, info: Any, is_rectified: bool = False) -> "CameraCalibration":
        """Convert a CameraInfo message: K and D for raw images, or P for rectified ones."""
        field_names = "kdrp" if hasattr(info, "k") else "KDRP"  # upper case in ROS 1
        matrix_field, distortion_field, rotation_field, projection_field = list(field_names)
        model = _normalize_model_name(info.distortion_model)
        distortion = np.array(getattr(info, distortion_field), np.float64)
        # Drivers fill a fixed-size array with zeros, whatever the model.
        coefficient_count = COEFFICIENT_COUNTS.get(model, (len(distortion),))[0]
        if not distortion[coefficient_count:].any():
            distortion = distortion[: coefficient_count if distortion.any() else 0]
        fields = CalibrationFields(
            size_wh=(int(info.width), int(info.height)),
            matrix=np.array(getattr(info, matrix_field), np.float64).reshape(3, 3),
            distortion=distortion,
            distortion_model=model,
            matrix_field=f"CameraInfo.{matrix_field}",
            distortion_field=f"CameraInfo.{distortion_field}",
            rotation=np.array(getattr(info, rotation_field), np.float64).reshape(3, 3),
            projection=np.array(getattr(info, projection_field), np.float64).reshape(3, 4),
        )
        if is_rectified and not fields.projection.any():  # type: ignore[union-attr]
            fields = fields._replace(projection=np.column_stack([fields.matrix, np.zeros(3)]))
        return cls._from_fields(fields, is_rectified)._apply_roi_and_binning(info)

    @classmethod
    def from_yaml(
        cls, file: Path, topic: str | None = None, *, kalibr_camera: str | None = None
    ) -> "CameraCalibration":
        """Read a ROS, OpenCV, Kalibr or ORB-SLAM3 file.

        Of a Kalibr file, `kalibr_camera` is read, or else the camera whose `rostopic` is `topic`,
        or else the first. For a rectified `topic`, a ROS file's `projection_matrix` is read.
        """
        content = read_calibration_file(file)
        try:
            fields = parse_calibration(content, topic, kalibr_camera)
            calibration = cls._from_fields(fields, is_rectified_topic(topic))
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
        if calibration.distortion_model not in COEFFICIENT_COUNTS:
            raise InputError(
                f"{file}: distortion_model '{calibration.distortion_model}' is not supported. "
                f"Use one of: {', '.join(COEFFICIENT_COUNTS)}."
            )
        return calibration

    @classmethod
    def _from_fields(cls, fields: CalibrationFields, is_rectified: bool) -> "CameraCalibration":
        model, distortion = _validate_distortion(fields)
        calibration = cls(fields.size_wh, fields.matrix, distortion, distortion_model=model)
        if np.tril(fields.matrix, -1).any() or fields.matrix[2, 2] != 1:
            problem = "is transposed" if fields.matrix[2, :2].any() else "is not a camera matrix"
            raise InputError(
                f"{fields.matrix_field} {problem}: got {fields.matrix.ravel().tolist()}. "
                "Write it row by row, as [fx, 0, cx, 0, fy, cy, 0, 0, 1]."
            )
        rotation, projection = fields.rotation, fields.projection
        if projection is None or not _is_projection_matrix(projection):
            if is_rectified and projection is not None:
                raise InputError(
                    f"The images are rectified, but P is {projection.ravel().tolist()}. Write it "
                    "as [fx, 0, cx, Tx, 0, fy, cy, Ty, 0, 0, 1, 0]."
                )
            return calibration
        if rotation is None or not is_rotation(rotation):  # monocular drivers leave R zero
            rotation = np.eye(3)
        position = -np.linalg.solve(projection[:, :3], projection[:, 3])
        if not is_rectified:
            return replace(calibration, stereo_pose=build_transform(rotation, position))
        return cls(
            size_wh=fields.size_wh,
            matrix=projection[:, :3].copy(),
            distortion=np.zeros(5),
            rectification=rotation,
            stereo_pose=build_transform(translation=position),
        )

    def _apply_roi_and_binning(self, info: Any) -> "CameraCalibration":
        """CameraInfo describes the whole sensor. The images are cropped to `roi`, then binned."""
        roi, matrix, (width, height) = info.roi, self.matrix.copy(), self.size_wh
        # A region of the calibration's own size means that the camera was calibrated with it.
        if roi.width and roi.height and (roi.width, roi.height) != self.size_wh:
            if roi.x_offset + roi.width > width or roi.y_offset + roi.height > height:
                raise InputError(
                    f"CameraInfo.roi is {roi.width}×{roi.height} at ({roi.x_offset}, "
                    f"{roi.y_offset}), which exceeds the calibration's {width}×{height}. Calibrate "
                    "at the sensor's full resolution, or give a calibration file."
                )
            matrix[:2, 2] -= roi.x_offset, roi.y_offset
            width, height = int(roi.width), int(roi.height)
        binning_x, binning_y = max(int(info.binning_x), 1), max(int(info.binning_y), 1)
        return replace(
            self,
            size_wh=(width // binning_x, height // binning_y),
            matrix=_scale_matrix(matrix, 1 / np.array([binning_x, binning_y])),
        )

    def scale_to(self, size_wh: Size) -> "CameraCalibration":
        """Return the calibration for the same images resized to `size_wh`."""
        if not has_same_aspect_ratio(size_wh, self.size_wh):
            raise InputError(
                f"The calibration is for {self.size_wh[0]}×{self.size_wh[1]} images, which do not "
                f"scale to {size_wh[0]}×{size_wh[1]}. Calibrate the camera in its recording mode."
            )
        matrix = _scale_matrix(self.matrix, np.array(size_wh) / self.size_wh)
        return replace(self, size_wh=size_wh, matrix=matrix)


def _scale_matrix(matrix: NDArray[np.float64], scale_xy: NDArray[Any]) -> NDArray[np.float64]:
    matrix = np.array(matrix, float)
    matrix[:2] *= scale_xy[:, None]
    matrix[:2, 2] += (scale_xy - 1) / 2  # integer coordinates are pixel centres
    return matrix


def _is_projection_matrix(projection: NDArray[np.float64]) -> bool:
    fx, fy, scale = projection.diagonal()
    is_triangular = np.isfinite(projection).all() and not np.tril(projection, -1).any()
    return bool(is_triangular and fx > 0 and fy > 0 and scale == 1)


def _normalize_model_name(name: str) -> str:
    name = name.strip().lower()
    return MODEL_ALIASES.get(name, name)


def _validate_distortion(fields: CalibrationFields) -> tuple[str, NDArray[np.float64]]:
    """Return the ROS name of the model, and its coefficients padded to the length that ROS uses."""
    model, coefficients = _normalize_model_name(fields.distortion_model), fields.distortion
    if not model:
        if len(coefficients) == 4 and coefficients.any():
            raise InputError(
                f"{fields.distortion_field} has 4 coefficients, which fit both a pinhole and a "
                "fisheye lens. Set distortion_model to plumb_bob or equidistant."
            )
        model = "rational_polynomial" if len(coefficients) > 5 else "plumb_bob"
    if model not in COEFFICIENT_COUNTS:
        return model, coefficients
    if model == "none" and not coefficients.any():
        return "plumb_bob", np.zeros(5)
    if model == "plumb_bob" and not coefficients[5:].any():
        coefficients = coefficients[:5]
    counts = COEFFICIENT_COUNTS[model]
    if len(coefficients) not in (0, *counts):
        raise InputError(
            f"{fields.distortion_field} has {len(coefficients)} coefficients, but distortion_model "
            f"'{model}' takes {' or '.join(map(str, counts))}. Correct one of the two fields."
        )
    return model, np.pad(coefficients, (0, max(counts[0] - len(coefficients), 0)))
