"""Receives H.264 (RFC 6184) or H.265 (RFC 7798) over RTP (RFC 3550), without an SDP file.

FFmpeg's RTP demuxer needs the payload type in advance and does not expose lost packets, so the
decoder would conceal them.
"""

import socket
import struct
import threading
import time
from collections.abc import Iterator

from underwater_detect.core.errors import InputError
from underwater_detect.messages.annex_b import START_CODE
from underwater_detect.recordings.streams.source import (
    POLL_INTERVAL_S,
    RTP_CODECS,
    AccessUnit,
    StreamUrl,
)

HEADER = struct.Struct(">BBHII")  # flags, marker and payload type, sequence, timestamp, SSRC
CLOCK_RATE_HZ = 90_000
FIRST_DYNAMIC_PAYLOAD_TYPE = 96  # lower values are other codecs, or RTCP
MAX_MISORDER = 100  # a larger backward step in the sequence number is a sender restart
MAX_DATAGRAM_BYTES = 2**16
MAX_ACCESS_UNIT_BYTES = 2**25
RECEIVE_BUFFER_BYTES = 2**23


def receive_rtp(url: StreamUrl, stop: threading.Event) -> Iterator[AccessUnit]:
    """Listen on the local address of `url` until `stop` is set. Nothing is sent."""
    depacketizer = RtpDepacketizer(RTP_CODECS[url.scheme])
    family = socket.AF_INET6 if ":" in url.host else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        receiver.settimeout(POLL_INTERVAL_S)
        try:
            receiver.bind((url.host, url.port))
        except OSError as error:
            raise InputError(
                f"Cannot listen on {url}: {error.strerror}. The host must be an address of this "
                "computer, and no other program (such as QGroundControl) may use the port."
            ) from error
        while not stop.is_set():
            try:
                datagram = receiver.recv(MAX_DATAGRAM_BYTES)
            except TimeoutError:
                continue
            yield from depacketizer.add_datagram(datagram)


class RtpDepacketizer:
    """Assembles access units. A gap in the sequence numbers discards the one in progress."""

    def __init__(self, codec_name: str) -> None:
        self._codec_name = codec_name
        self._ssrc: int | None = None
        self._sequence = self._timestamp = 0
        self._start_ns = self._elapsed_ticks = 0
        self._data = bytearray()
        self._in_fragment = self._follows_loss = False

    def add_datagram(self, datagram: bytes) -> list[AccessUnit]:
        """Return the access units that `datagram` completes. Other protocols are ignored."""
        if len(datagram) <= HEADER.size:
            return []
        flags, marker_and_type, sequence, timestamp, ssrc = HEADER.unpack_from(datagram)
        if flags >> 6 != 2 or marker_and_type & 0x7F < FIRST_DYNAMIC_PAYLOAD_TYPE:
            return []
        sequence_step = _subtract_wrapped(sequence, self._sequence, bit_count=16)
        if ssrc != self._ssrc or sequence_step < -MAX_MISORDER:
            self._ssrc, self._timestamp = ssrc, timestamp
            self._start_ns, self._elapsed_ticks = time.time_ns(), 0
            self._discard_access_unit()
        elif sequence_step <= 0:  # duplicated or late
            return []
        elif sequence_step > 1 or len(self._data) > MAX_ACCESS_UNIT_BYTES:
            self._discard_access_unit()
        self._sequence = sequence

        access_units = []
        if timestamp != self._timestamp:  # the marker bit is optional
            access_units += self._finish_access_unit()
            self._elapsed_ticks += _subtract_wrapped(timestamp, self._timestamp, bit_count=32)
            self._timestamp = timestamp
        self._append_payload(_extract_payload(datagram))
        if marker_and_type & 0x80:
            access_units += self._finish_access_unit()
        return access_units

    def _append_payload(self, payload: bytes) -> None:
        is_h264 = self._codec_name == "h264"
        header_size, aggregation_type, fragment_type = (1, 24, 28) if is_h264 else (2, 48, 49)
        if len(payload) <= header_size:  # padding only, or an end-of-sequence NAL unit
            return
        nal_type = payload[0] & 0x1F if is_h264 else payload[0] >> 1 & 0x3F
        if nal_type == fragment_type:
            fragment_header = payload[header_size]
            if fragment_header & 0x80:  # start bit: restore the NAL unit's own header
                if is_h264:
                    first_byte = payload[0] & 0xE0 | fragment_header & 0x1F
                else:
                    first_byte = payload[0] & 0x81 | (fragment_header & 0x3F) << 1
                self._data += START_CODE + bytes([first_byte]) + payload[1:header_size]
                self._in_fragment = True
            if self._in_fragment:
                self._data += payload[header_size + 1 :]
            if fragment_header & 0x40:  # end bit
                self._in_fragment = False
        elif nal_type == aggregation_type:
            offset = header_size
            while size := int.from_bytes(payload[offset : offset + 2], "big"):
                self._data += START_CODE + payload[offset + 2 : offset + 2 + size]
                offset += 2 + size
        else:
            self._data += START_CODE + payload

    def _discard_access_unit(self) -> None:
        self._data.clear()
        self._in_fragment, self._follows_loss = False, True

    def _finish_access_unit(self) -> list[AccessUnit]:
        if not self._data:
            return []
        stamp_ns = self._start_ns + self._elapsed_ticks * 10**9 // CLOCK_RATE_HZ
        access_unit = AccessUnit(self._codec_name, bytes(self._data), stamp_ns, self._follows_loss)
        self._data.clear()
        self._in_fragment = self._follows_loss = False
        return [access_unit]


def _extract_payload(datagram: bytes) -> bytes:
    """Remove the header, the CSRC list, the header extension and the padding."""
    flags = datagram[0]
    start = HEADER.size + 4 * (flags & 0x0F)
    if flags & 0x10:
        start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4], "big")
    padding_size = datagram[-1] if flags & 0x20 else 0
    return datagram[start : len(datagram) - padding_size]


def _subtract_wrapped(value: int, previous: int, bit_count: int) -> int:
    """Return the signed difference of two counters that wrap at `2**bit_count`."""
    half_range = 1 << bit_count - 1
    return (value - previous + half_range) % (2 * half_range) - half_range
