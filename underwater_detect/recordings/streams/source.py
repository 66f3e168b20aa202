"""The URL of a live stream, and the packets that its transports produce."""

from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from underwater_detect.core.errors import InputError

# The udp schemes are those of BlueOS and QGroundControl, and also mean RTP.
RTP_CODECS = {"rtp": "h264", "udp": "h264", "udp265": "hevc"}
SCHEMES = (*RTP_CODECS, "rtsp")
URL_EXAMPLES = "rtp://0.0.0.0:5600 or rtsp://192.168.2.2:8554/video"
PACKET_TIMEOUT_S = 10.0
POLL_INTERVAL_S = 0.1


class AccessUnit(NamedTuple):
    """One encoded frame."""

    codec_name: str  # "h264" or "hevc"
    data: bytes  # Annex B
    stamp_ns: int  # Unix time of the first frame's arrival, plus the sender's elapsed time
    follows_loss: bool = False


@dataclass(frozen=True)
class StreamUrl:
    """`str()` and `name` omit the credentials and the query, which can contain a token."""

    url: str = field(repr=False)
    scheme: str
    host: str
    port: int | None

    @classmethod
    def parse(cls, url: str) -> "StreamUrl":
        try:
            parts = urlsplit(url)
            stream_url = cls(url, parts.scheme, parts.hostname or "", parts.port)
        except ValueError:  # its message can quote the password
            raise InputError(
                f"The stream URL has an invalid host or port. Write it like {URL_EXAMPLES}, and "
                "percent-encode special characters in a password."
            ) from None
        if parts.scheme not in SCHEMES:
            raise InputError(
                f"The URL scheme {parts.scheme!r} is not supported. Use {', '.join(SCHEMES)}, "
                "or download the file."
            )
        if not (stream_url.port if parts.scheme in RTP_CODECS else stream_url.host):
            raise InputError(f"{stream_url} lacks a host or port. Write it like {URL_EXAMPLES}.")
        return stream_url

    @property
    def name(self) -> str:
        return str(self)

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
