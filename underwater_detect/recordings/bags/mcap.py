"""MCAP reader (mcap.dev/spec).

It returns every complete message of a truncated file. The `mcap` library discards the last chunk
of such a file, and `rosbags` rejects it.
"""

import io
import struct
import zlib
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

MAGIC = b"\x89MCAP0\r\n"
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, STATISTICS = 0x02, 0x03, 0x04, 0x05, 0x06, 0x0B
RECORD_PREFIX = struct.Struct("<BQ")  # opcode, body length
MESSAGE_HEADER = struct.Struct("<HIQQ")  # channel id, sequence, log time, publish time
FOOTER_BODY_BYTES = 20


class McapStorage:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._schema_names: dict[int, str] = {}  # by schema id
        self._channels: dict[int, tuple[str, int]] = {}  # channel id: (topic, schema id)
        self._message_counts: dict[int, int] = {}  # by channel id

    def read_topics(self) -> dict[str, TopicInfo]:
        self._read_summary()
        if not (self._channels and self._schema_names):
            list(self.read_records(()))
        topics: dict[str, TopicInfo] = {}
        for channel_id, (topic, schema_id) in self._channels.items():
            message_count = None
            if self._message_counts:  # several channels can have the same topic
                previous_count = topics[topic].message_count or 0 if topic in topics else 0
                message_count = previous_count + self._message_counts.get(channel_id, 0)
            topics[topic] = TopicInfo(self._schema_names.get(schema_id, ""), message_count)
        return topics

    def read_records(self, topics: Collection[str]) -> Iterator[Record | TruncatedFileError]:
        with self._path.open("rb") as stream:
            if stream.read(len(MAGIC)) != MAGIC:
                yield TruncatedFileError("the MCAP magic bytes are missing")
            else:
                yield from self._parse_records(stream, topics)

    def _read_summary(self) -> None:
        """Load the schemas, channels and statistics of the summary section, if there is one."""
        with self._path.open("rb") as stream:
            stream.seek(max(self._path.stat().st_size - FOOTER_BODY_BYTES - len(MAGIC), 0))
            footer = stream.read()
            if footer.endswith(MAGIC) and len(footer) > FOOTER_BODY_BYTES:
                summary_offset = min(int.from_bytes(footer[:8], "little"), stream.tell())
                if summary_offset:
                    stream.seek(summary_offset)
                    list(self._parse_records(stream, ()))

    def _parse_records(
        self, stream: IO[bytes], topics: Collection[str], in_chunk: bool = False
    ) -> Iterator[Record | TruncatedFileError]:
        try:
            while prefix := stream.read(RECORD_PREFIX.size):
                opcode, length = RECORD_PREFIX.unpack(prefix)
                if opcode == FOOTER:
                    return
                if opcode == 0:  # a power failure can leave trailing zeros
                    break
                if opcode == CHUNK and not in_chunk:
                    # A killed writer may have left a placeholder in `length`.
                    body = stream.read(min(length, MAX_RECORD_BYTES))
                    yield from self._parse_chunk(body, topics)
                elif record := self._parse_record(opcode, read_exactly(stream, length), topics):
                    yield record
            if not in_chunk:
                yield TruncatedFileError("the footer is missing")
        except (TruncatedFileError, struct.error):
            yield TruncatedFileError(INCOMPLETE_RECORD_MESSAGE)

    def _parse_chunk(
        self, body: bytes, topics: Collection[str]
    ) -> Iterator[Record | TruncatedFileError]:
        uncompressed_size, expected_crc = struct.unpack_from("<QI", body, 16)
        compression = _unpack_string(body, 28)
        try:
            records = decompress(body[40 + len(compression) :], compression)
            if len(records) == uncompressed_size and expected_crc not in (0, zlib.crc32(records)):
                raise TruncatedFileError("a chunk has a CRC mismatch")
        except TruncatedFileError as error:
            yield error
        else:
            yield from self._parse_records(io.BytesIO(records), topics, in_chunk=True)

    def _parse_record(self, opcode: int, body: bytes, topics: Collection[str]) -> Record | None:
        """Return a message on one of `topics`. Metadata records update the reader's state."""
        if opcode == MESSAGE:
            channel_id, _, log_time_ns, _ = MESSAGE_HEADER.unpack_from(body)
            topic, _ = self._channels.get(channel_id, ("", 0))
            if topic in topics:
                return Record(topic, log_time_ns, body[MESSAGE_HEADER.size :])
        elif opcode == SCHEMA:
            (schema_id,) = struct.unpack_from("<H", body)
            self._schema_names[schema_id] = _unpack_string(body, 2)
        elif opcode == CHANNEL:
            channel_id, schema_id = struct.unpack_from("<HH", body)
            self._channels[channel_id] = _unpack_string(body, 4), schema_id
        elif opcode == STATISTICS:
            self._message_counts = dict(struct.iter_unpack("<HQ", _unpack_bytes(body, 42)))
        return None


def _unpack_bytes(body: bytes, offset: int) -> bytes:
    """Return the field at `offset`, which starts with its uint32 length."""
    (length,) = struct.unpack_from("<I", body, offset)
    return body[offset + 4 : offset + 4 + length]


def _unpack_string(body: bytes, offset: int) -> str:
    return _unpack_bytes(body, offset).decode(errors="replace")
