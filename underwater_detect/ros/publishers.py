"""One camera's publishers. No message is built for a topic without subscribers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rclpy.qos_overriding_options import QoSOverridingOptions
from std_msgs.msg import String

from underwater_detect.core.types import get_size_wh
from underwater_detect.measurement.box_geometry import MetricBoxes
from underwater_detect.messages.builder import DETECTIONS_3D
from underwater_detect.messages.image_decoder import IMAGE
from underwater_detect.pipeline.result import Result
from underwater_detect.processing.topics import TOPICS, build_topic_messages
from underwater_detect.ros.message_types import (
    LATCHED_QOS,
    SOURCE_TOPIC_SUFFIX,
    events,
    get_message_class,
    message_builder,
)

QOS_DEPTH = 5
METRIC_TOPIC, DEPTH_TOPIC = "detections_3d", "depth_static"


class ResultPublishers:
    def __init__(self, node: Any, prefix: str = "") -> None:
        """Only the left camera, which has no `prefix`, has the topics that need depth."""
        topics = TOPICS if prefix else TOPICS | {METRIC_TOPIC: DETECTIONS_3D, DEPTH_TOPIC: IMAGE}
        self._node = node
        overrides = QoSOverridingOptions.with_default_policies()
        # Each event handler adds executor overhead to every incoming frame.
        no_events = events.PublisherEventCallbacks(use_default_callbacks=False)
        # First, so that a subscriber that discovers `image_static` has discovered this too.
        source_topic = node.resolve_topic_name(prefix + "image_static") + SOURCE_TOPIC_SUFFIX
        self._source_publisher = node.create_publisher(
            String, source_topic, LATCHED_QOS, event_callbacks=no_events
        )
        self._source_publisher.publish(String(data=node.resolve_topic_name(prefix + "image")))
        self._publishers = {
            topic: node.create_publisher(
                get_message_class(type_name),
                prefix + topic,
                QOS_DEPTH,
                qos_overriding_options=overrides,
                event_callbacks=no_events,
            )
            for topic, type_name in topics.items()
        }

    def publish_result(
        self,
        topics: Iterable[str],
        header: Any,
        result: Result,
        metric_boxes: MetricBoxes | None = None,
    ) -> None:
        """Publish each subscribed one of `topics` before building the next."""
        subscribed_topics = filter(self.is_subscribed, topics)
        for topic, message in build_topic_messages(
            message_builder, subscribed_topics, header, result, metric_boxes
        ):
            self._publishers[topic].publish(message)

    def publish_metric_boxes(self, header: Any, result: Result, metric_boxes: MetricBoxes) -> None:
        message = message_builder.build_detections_3d(header, result.detections, metric_boxes)
        self._publishers[METRIC_TOPIC].publish(message)

    def publish_static_depth(
        self, header: Any, result: Result, depth_m: NDArray[np.float32]
    ) -> None:
        """Publish the H×W `depth_m` with NaN, which means no measurement, on dynamic objects."""
        if result.dynamic_mask is not None and self.is_subscribed(DEPTH_TOPIC):
            is_valid = (result.render_mask(get_size_wh(depth_m)) == 0) & (depth_m != 0)
            static_depth_m = np.where(is_valid, depth_m, np.float32(np.nan))
            message = message_builder.build_depth_image(header, static_depth_m)
            self._publishers[DEPTH_TOPIC].publish(message)

    def is_subscribed(self, topic: str) -> bool:
        return bool(self._publishers[topic].get_subscription_count())

    def close(self) -> None:
        for publisher in (self._source_publisher, *self._publishers.values()):
            self._node.destroy_publisher(publisher)
