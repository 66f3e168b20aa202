"""Entry points: start a node, spin it, and shut it down on SIGINT or SIGTERM."""

import importlib
import os
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from underwater_detect.ros.fastdds import PROFILE_VARIABLES, get_profile_variable

SHARED_MEMORY_PROFILE = Path(__file__).parents[1] / "config" / "fastdds_shm.xml"
MIN_SHARED_MEMORY_BYTES = 512 * 2**20  # a few nodes' segments; Docker's default has 64 MB


def run_detector_node() -> None:
    _run_node("detector_node", "DetectorNode")


def run_replay_node() -> None:
    _run_node("replay_node", "ReplayNode")


def run_slam_node() -> None:
    _run_node("slam_node", "SlamNode")


def _run_node(module_name: str, class_name: str) -> None:
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    use_shared_memory_profile()
    try:
        import rclpy
        from rclpy.signals import SignalHandlerOptions

        from underwater_detect.core.errors import InputError, StoppedError

        importlib.import_module("openvino")  # fail at startup, not at the first model load
        node_class = getattr(importlib.import_module(f"{__package__}.{module_name}"), class_name)
    except ImportError as error:
        sys.exit(
            f"{sys.executable} cannot start the node: {error}. Source ROS, install "
            "ros-$ROS_DISTRO-vision-msgs, and build with the Python that has this package's "
            "dependencies: activate its venv, `pip install .`, and `python -m colcon build`."
        )
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        _spin_node(node_class(), stop_event)
    except (InputError, StoppedError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        rclpy.shutdown()


def _spin_node(node: Any, stop_event: threading.Event) -> None:
    """`node` provides `keep_spinning`, which returns False when it has finished, and `close`."""
    from rclpy.executors import SingleThreadedExecutor

    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not stop_event.is_set() and node.keep_spinning():
            try:
                executor.spin_once(timeout_sec=0.1)
            except Exception:
                # rclpy raises here for a message that it cannot convert, and for a request for a
                # lifecycle transition that does not exist. Neither may terminate the node.
                node.get_logger().error(f"Ignored a message or request:\n{traceback.format_exc()}")
    finally:
        node.close()
        executor.shutdown()
        node.destroy_node()


def use_shared_memory_profile() -> None:
    """Select the large-image Fast DDS profile, unless one is set or /dev/shm is too small."""
    has_user_profile = any(map(os.environ.get, PROFILE_VARIABLES)) or any(
        Path().glob("DEFAULT_FAST*_PROFILES.xml")
    )
    shm_path = Path("/dev/shm")
    free_bytes = shutil.disk_usage(shm_path).free if shm_path.is_dir() else 0
    if not has_user_profile and free_bytes >= MIN_SHARED_MEMORY_BYTES:
        os.environ[get_profile_variable()] = str(SHARED_MEMORY_PROFILE)
