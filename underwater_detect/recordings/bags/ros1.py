"""ROS 1 bag reader (format 2.0). Unlike `rosbags`, it reads a truncated bag, which has no index."""

import io
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from underwater_detect.recordings.bags.storage import (
    INCOMPLETE_RECORD_MESSAGE,
    MAX_RECORD_BYTES,
    Record,
    TopicInfo,
    TruncatedFileError,
    decompress,
    read_exactly,
)

MAGIC = b"#ROSBAG V2.0\n"
MESSAGE, CHUNK, CHUNK_INFO, CONNECTION = b"\x02", b"\x05", b"\x06", b"\x07"


class Ros1Storage:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connections: dict[int, tuple[str, str]] = {}  # connection id: (topic, message type)
        self._message_counts: Counter[int] = Counter()  # by connection id

    def read_topics(self) -> dict[str, TopicInfo]:
        has_index = self._read_index()
        if not has_index:
            list(self.read_records(()))
        topic_counts: Counter[str] = Counter()
        for connection_id, (topic, _) in self._connections.items():
            topic_counts[topic] += self._message_counts[connection_id]
        return {
            topic: TopicInfo(
                message_type.replace("/", "/msg/"), topic_counts[topic] if has_index else None
            )
            for topic, message_type in self._connections.values()
        }

    def read_records(self, topics: Collection[str]) -> Iterator[Record | TruncatedFileError]:
        with self._path.open("rb") as stream:
            if not self._read_index_offset(stream):
                yield TruncatedFileError("the index is missing")
            stream.seek(len(MAGIC))
            yield from self._parse_records(stream, topics)

    def _read_index(self) -> bool:
        """Load the connections and message counts. Return False if the index is incomplete."""
        with self._path.open("rb") as stream:
            index_offset = self._read_index_offset(stream)
            if not index_offset:
                return False
            stream.seek(index_offset)
            errors = list(self._parse_records(stream, ()))
        return not errors

    def _read_index_offset(self, stream: IO[bytes]) -> int:
        """Return the byte offset of the index section, or 0 if it was not written."""
        try:
            header = _parse_fields(_read_block(stream)) if stream.read(len(MAGIC)) == MAGIC else {}
        except (TruncatedFileError, struct.error):
            return 0
        offset = int.from_bytes(header.get(b"index_pos", b""), "little")
        return offset if offset < self._path.stat().st_size else 0

    def _parse_records(
        self, stream: IO[bytes], topics: Collection[str], in_chunk: bool = False
    ) -> Iterator[Record | TruncatedFileError]:
        try:
            while length_bytes := stream.read(4):
                (header_length,) = struct.unpack("<I", length_bytes)
                header = _parse_fields(read_exactly(stream, header_length))
                if header[b"op"] == CHUNK and not in_chunk:
                    yield from self._parse_chunk(header[b"compression"].decode(), stream, topics)
                elif record := self._parse_record(header, _read_block(stream), topics):
                    yield record
        except (TruncatedFileError, struct.error, KeyError, ValueError):
            yield TruncatedFileError(INCOMPLETE_RECORD_MESSAGE)

    def _parse_chunk(
        self, compression: str, stream: IO[bytes], topics: Collection[str]
    ) -> Iterator[Record | TruncatedFileError]:
        (length,) = struct.unpack("<I", stream.read(4))  # 0 if the chunk was never closed
        body = stream.read(min(length or MAX_RECORD_BYTES, MAX_RECORD_BYTES))
        try:
            records = io.BytesIO(decompress(body, compression))
            yield from self._parse_records(records, topics, in_chunk=True)
        except TruncatedFileError as error:
            yield error

    def _parse_record(
        self, header: dict[bytes, bytes], body: bytes, topics: Collection[str]
    ) -> Record | None:
        """Return a message on one of `topics`. Metadata records update the reader's state."""
        opcode = header[b"op"]
        connection_id = int.from_bytes(header.get(b"conn", b""), "little")
        if opcode == MESSAGE:
            topic, _ = self._connections.get(connection_id, ("", ""))
            seconds, nanoseconds = struct.unpack("<II", header[b"time"])
            if topic in topics:
                return Record(topic, seconds * 10**9 + nanoseconds, body)
        elif opcode == CONNECTION:
            message_type = _parse_fields(body)[b"type"].decode()
            self._connections[connection_id] = header[b"topic"].decode(), message_type
        elif opcode == CHUNK_INFO:
            self._message_counts.update(dict(struct.iter_unpack("<II", body)))
        return None


def _read_block(stream: IO[bytes]) -> bytes:
    """Read a uint32 length and that many bytes."""
    (length,) = struct.unpack("<I", stream.read(4))
    return read_exactly(stream, length)


def _parse_fields(header: bytes) -> dict[bytes, bytes]:
    """Parse a sequence of length-prefixed `name=value` fields."""
    stream, fields = io.BytesIO(header), {}
    while stream.tell() < len(header):
        name, _, value = _read_block(stream).partition(b"=")
        fields[name] = value
    return fields
