"""The detector, and ORB-SLAM3 on its `image_static`. detector.launch.py's arguments apply too."""

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution, ThisLaunchFileDir
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

PARAMETERS = {
    "mode": ("mode", str),
    "calibration": ("calibration", str),
    "vocabulary": ("vocabulary", str),
    "long_side": ("long_side", int),
    "sync_tolerance": ("sync_tolerance", float),
    "map_frame": ("map_frame", str),
    "base_frame": ("base_frame", str),
    "publish_tf": ("publish_tf", bool),
    "allow_arbitrary_scale": ("allow_arbitrary_scale", bool),
    "use_sim_time": ("use_sim_time", bool),
}
TOPICS = {"camera_info": "camera_info", "right/camera_info": "right_camera_info", "imu": "imu"}
ARGUMENTS = {
    "mode": ("monocular", "monocular, stereo or rgbd, optionally followed by -inertial."),
    "imu": ("imu", "The Imu topic, for an inertial mode."),
    "vocabulary": ("", "ORBvoc.txt. Empty: the shipped one."),
    "long_side": ("640", "The maximum image size for SLAM."),
    "sync_tolerance": ("0.005", "Seconds by which a stereo pair's stamps may differ for SLAM."),
    "map_frame": ("map", "The frame id of SLAM's outputs."),
    "base_frame": ("base_link", "The frame whose pose `odometry` gives."),
    "publish_tf": ("true", "Publish the map frame on /tf, with `odometry`."),
    "allow_arbitrary_scale": ("false", "Publish `odometry` and tf without a metric scale."),
}


def generate_launch_description():
    parameters = {
        name: ParameterValue(LaunchConfiguration(argument), value_type=value_type)
        for name, (argument, value_type) in PARAMETERS.items()
    }
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, description) in ARGUMENTS.items()
            ),
            IncludeLaunchDescription(
                PathJoinSubstitution([ThisLaunchFileDir(), "detector.launch.py"])
            ),
            Node(
                package="underwater_detect",
                executable="slam_node",
                namespace=LaunchConfiguration("namespace"),
                parameters=[parameters],
                remappings=[(topic, LaunchConfiguration(name)) for topic, name in TOPICS.items()],
                output="screen",
            ),
        ]
    )
