"""A subscription whose message type and reliability match the topic's publishers."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from rclpy.qos import QoSProfile, ReliabilityPolicy

from underwater_detect.messages.image_decoder import COMPRESSED_IMAGE
from underwater_detect.messages.video_decoder import VIDEO_TYPES
from underwater_detect.ros.fastdds import get_profile_variable
from underwater_detect.ros.message_types import events, get_message_class

QOS_DEPTH = 2
# A lost video packet costs every frame up to the next keyframe, so bursts must fit the queue.
VIDEO_QOS_DEPTH = 100
MESSAGE_LOSS_ADVICE = (
    "Fast DDS's defaults lose large best-effort images: start the camera's driver with "
    f"{get_profile_variable()} set to this package's config/fastdds_shm.xml, or have it "
    "publish reliable or compressed."
)


class _SubscriptionConfig(NamedTuple):
    type_name: str
    is_reliable: bool


def _is_type_installed(type_name: str) -> bool:
    return find_spec(type_name.partition("/")[0]) is not None


class MatchingSubscription:
    """Call `match_publishers` a few times a second. `types` are in order of preference."""

    def __init__(
        self,
        node: Any,
        topic: str,
        types: Sequence[str],
        callback: Callable[[Any], None],
        queue_depth: int = QOS_DEPTH,
    ) -> None:
        self._node, self._topic, self._types, self._callback = node, topic, types, callback
        self._queue_depth = queue_depth
        self.name: str = node.resolve_topic_name(topic)
        self.lost_count = 0  # messages that DDS reported as lost in transport
        self._publishers: list[Any] = []
        self._subscription: Any = None
        self._config: _SubscriptionConfig | None = None

    @property
    def has_publisher(self) -> bool:
        return any(publisher.topic_type in self._types for publisher in self._publishers)

    @property
    def is_best_effort(self) -> bool:
        return self._config is not None and not self._config.is_reliable

    def match_publishers(self, reliability: str = "auto") -> None:
        """Subscribe, or resubscribe if the publishers' type or reliability has changed."""
        self._publishers = self._node.get_publishers_info_by_topic(self.name)
        config = self._select_config(reliability)
        if config is None or config == self._config:
            return
        if self._subscription is None:
            self._create_subscription(config)
        else:
            # The next call subscribes: DDS releases the topic's old type only after this returns.
            self.close()

    def diagnose_missing_input(self) -> str:
        """Return the most likely reason that no message arrives."""
        if not self._publishers:
            other_topics = [
                name
                for name, types in self._node.get_topic_names_and_types()
                if set(types) & set(self._types) and self._has_other_publisher(name)
            ]
            remedy = f"Remap '{self._topic}' to one of: {', '.join(other_topics)}."
            return f"Nothing publishes {self.name}. " + (
                remedy if other_topics else "No other topic carries images; is the camera running?"
            )
        if not self.has_publisher:
            type_name = self._publishers[0].topic_type
            return f"{self.name} carries {type_name}, not {' or '.join(self._types)}."
        type_name = next(filter(self._get_reliabilities, self._types))
        if not _is_type_installed(type_name):
            debian_name = type_name.partition("/")[0].replace("_", "-")
            return (
                f"{self.name} carries {type_name}, which is not installed. "
                f"Install ros-$ROS_DISTRO-{debian_name}, and restart the node."
            )
        config = self._config
        if config and config.is_reliable and not any(self._get_reliabilities(config.type_name)):
            return f"{self.name} is published best-effort, but `reliability` asks for reliable."
        advice = MESSAGE_LOSS_ADVICE if self.is_best_effort else ""
        return f"{self.name} has a publisher, but nothing arrives. {advice}"

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._subscription = self._config = None

    def _select_config(self, reliability: str) -> _SubscriptionConfig | None:
        type_name = next(filter(self._get_reliabilities, self._types), None)
        if type_name is None or not _is_type_installed(type_name):
            return None
        if reliability == "auto":
            return _SubscriptionConfig(type_name, all(self._get_reliabilities(type_name)))
        return _SubscriptionConfig(type_name, reliability == "reliable")

    def _create_subscription(self, config: _SubscriptionConfig) -> None:
        may_carry_video = config.type_name in (COMPRESSED_IMAGE, *VIDEO_TYPES)
        depth = VIDEO_QOS_DEPTH if may_carry_video else self._queue_depth
        policy = ReliabilityPolicy.RELIABLE if config.is_reliable else ReliabilityPolicy.BEST_EFFORT
        self._subscription = self._node.create_subscription(
            get_message_class(config.type_name),
            self._topic,
            self._callback,
            QoSProfile(depth=depth, reliability=policy),
            event_callbacks=events.SubscriptionEventCallbacks(
                message_lost=self._on_message_lost, use_default_callbacks=False
            ),
        )
        self._config = config
        self._node.get_logger().info(
            f"Reading {self.name}: {config.type_name}, {policy.short_key}."
        )

    def _get_reliabilities(self, type_name: str) -> list[bool]:
        """Return whether each publisher of `type_name` is reliable."""
        profiles = (p.qos_profile for p in self._publishers if p.topic_type == type_name)
        return [profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles]

    def _has_other_publisher(self, topic: str) -> bool:
        this_node = self._node.get_name(), self._node.get_namespace()
        publishers = self._node.get_publishers_info_by_topic(topic)
        return any((p.node_name, p.node_namespace) != this_node for p in publishers)

    def _on_message_lost(self, event: Any) -> None:
        self.lost_count += event.total_count_change
