"""Detects truncated Matroska, AVI and MPEG-TS files, for which FFmpeg reports a normal end."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import IO

EBML_SEGMENT_ID = b"\x18\x53\x80\x67"
RIFF_UNKNOWN_SIZE = 0xFFFFFFFF
TS_SYNC_BYTE = 0x47
# Packet size: distance from the sync byte to the packet's end. M2TS has a 4-byte prefix, and DVB
# a 16-byte suffix.
TS_SYNC_OFFSETS = {188: 188, 192: 188, 204: 204}
TS_CHECKED_PACKET_COUNT = 4


def is_container_truncated(path: Path, format_name: str) -> bool:
    """Return whether the file ends inside an element. `format_name` is FFmpeg's demuxer name."""
    check = _CHECKS.get(format_name)
    if check is None or not path.is_file():
        return False
    with path.open("rb") as stream:
        return check(stream, path.stat().st_size)


def _is_matroska_truncated(stream: IO[bytes], file_size: int) -> bool:
    """Follow the element sizes (RFC 8794) to the end of the Segment."""
    end = file_size
    while stream.tell() < end:
        element_id, size_field = _read_vint(stream), _read_vint(stream)
        if not element_id or not size_field:
            return True
        size_mask = (1 << 7 * len(size_field)) - 1
        size = int.from_bytes(size_field, "big") & size_mask
        if size == size_mask:  # unknown size, as in a live recording: check the child elements
            continue
        if stream.tell() + size > file_size:
            return True
        if element_id == EBML_SEGMENT_ID:
            end = stream.tell() + size
        else:
            stream.seek(size, os.SEEK_CUR)
    return False


def _read_vint(stream: IO[bytes]) -> bytes:
    """Read an EBML variable-size integer with its marker bit; empty if invalid or incomplete."""
    first_byte = stream.read(1)
    if first_byte in (b"", b"\0"):
        return b""
    length = 9 - first_byte[0].bit_length()
    data = first_byte + stream.read(length - 1)
    return data if len(data) == length else b""


def _is_avi_truncated(stream: IO[bytes], file_size: int) -> bool:
    """Follow the chunk sizes. An OpenDML file has one RIFF chunk per gigabyte."""
    in_unsized_list = False
    while header := stream.read(8):
        chunk_id, size = header[:4], int.from_bytes(header[4:], "little")
        if chunk_id != b"RIFF" and not in_unsized_list:
            return False  # padding after the last RIFF chunk
        if chunk_id in (b"RIFF", b"LIST") and size == RIFF_UNKNOWN_SIZE:
            in_unsized_list = True  # written to a pipe, or not closed: check the child chunks
            stream.seek(4, os.SEEK_CUR)
            continue
        is_unwritten = size == 0 and chunk_id in (b"RIFF", bytes(4))
        if len(header) < 8 or is_unwritten or stream.tell() + size > file_size:
            return True
        stream.seek(size + size % 2, os.SEEK_CUR)
    return False


def _is_transport_stream_truncated(stream: IO[bytes], file_size: int) -> bool:
    """Check the sync bytes backwards from the end, since a capture can start inside a packet."""
    stream.seek(max(file_size - TS_CHECKED_PACKET_COUNT * max(TS_SYNC_OFFSETS), 0))
    tail = stream.read()
    return not any(
        set(tail[-sync_offset::-packet_size]) == {TS_SYNC_BYTE}
        for packet_size, sync_offset in TS_SYNC_OFFSETS.items()
    )


_CHECKS: dict[str, Callable[[IO[bytes], int], bool]] = {
    "matroska,webm": _is_matroska_truncated,
    "avi": _is_avi_truncated,
    "mpegts": _is_transport_stream_truncated,
}
