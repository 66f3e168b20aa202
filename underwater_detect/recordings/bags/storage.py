"""The interface, types and decompression that the three bag storage formats share."""

import bz2
import io
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, NamedTuple, Protocol

import lz4.frame
import zstandard

MAX_RECORD_BYTES = 2**30  # a larger value indicates a corrupt length field
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
ZSTD_READ_BYTES = 2**20
INCOMPLETE_RECORD_MESSAGE = "the last record is incomplete"


class TruncatedFileError(Exception):
    """A storage file is truncated or corrupt."""


class TopicInfo(NamedTuple):
    type: str
    message_count: int | None  # None if the file has no readable index


class Record(NamedTuple):
    """One serialized message."""

    topic: str
    log_time_ns: int
    data: bytes


class Storage(Protocol):
    """One storage file of a bag."""

    def __init__(self, path: Path) -> None: ...

    def read_topics(self) -> dict[str, TopicInfo]:
        """Return the topics by name; for a corrupt file, those that are still readable."""

    def read_records(self, topics: Collection[str]) -> Iterator[Record | TruncatedFileError]:
        """Yield the records of `topics` in file order, and an error for each corrupt section."""


def read_exactly(stream: IO[bytes], length: int) -> bytes:
    """Read `length` bytes, or raise `TruncatedFileError`."""
    data = stream.read(length) if length <= MAX_RECORD_BYTES else b""
    if len(data) < length:
        raise TruncatedFileError(INCOMPLETE_RECORD_MESSAGE)
    return data


def decompress(data: bytes, compression: str) -> bytes:
    """Decompress `data`. Truncated input returns the decodable prefix."""
    try:
        match compression:
            case "" | "none":
                return data
            case "zstd":
                return _decompress_zstd(data)
            case "lz4":
                return _decompress_lz4(data)
            case "bz2":
                return bz2.BZ2Decompressor().decompress(data, MAX_RECORD_BYTES)
    except (zstandard.ZstdError, RuntimeError, OSError) as error:
        raise TruncatedFileError(f"a {compression} chunk is corrupt") from error
    raise TruncatedFileError(f"a chunk has the unknown compression {compression[:20]!r}")


def _decompress_zstd(data: bytes) -> bytes:
    reader = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data))
    blocks = iter(lambda: reader.read(ZSTD_READ_BYTES), b"")
    return b"".join(itertools.islice(blocks, MAX_RECORD_BYTES // ZSTD_READ_BYTES))


def _decompress_lz4(data: bytes) -> bytes:
    context = lz4.frame.create_decompression_context()
    # The format limits the output to 255 times the input size.
    decompressed: bytes = lz4.frame.decompress_chunk(context, data)[0]
    return decompressed
