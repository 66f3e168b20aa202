"""rclpy's message classes by name, and a `MessageBuilder` that uses them."""

import importlib
from array import array
from functools import cache
from importlib.util import find_spec
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.qos import DurabilityPolicy, QoSProfile

from underwater_detect.messages.builder import MessageBuilder

TF_QOS_DEPTH = 100  # as in tf2_ros
STATIC_TF_QOS = QoSProfile(depth=TF_QOS_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# Below `image_static`: the camera topic's name, which tells whether the images are rectified.
SOURCE_TOPIC_SUFFIX = "/source_topic"

# Humble has this module under another name.
events = importlib.import_module(
    "rclpy.event_handler" if find_spec("rclpy.event_handler") else "rclpy.qos_event"
)


@cache
def get_message_class(type_name: str) -> Any:
    module, _, name = type_name.replace("/", ".").rpartition(".")
    return getattr(importlib.import_module(module), name)


def _pack_bytes(data: memoryview) -> "array[int]":
    """rclpy accepts an `array` as is, but validates `bytes` element by element."""
    packed = array("B")
    packed.frombytes(data)
    return packed


message_builder = MessageBuilder(get_message_class, _pack_bytes)


def create_steady_clock() -> Any:
    """Return a clock for timers. Those on ROS time stall when a looping bag rewinds /clock."""
    return Clock(clock_type=ClockType.STEADY_TIME)
