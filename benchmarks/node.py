"""The node's latency and throughput against a plain node's, and its startup time, over DDS.

The publisher and the subscribers share the node's cores. `--latency` prints only the first table.
"""

import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from benchmarks.common import FRAME_PERIOD_NS, load_video_frames, print_hardware, print_table
from tools.ros_harness import RosHarness, wait_until
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.ros.message_types import message_builder

ALL_TOPICS = ("detections", "dynamic_mask", "image_static")
BOX_TOPICS = ALL_TOPICS[:1]
SIZES_WH = ((640, 480), (1920, 1080))
LATENCY_COLUMNS = ("plain node, p95 ms", "ours, boxes", "ours, all three", "ours / plain, worst")
DURATION_S = 6
LATENCY_INPUT_HZ, LATENCY_FRAME_COUNT = 10, 200  # a rate that the plain node sustains


class LoadGenerator:
    """Publishes video frames, and records the latency of the results on each of `topics`."""

    def __init__(self, harness: RosHarness, size: tuple[int, int], topics: tuple[str, ...]) -> None:
        messages = [
            message_builder.build_image(message_builder.build_header(0, "c"), frame)
            for frame in load_video_frames("fish", size, 60)
        ]
        self._messages = itertools.cycle(messages + messages[::-1])
        self._stamps_ns = itertools.count(0, FRAME_PERIOD_NS)
        self._publish_times, self._last_topic = {}, topics[-1]
        self._latencies_by_topic = {topic: [] for topic in topics}
        self._publisher = harness.create_publisher()
        for topic in topics:
            harness.subscribe(topic, callback=partial(self._on_result, topic), qos=5)

    @property
    def latencies_s(self) -> list[float]:
        """Those of the last topic, which completes a frame's results."""
        return self._latencies_by_topic[self._last_topic]

    def _on_result(self, topic: str, message) -> None:
        latency_s = time.monotonic() - self._publish_times[get_stamp_ns(message)]
        self._latencies_by_topic[topic].append(latency_s)

    def publish_frame(self) -> None:
        message, stamp_ns = next(self._messages), next(self._stamps_ns)
        message.header = message_builder.build_header(stamp_ns, "c")
        self._publish_times[stamp_ns] = time.monotonic()
        self._publisher.publish(message)

    def wait_for_first_result(self) -> None:
        def probe_node() -> bool:
            self.publish_frame()
            time.sleep(0.03)
            return bool(self.latencies_s)

        wait_until(probe_node, "the first result", timeout_s=90)

    def measure_output_rate(self, input_hz: float, duration_s: float = DURATION_S) -> float:
        """Publish at `input_hz` for `duration_s`, and return the rate of the results in Hz."""
        time.sleep(0.5)
        self._latencies_by_topic = {topic: [] for topic in self._latencies_by_topic}
        start_time = time.monotonic()
        for index in range(int(input_hz * duration_s)):
            time.sleep(max(start_time + index / input_hz - time.monotonic(), 0))
            self.publish_frame()
        elapsed_s = max(time.monotonic() - start_time, duration_s)
        time.sleep(0.1)
        return len(self.latencies_s) / elapsed_s

    def measure_detection_latency_ms(self) -> float:
        """Return the 95th percentile of the time from publishing an image to its `detections`."""
        self.measure_output_rate(LATENCY_INPUT_HZ, LATENCY_FRAME_COUNT / LATENCY_INPUT_HZ)
        return 1000 * float(np.percentile(self._latencies_by_topic["detections"], 95))

    def measure_max_rate(self) -> float:
        """Raise the input rate until the node saturates, and return the highest output rate."""
        input_hz, output_rates_hz = 15.0, [0.0]
        while len(output_rates_hz) < 3 or max(output_rates_hz[-2:]) > 0.6 * input_hz:
            output_rates_hz.append(self.measure_output_rate(input_hz, 1.5))
            input_hz *= 1.25
        return max(output_rates_hz)


@contextmanager
def start_load_test(
    size: tuple[int, int], topics: tuple[str, ...], uses_peer: bool = False
) -> Iterator[LoadGenerator]:
    with RosHarness() as harness:
        generator = LoadGenerator(harness, size, topics)
        if uses_peer:
            harness.start_process([sys.executable, "-m", "benchmarks.peer_node"])
        else:
            harness.start_node(max_interval=1, device="cpu")
        generator.wait_for_first_result()
        yield generator


def measure_rates(size: tuple[int, int]) -> dict[str, float]:
    """Return one row of the table, by column title."""
    with start_load_test(size, BOX_TOPICS, uses_peer=True) as generator:
        peer_hz = generator.measure_max_rate()
    with start_load_test(size, BOX_TOPICS) as generator:
        boxes_hz = generator.measure_max_rate()
    with start_load_test(size, ALL_TOPICS) as generator:
        return {
            "plain node, Hz": peer_hz,
            "ours, boxes, Hz": boxes_hz,
            "ours, all three, Hz": generator.measure_max_rate(),
            "boxes ×": boxes_hz / peer_hz,
            "all three at 30 Hz, Hz": generator.measure_output_rate(30),
            "its latency, ms": 1000 * float(np.median(generator.latencies_s)),
        }


def measure_latencies(size: tuple[int, int]) -> list[float]:
    """Return one row of the table that has `LATENCY_COLUMNS`."""
    latencies_ms = []
    for topics, uses_peer in ((BOX_TOPICS, True), (BOX_TOPICS, False), (ALL_TOPICS, False)):
        with start_load_test(size, topics, uses_peer) as generator:
            latencies_ms.append(generator.measure_detection_latency_ms())
    return [*latencies_ms, max(latencies_ms[1:]) / latencies_ms[0]]


def main() -> None:
    print_hardware()
    rows = (["{}×{}".format(*size), *measure_latencies(size)] for size in SIZES_WH)
    print_table(["frames", *LATENCY_COLUMNS], rows)
    if "--latency" in sys.argv:
        return
    rates = {"{}×{}".format(*size): measure_rates(size) for size in SIZES_WH}
    rows = ([name, *row.values()] for name, row in rates.items())
    print_table(["frames", *rates["640×480"]], rows)
    with RosHarness() as harness:
        generator = LoadGenerator(harness, (640, 480), ALL_TOPICS)
        start_time = time.monotonic()
        harness.start_node(device="cpu", max_interval=1)
        generator.wait_for_first_result()
        print(f"First result: {time.monotonic() - start_time:.2f} s after starting")
        overload_hz = 3 * rates["640×480"]["ours, all three, Hz"]
        generator.measure_output_rate(overload_hz)
        diagnostics = harness.get_diagnostic_values()
        p99_ms = 1000 * np.percentile(generator.latencies_s, 99)
        print(
            f"At {overload_hz:.0f} Hz a frame takes {diagnostics['processing p50 (ms)']} ms. "
            f"p99 latency: {diagnostics['latency p99 (ms)']} ms in the node, "
            f"{p99_ms:.1f} ms from publisher to subscriber"
        )


if __name__ == "__main__":
    main()
