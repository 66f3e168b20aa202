"""A recording played into the detector, on sim time. The detector's arguments apply too."""

from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, Shutdown
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution, ThisLaunchFileDir
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

PARAMETERS = {
    "recording": ("bag", str),
    "topic": ("topic", str),
    "right_topic": ("right_topic", str),
    "depth_topic": ("depth_topic", str),
    "imu_topic": ("imu_topic", str),
    "calibration": ("calibration", str),
    "rate": ("rate", float),
    "loop": ("loop", bool),
}
TOPICS = {
    "image": "image",
    "right/image": "right_image",
    "depth": "depth",
    "camera_info": "camera_info",
    "right/camera_info": "right_camera_info",
    "imu": "imu",
}
ARGUMENTS = {
    "topic": ("", "The bag's image topic."),
    "right_topic": ("", "The bag's right image topic."),
    "depth_topic": ("", "The bag's depth topic."),
    "imu_topic": ("", "The bag's Imu topic."),
    "imu": ("imu", "The topic on which `imu_topic` is published."),
    "rate": ("1.0", "Playback speed."),
    "loop": ("false", "Restart at the end."),
}


def generate_launch_description():
    detector = PathJoinSubstitution([ThisLaunchFileDir(), "detector.launch.py"])
    parameters = {
        name: ParameterValue(LaunchConfiguration(argument), value_type=value_type)
        for name, (argument, value_type) in PARAMETERS.items()
    }
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "bag", description="A bag, video, image directory or stream URL."
            ),
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, description) in ARGUMENTS.items()
            ),
            IncludeLaunchDescription(detector, launch_arguments=[("use_sim_time", "true")]),
            Node(
                package="underwater_detect",
                executable="replay_node",
                namespace=LaunchConfiguration("namespace"),
                parameters=[parameters],
                remappings=[(topic, LaunchConfiguration(name)) for topic, name in TOPICS.items()],
                output="screen",
                on_exit=Shutdown(),
            ),
        ]
    )
