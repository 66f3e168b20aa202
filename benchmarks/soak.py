"""Run the node at 30 Hz with invalid frames, publisher restarts and clock jumps.

Then publish 10,000 malformed messages, and check that it still processes a valid frame.
"""

import argparse
import itertools
import random
import time
from collections import Counter

from sensor_msgs.msg import Image

from benchmarks.common import FRAME_PERIOD_NS, load_video_frames, print_hardware
from tools.malformed_messages import generate_malformed_fields
from tools.ros_harness import RosHarness, wait_until
from underwater_detect.messages.timestamps import get_stamp_ns
from underwater_detect.ros.message_types import message_builder

RESTART_PERIOD, CLOCK_JUMP_PERIOD, WARM_UP_LENGTH = 1800, 1100, 5400  # frames
MALFORMED_MESSAGE_COUNT = 10_000
TOPICS = ("detections", "dynamic_mask", "image_static")


def run_soak_test(harness, node, clips, frame_count: int, rng: random.Random) -> None:
    """Publish `frame_count` frames, and print the result count and the node's memory."""
    stamps_by_frame_id, counts, memory_mb = {}, Counter(), []

    def count_result(message) -> None:
        """Each frame has a unique frame_id, whose results must carry that frame's stamp."""
        counts["results"] += 1
        if stamps_by_frame_id.get(message.header.frame_id) != get_stamp_ns(message):
            counts["mismatched"] += 1

    for topic in TOPICS:
        harness.subscribe(topic, callback=count_result, qos=5)
    publisher, stamp_ns = harness.create_publisher(), 10**15
    harness.wait_for_subscribers(publisher)
    start_time = time.monotonic()
    for index in range(frame_count):
        restart_count, frames_since_restart = divmod(index, RESTART_PERIOD)
        if index > 0 and frames_since_restart == 0:
            harness.node.destroy_publisher(publisher)
            publisher = harness.create_publisher(reliable=restart_count % 3 != 1)
        is_clock_jump = index % CLOCK_JUMP_PERIOD == 0
        stamp_ns += rng.randrange(-(10**12), 10**12) if is_clock_jump else FRAME_PERIOD_NS
        header = message_builder.build_header(stamp_ns, str(index))
        if rng.random() < 0.01:  # a frame without data
            message = Image(header=header, width=640, height=480, step=1920, encoding="bgr8")
        else:
            stamps_by_frame_id[str(index)] = stamp_ns
            image = clips[restart_count % 2][abs(index % 398 - 199)]  # backward, then forward
            message = message_builder.build_image(header, image)
        publisher.publish(message)
        if index >= WARM_UP_LENGTH and index % 300 == 0:
            memory_mb.append(node.read_proc_status("VmRSS") / 1024)
        time.sleep(max(start_time + index / 30 - time.monotonic(), 0))
    print(
        f"{len(stamps_by_frame_id)} valid frames, {counts['results'] // len(TOPICS)} processed, "
        f"{counts['mismatched']} mismatched"
    )
    if memory_mb:
        print(
            f"Memory after warm-up: {memory_mb[0]:.0f} MB, maximum {max(memory_mb):.0f}, "
            f"final {memory_mb[-1]:.0f}"
        )
    harness.node.destroy_publisher(publisher)


def run_malformed_message_test(harness, valid_image, rng: random.Random) -> None:
    publisher = harness.create_publisher()
    initial_count = int(harness.get_diagnostic_values()["received"])
    time.sleep(2)
    for index in range(MALFORMED_MESSAGE_COUNT):
        header = message_builder.build_header(index, "")
        publisher.publish(Image(header=header, **generate_malformed_fields(rng)))
        time.sleep(0.003)
    harness.subscribe("detections")
    stamps_ns = itertools.count(10**9)

    def probe_node() -> bool:
        header = message_builder.build_header(next(stamps_ns), "")
        publisher.publish(message_builder.build_image(header, valid_image))
        return bool(harness.received["detections"])

    wait_until(probe_node, "a result after the malformed messages")
    time.sleep(1.5)
    diagnostics = harness.get_diagnostic_values()
    print(
        f"Malformed: {int(diagnostics['received']) - initial_count} received, "
        f"{diagnostics['failures']} failures; the node still publishes results"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    frame_count = int(parser.parse_args().minutes * 60 * 30)
    print_hardware()
    clips = [load_video_frames("fish", (640, 360), 200), load_video_frames("reef", (640, 480), 200)]
    rng = random.Random(0)
    with RosHarness() as harness:
        node = harness.start_node(device="cpu")
        run_soak_test(harness, node, clips, frame_count, rng)
        run_malformed_message_test(harness, clips[0][0], rng)
        print(f"Exit status {node.stop()}, {node.log.count('Traceback')} tracebacks")


if __name__ == "__main__":
    main()
