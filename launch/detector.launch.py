"""The detector on a camera's topic."""

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription

DEFAULT_PARAMS_FILE = PathJoinSubstitution(
    [FindPackageShare("underwater_detect"), "config", "detector.yaml"]
)
TOPICS = {
    "image": "image",
    "right_image": "right/image",
    "depth": "depth",
    "camera_info": "camera_info",
    "right_camera_info": "right/camera_info",
}
ARGUMENTS = {
    "image": ("image", "The camera's image or compressed video topic."),
    "right_image": ("right/image", "The right camera of a stereo pair."),
    "depth": ("depth", "A depth image, registered to `image`."),
    "camera_info": ("camera_info", "The CameraInfo of `image`."),
    "right_camera_info": ("right/camera_info", "The CameraInfo of `right_image`."),
    "calibration": ("", "A calibration file, in place of CameraInfo. Empty: as in params_file."),
    "model": ("", "A shipped model's name, or a file. Empty: as in params_file."),
    "device": ("", "auto, cpu, cuda or cuda:N. Empty: as in params_file."),
    "params_file": (DEFAULT_PARAMS_FILE, "The node's parameters."),
    "namespace": ("", "The namespace of the node and its topics."),
    "use_sim_time": ("false", "Use the time on /clock."),
}


def create_detector_node(context):
    arguments = context.launch_configurations
    overrides = {
        n: ParameterValue(arguments[n], value_type=str)
        for n in ("model", "device", "calibration")
        if arguments[n]
    }
    node = Node(
        package="underwater_detect",
        executable="detector_node",
        name="detector",
        namespace=arguments["namespace"],
        parameters=[
            arguments["params_file"],
            {"use_sim_time": arguments["use_sim_time"].lower() == "true", **overrides},
        ],
        remappings=[(topic, arguments[argument]) for argument, topic in TOPICS.items()],
        output="screen",
    )
    return [node]


def generate_launch_description():
    arguments = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=create_detector_node)])
