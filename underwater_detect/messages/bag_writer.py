"""A writer of ROS 2 MCAP bags."""

from pathlib import Path
from typing import Any

import numpy as np
from rosbags import rosbag2
from rosbags.interfaces import Connection

from underwater_detect.messages.builder import MessageBuilder
from underwater_detect.messages.typestores import get_ros2_typestore


class BagWriter:
    def __init__(self, directory: Path) -> None:
        self._typestore = get_ros2_typestore()
        self.message_builder = MessageBuilder(
            self._typestore.types.__getitem__, lambda data: np.frombuffer(data, np.uint8)
        )
        # Version 8 is the newest whose metadata Humble reads.
        self._writer = rosbag2.Writer(
            directory, version=8, storage_plugin=rosbag2.StoragePlugin.MCAP
        )
        self._writer.set_compression(
            rosbag2.CompressionMode.STORAGE, rosbag2.CompressionFormat.ZSTD
        )
        self._writer.open()
        self._connections: dict[str, Connection] = {}

    def write_message(self, topic: str, message: Any, log_time_ns: int) -> None:
        message_type = message.__msgtype__
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, message_type, typestore=self._typestore
            )
        data = self._typestore.serialize_cdr(message, message_type)
        self._writer.write(self._connections[topic], max(log_time_ns, 0), data)

    def close(self) -> None:
        self._writer.close()
