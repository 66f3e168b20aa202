from contextlib import closing
from dataclasses import replace

import numpy as np
from support import FRAME_PERIOD_NS, make_noise_image
from video_packets import encode_packets

from underwater_detect.core.types import Detections
from underwater_detect.evaluation.recording_evaluation import TopicDetections
from underwater_detect.messages.bag_writer import BagWriter
from underwater_detect.recordings.factory import open_recording


def test_topic_detections_reordered_video_packets_match_in_display_order(tmp_path):
    image = make_noise_image()
    packets = encode_packets([image] * 7, "h264", parameters="bframes=2:b-adapt=0")
    frame_index = packets[1][0]
    assert frame_index != 1
    with closing(BagWriter(tmp_path / "bag")) as bag:
        builder = bag.message_builder
        for packet_index, (index, data) in enumerate(packets):
            header = builder.build_header(10**9 + index * FRAME_PERIOD_NS, "camera")
            jpeg = builder.build_compressed_image(header, image)
            packet = replace(jpeg, format="h264", data=np.frombuffer(data, np.uint8))
            log_time_ns = 10**9 + packet_index * FRAME_PERIOD_NS
            bag.write_message("/video", packet, log_time_ns)
            if index == frame_index:
                truth = builder.build_detections(header, Detections())
                bag.write_message("/truth", truth, log_time_ns)
    truth = TopicDetections(open_recording(tmp_path / "bag", None), "/truth", is_ground_truth=True)
    assert list(truth.by_frame_index) == [frame_index]
