"""Construction of the output messages, with rclpy's or rosbags' message classes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.calibration import CAMERA_INFO, CameraCalibration
from underwater_detect.core.images import encode_image
from underwater_detect.core.sensor_rig import IMU
from underwater_detect.core.transforms import TF_MESSAGE, Transform, convert_to_position_quaternion
from underwater_detect.core.types import NO_TRACK_ID, Detections, Image
from underwater_detect.measurement.box_geometry import MetricBoxes
from underwater_detect.messages.image_decoder import COMPRESSED_IMAGE, IMAGE

DETECTIONS = "vision_msgs/msg/Detection2DArray"
DETECTIONS_3D = "vision_msgs/msg/Detection3DArray"
IMAGE_MARKER = "visualization_msgs/msg/ImageMarker"
LINE_LIST, FLOAT32 = 2, 7  # ImageMarker's and PointField's constants
LABEL_INFO = "vision_msgs/msg/LabelInfo"
IDENTITY_QUATERNION = (0.0, 0.0, 0.0, 1.0)
DYNAMIC_RGBA = {"r": 1.0, "g": 0.0, "b": 1.0, "a": 1.0}
STATIC_RGBA = {"r": 1.0, "g": 1.0, "b": 0.0, "a": 1.0}


class MessageBuilder:
    """Numbers are converted to Python scalars, because a numpy float aborts rclpy."""

    def __init__(
        self, get_class: Callable[[str], Any], pack_bytes: Callable[[memoryview], Any]
    ) -> None:
        """`pack_bytes` converts bytes to the container that the classes use for `uint8[]`."""
        self._get_class, self._pack_bytes = get_class, pack_bytes

    def _create_message(self, type_name: str, /, **fields: Any) -> Any:
        return self._get_class(type_name)(**fields)

    def build_header(self, stamp_ns: int, frame_id: str) -> Any:
        sec, nanosec = divmod(stamp_ns, 10**9)
        stamp = self._create_message("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)
        return self._create_message("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)

    def build_image(self, header: Any, image: Image) -> Any:
        """`image` is uint8 BGR (H, W, 3) or grayscale (H, W)."""
        return self._build_raw_image(header, image, "bgr8" if image.ndim == 3 else "mono8")

    def build_depth_image(self, header: Any, depth: NDArray[Any]) -> Any:
        """`depth` is (H, W): uint16 in millimetres, or float32 in metres."""
        encoding = "16UC1" if depth.dtype == np.uint16 else "32FC1"
        return self._build_raw_image(header, depth, encoding)

    def _build_raw_image(self, header: Any, image: NDArray[Any], encoding: str) -> Any:
        image = np.ascontiguousarray(image)
        return self._create_message(
            IMAGE,
            header=header,
            height=image.shape[0],
            width=image.shape[1],
            encoding=encoding,
            is_bigendian=0,
            step=image[0].nbytes,
            data=self._pack_bytes(image.reshape(-1).view(np.uint8).data),
        )

    def build_compressed_image(self, header: Any, bgr: Image) -> Any:
        data = self._pack_bytes(memoryview(encode_image(bgr, ".jpg")))
        format_name = "bgr8; jpeg compressed bgr8"
        return self._create_message(COMPRESSED_IMAGE, header=header, format=format_name, data=data)

    def build_pose(self, position_quaternion: Sequence[float]) -> Any:
        x, y, z, *quaternion = position_quaternion
        return self._create_message(
            "geometry_msgs/msg/Pose",
            position=self._create_message("geometry_msgs/msg/Point", x=x, y=y, z=z),
            orientation=self._build_quaternion(quaternion),
        )

    def build_vector(self, xyz: Sequence[float]) -> Any:
        return self._create_message("geometry_msgs/msg/Vector3", x=xyz[0], y=xyz[1], z=xyz[2])

    def _build_quaternion(self, xyzw: Sequence[float]) -> Any:
        x, y, z, w = xyzw
        return self._create_message("geometry_msgs/msg/Quaternion", x=x, y=y, z=z, w=w)

    def build_tf_message(
        self, stamp_ns: int, transforms: Iterable[tuple[str, str, Transform]]
    ) -> Any:
        """Each of `transforms` is a parent frame, a child frame, and the child's 4×4 pose."""
        stamped_transforms = []
        for parent, child, pose in transforms:
            values = convert_to_position_quaternion(pose)
            transform = self._create_message(
                "geometry_msgs/msg/Transform",
                translation=self.build_vector(values[:3]),
                rotation=self._build_quaternion(values[3:]),
            )
            stamped_transforms.append(
                self._create_message(
                    "geometry_msgs/msg/TransformStamped",
                    header=self.build_header(stamp_ns, parent),
                    child_frame_id=child,
                    transform=transform,
                )
            )
        return self._create_message(TF_MESSAGE, transforms=stamped_transforms)

    def build_imu(self, header: Any, measurement: Sequence[float]) -> Any:
        """`measurement` is angular velocity xyz and specific force xyz."""
        return self._create_message(
            IMU,
            header=header,
            orientation=self._build_quaternion(IDENTITY_QUATERNION),
            orientation_covariance=np.diag([-1.0, 0, 0]).ravel(),  # there is no estimate
            angular_velocity=self.build_vector(measurement[:3]),
            angular_velocity_covariance=np.zeros(9),
            linear_acceleration=self.build_vector(measurement[3:]),
            linear_acceleration_covariance=np.zeros(9),
        )

    def build_detections(
        self, header: Any, detections: Detections, metric_boxes: MetricBoxes | None = None
    ) -> Any:
        """Without `metric_boxes`, each hypothesis' position is zero."""
        positions = metric_boxes.centers_m if metric_boxes else np.zeros((len(detections), 3))
        boxes = [
            self._build_detection("2D", header, row, position, self._build_box_2d(row[2]))
            for row, position in zip(detections.rows(), positions.tolist(), strict=True)
        ]
        return self._create_message(DETECTIONS, header=header, detections=boxes)

    def build_detections_3d(
        self, header: Any, detections: Detections, metric_boxes: MetricBoxes
    ) -> Any:
        """Only measured detections are included. A box's extent along z is unknown, and 0."""
        keep = metric_boxes.is_measured
        positions, sizes = (column[keep].tolist() for column in metric_boxes)
        boxes = [
            self._build_detection("3D", header, row, position, self._build_box_3d(position, size))
            for row, position, size in zip(detections[keep].rows(), positions, sizes, strict=True)
        ]
        return self._create_message(DETECTIONS_3D, header=header, detections=boxes)

    def _build_detection(
        self,
        dimensions: Literal["2D", "3D"],
        header: Any,
        row: tuple[str, float, list[float], int],
        xyz: list[float],
        box: Any,
    ) -> Any:
        name, score, _, track_id = row
        create_message = self._create_message
        result = create_message(
            "vision_msgs/msg/ObjectHypothesisWithPose",
            hypothesis=create_message(
                "vision_msgs/msg/ObjectHypothesis", class_id=name, score=score
            ),
            pose=create_message(
                "geometry_msgs/msg/PoseWithCovariance",
                pose=self.build_pose([*xyz, *IDENTITY_QUATERNION]),
                covariance=np.zeros(36),
            ),
        )
        id_text = "" if track_id == NO_TRACK_ID else str(track_id)
        type_name = f"vision_msgs/msg/Detection{dimensions}"
        return create_message(type_name, header=header, results=[result], bbox=box, id=id_text)

    def _build_box_3d(self, xyz: list[float], size_wh: list[float]) -> Any:
        return self._create_message(
            "vision_msgs/msg/BoundingBox3D",
            center=self.build_pose([*xyz, *IDENTITY_QUATERNION]),
            size=self.build_vector([*size_wh, 0.0]),
        )

    def _build_box_2d(self, xyxy: list[float]) -> Any:
        x1, y1, x2, y2 = xyxy
        create_message = self._create_message
        centre = create_message("vision_msgs/msg/Point2D", x=(x1 + x2) / 2, y=(y1 + y2) / 2)
        return create_message(
            "vision_msgs/msg/BoundingBox2D",
            center=create_message("vision_msgs/msg/Pose2D", position=centre, theta=0.0),
            size_x=x2 - x1,
            size_y=y2 - y1,
        )

    def build_box_marker(self, header: Any, detections: Detections) -> Any:
        """Return box outlines as a line list: magenta for dynamic objects, else yellow."""
        points, colours = [], []
        for (x1, y1, x2, y2), is_dynamic in zip(
            detections.xyxy.tolist(), detections.moving.tolist(), strict=True
        ):
            corners = [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
            endpoints = [corners[index] for index in (0, 1, 1, 2, 2, 3, 3, 0)]
            points += [
                self._create_message("geometry_msgs/msg/Point", x=x, y=y, z=0.0)
                for x, y in endpoints
            ]
            colour = DYNAMIC_RGBA if is_dynamic else STATIC_RGBA
            colours += [self._create_message("std_msgs/msg/ColorRGBA", **colour)] * len(endpoints)
        fields = {"type": LINE_LIST, "scale": 2.0, "points": points, "outline_colors": colours}
        return self._create_message(IMAGE_MARKER, header=header, ns="detections", **fields)

    def build_camera_info(self, header: Any, camera: CameraCalibration) -> Any:
        matrix = np.array(camera.matrix, float)
        region = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
        return self._create_message(
            CAMERA_INFO,
            header=header,
            width=camera.size_wh[0],
            height=camera.size_wh[1],
            distortion_model=camera.distortion_model,
            d=np.array(camera.distortion, float),
            k=matrix.ravel(),
            r=camera.stereo_pose[:3, :3].flatten(),
            p=np.column_stack([matrix, 0.0 - matrix @ camera.stereo_pose[:3, 3]]).ravel(),
            binning_x=0,
            binning_y=0,
            roi=self._create_message("sensor_msgs/msg/RegionOfInterest", **region),
        )

    def build_point_cloud(self, header: Any, xyz: NDArray[np.floating[Any]]) -> Any:
        """`xyz` is (N, 3); the message stores it as float32."""
        fields = [
            self._create_message(
                "sensor_msgs/msg/PointField", name=axis, offset=4 * i, datatype=FLOAT32, count=1
            )
            for i, axis in enumerate("xyz")
        ]
        layout = {"height": 1, "width": len(xyz), "point_step": 12, "row_step": 12 * len(xyz)}
        data = self._pack_bytes(memoryview(xyz.astype("<f4").tobytes()))
        return self._create_message(
            "sensor_msgs/msg/PointCloud2", header=header, fields=fields, data=data, **layout
        )

    def build_label_info(self, header: Any, classes: Sequence[str], confidence: float) -> Any:
        class_map = [
            self._create_message("vision_msgs/msg/VisionClass", class_id=index, class_name=name)
            for index, name in enumerate(classes)
        ]
        return self._create_message(
            LABEL_INFO, header=header, class_map=class_map, threshold=float(confidence)
        )


def read_detections(message: Any) -> Detections:
    """Read a Detection2DArray's boxes and best hypotheses, without track IDs or motion."""
    boxes = [detection for detection in message.detections if detection.results]
    best_hypotheses = [
        max((r.hypothesis for r in box.results), key=lambda h: h.score) for box in boxes
    ]
    centres = np.reshape(
        [(b.bbox.center.position.x, b.bbox.center.position.y) for b in boxes], (-1, 2)
    )
    half_sizes = np.reshape([(box.bbox.size_x, box.bbox.size_y) for box in boxes], (-1, 2)) / 2
    return Detections(
        xyxy=np.hstack([centres - half_sizes, centres + half_sizes]),
        scores=np.array([hypothesis.score for hypothesis in best_hypotheses]),
        class_names=np.array([hypothesis.class_id for hypothesis in best_hypotheses], np.str_),
        moving=np.zeros(len(boxes), bool),
        track_ids=np.full(len(boxes), NO_TRACK_ID),
    )
