"""Message definitions for reading and writing bags without a ROS installation."""

from functools import cache
from pathlib import Path

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore


@cache
def get_ros2_typestore() -> Typestore:
    store, definitions = get_typestore(Stores.ROS2_JAZZY), {}
    for file in Path(__file__).parent.glob("*_msgs/*.msg"):
        type_name = f"{file.parent.name}/msg/{file.stem}"
        definitions.update(get_types_from_msg(file.read_text(), type_name))
    store.register(definitions)
    return store


@cache
def get_ros1_typestore() -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC)
    for type_name in ("foxglove_msgs/msg/CompressedVideo", "tf2_msgs/msg/TFMessage"):
        file = Path(__file__).parent / f"{type_name.replace('/msg/', '/')}.msg"
        store.register(get_types_from_msg(file.read_text(), type_name))
    return store
