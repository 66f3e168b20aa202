"""Test publishers and subscribers on real DDS, with the node under test in a subprocess."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

from underwater_detect.messages.image_decoder import IMAGE
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.processing.topics import TOPICS
from underwater_detect.ros.entry import use_shared_memory_profile
from underwater_detect.ros.message_types import get_message_class, message_builder

DOMAIN_ID = 40 + os.getpid() % 60


def wait_until(condition, description="the condition", timeout_s=40):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.005)
    return value


class NodeProcess:
    def __init__(self, command, environment=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        inherited = {
            name: value for name, value in os.environ.items() if not name.endswith("_PROFILES_FILE")
        }
        self.process = subprocess.Popen(
            command, stdout=self._log, stderr=subprocess.STDOUT, env=inherited | (environment or {})
        )

    @property
    def log(self):
        return Path(self._log.name).read_text(errors="replace")

    def read_proc_status(self, name):
        """Return an integer field of /proc/PID/status, such as `VmRSS` (kB) or `Threads`."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return int(next(line for line in lines if line.startswith(f"{name}:")).split()[1])

    def stop(self, signal_number=signal.SIGINT):
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()


class RosHarness:
    def __init__(self):
        # LOCALHOST adds up to 3 s to discovery, and is unnecessary if `lo` is the only interface.
        discovery_range = (
            "SUBNET" if [name for _, name in socket.if_nameindex()] == ["lo"] else "LOCALHOST"
        )
        os.environ.update(
            ROS_DOMAIN_ID=str(DOMAIN_ID), ROS_AUTOMATIC_DISCOVERY_RANGE=discovery_range
        )
        use_shared_memory_profile()
        self._context = rclpy.Context()
        rclpy.init(context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("test_harness", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._running, self._processes = True, []
        self.received = defaultdict(list)
        self.diagnostic_status = None
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        self._thread = threading.Thread(target=self._spin)
        self._thread.start()

    def _on_diagnostics(self, message):
        self.diagnostic_status = message.status[0]

    def _spin(self):
        while self._running:
            self._executor.spin_once(timeout_sec=0.05)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.stop()
        self._running = False
        self._thread.join()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()

    def start_process(self, command, environment=None):
        self._processes.append(NodeProcess(list(map(str, command)), environment))
        return self._processes[-1]

    def start_node(self, executable="detector_node", remap=(), **parameters):
        """In a parameter's name, `__` stands for a dot."""
        options = []
        for name, value in parameters.items():
            options += ["-p", f"{name.replace('__', '.')}:={value}"]
        for rule in remap:
            options += ["-r", rule]
        return self.start_process(
            [Path(sys.executable).with_name(executable), "--ros-args", *options]
        )

    def subscribe(self, topic, message_type=None, callback=None, qos=50):
        message_type = get_message_class(message_type or TOPICS[topic.removeprefix("right/")])
        return self.node.create_subscription(
            message_type, topic, callback or self.received[topic].append, qos
        )

    def create_publisher(self, topic="image", message_type=IMAGE, reliable=True):
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        qos = QoSProfile(depth=5, reliability=policy)
        return self.node.create_publisher(get_message_class(message_type), topic, qos)

    def wait_for_subscribers(self, *publishers):
        wait_until(
            lambda: all(publisher.get_subscription_count() for publisher in publishers),
            "a subscriber",
        )
        time.sleep(0.4)  # discovery may complete later on the subscriber's side

    def wait_for_message(self, topic, stamp_ns):
        def find_message():
            return next(
                (message for message in self.received[topic] if get_stamp_ns(message) == stamp_ns),
                None,
            )

        return wait_until(find_message, f"{topic} at {stamp_ns}")

    def publish_and_wait(self, publisher, image, stamp_ns, topic="detections"):
        """Publish `image`, and return the message on `topic` that has the same timestamp."""
        publisher.publish(
            message_builder.build_image(message_builder.build_header(stamp_ns, "camera"), image)
        )
        return self.wait_for_message(topic, stamp_ns)

    def get_diagnostic_values(self):
        return (
            {pair.key: pair.value for pair in self.diagnostic_status.values}
            if self.diagnostic_status
            else {}
        )

    def wait_for_diagnostic(self, text):
        def find_status():
            status = self.diagnostic_status
            return status if status and text in status.message else None

        return wait_until(find_status, text)

    def call_service(self, service_type, service, request):
        client = self.node.create_client(service_type, f"/detector/{service}")
        assert client.wait_for_service(40), service
        future = client.call_async(request)
        wait_until(future.done, service)
        return future.result()

    def set_parameter(self, name, value):
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        return self.call_service(SetParameters, "set_parameters", request).results[0]

    def change_state(self, label):
        request = ChangeState.Request()
        request.transition.label = label
        return self.call_service(ChangeState, "change_state", request).success
