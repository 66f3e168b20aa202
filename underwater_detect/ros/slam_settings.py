"""`slam_node`'s parameters."""

from typing import Literal

from pydantic import Field

from underwater_detect.core.schema import Schema
from underwater_detect.slam.driver import DEFAULT_LONG_SIDE, MIN_LONG_SIDE


class SlamSettings(Schema):
    mode: Literal[
        "monocular", "stereo", "rgbd", "monocular-inertial", "stereo-inertial", "rgbd-inertial"
    ] = Field("monocular", description="The sensors that ORB-SLAM3 uses.")
    calibration: str = Field("", description="A calibration file. Empty: read `camera_info`.")
    source_topic: str = Field(
        "", description="The camera's topic, if no detector is running to tell its name."
    )
    right_source_topic: str = Field("", description="The same for the right camera.")
    sync_tolerance: float = Field(
        0.005, ge=0, le=1, description="Seconds by which a right or depth stamp may differ."
    )
    vocabulary: str = Field("", description="ORBvoc.txt. Empty: the shipped one.")
    long_side: int = Field(
        DEFAULT_LONG_SIDE,
        ge=MIN_LONG_SIDE,
        le=4096,
        description="Larger images are downscaled to this long side, in pixels.",
    )
    map_frame: str = Field("map", description="The frame id of every output.")
    base_frame: str = Field("base_link", description="The frame whose pose `odometry` gives.")
    publish_tf: bool = Field(True, description="Publish the map frame on /tf with `odometry`.")
    allow_arbitrary_scale: bool = Field(
        False, description="Publish `odometry` and tf even if the map's unit is not the metre."
    )
    position_stddev: float = Field(
        0.02, gt=0, description="Metres; `odometry`'s nominal standard deviation of position."
    )
    orientation_stddev: float = Field(
        0.01, gt=0, description="Radians; the same for its orientation."
    )

    @property
    def has_imu(self) -> bool:
        return self.mode.endswith("inertial")

    @property
    def has_odometry(self) -> bool:
        return self.mode != "monocular" or self.allow_arbitrary_scale
