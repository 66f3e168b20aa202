"""RTP and RTSP senders on loopback. FFmpeg's RTP muxer packetizes the video."""

import base64
import re
import socket
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from types import SimpleNamespace

import av
from video_packets import encode_packets

LOOPBACK = "127.0.0.1"


def packetize_images(images, codec="h264", parameters="bframes=0", **muxer_options):
    """Return the RTP datagrams of each frame, at 30 fps with a keyframe every 10 frames."""
    datagrams, frames = [], []
    output = SimpleNamespace(write=lambda data: datagrams.append(bytes(data)))
    options = {"packetsize": "300", "rtpflags": "skip_rtcp", **muxer_options}
    with av.open(output, "w", "rtp", options=options) as container:
        height, width = images[0].shape[:2]
        codec_name = "hevc" if codec == "h265" else codec
        stream = container.add_mux_stream(codec_name, rate=30, width=width, height=height)
        for position, (index, data) in enumerate(encode_packets(images, codec, 10, parameters)):
            packet = av.Packet(data)
            packet.stream, packet.time_base = stream, Fraction(1, 30)
            packet.pts, packet.dts = index + 2, position
            container.mux(packet)
            frames.append(datagrams.copy())
            datagrams.clear()
    return frames


def find_free_udp_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


@contextmanager
def run_in_thread(function):
    """Run `function(stop_event)` during the block."""
    stop = threading.Event()
    thread = threading.Thread(target=function, args=(stop,))
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def send_rtp(frames, port=None, on_finished=None):
    """Yield a URL, and send `frames` to it once a receiver listens there."""
    port = port or find_free_udp_port()

    def send_frames(stop):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.connect((LOOPBACK, port))
            while not stop.is_set():
                sender.send(b"not RTP")
                stop.wait(0.02)
                if not sender.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    break
            with suppress(ConnectionRefusedError):
                for datagrams in frames:
                    for datagram in datagrams:
                        sender.send(datagram)
                    stop.wait(0.01)
        if on_finished:
            on_finished(stop)

    with run_in_thread(send_frames):
        yield f"rtp://{LOOPBACK}:{port}"


@contextmanager
def serve_rtsp(frames, status="200 OK", parameter_sets=()):
    """Yield the URL of a server that sends H.264 `frames` to one client, interleaved over TCP."""
    sdp = f"v=0\r\ns=-\r\nc=IN IP4 {LOOPBACK}\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    sdp += "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1"
    if parameter_sets:
        sdp += ";sprop-parameter-sets=" + b",".join(map(base64.b64encode, parameter_sets)).decode()
    sdp += "\r\n"
    responses = {
        "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(sdp)}\r\n\r\n{sdp}",
        "SETUP": "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
    }

    def serve_client(stop):
        connection, _ = server.accept()
        with connection, connection.makefile("r") as requests:
            while request := "".join(iter(lambda: requests.readline().rstrip("\n"), "")):
                method, sequence = request.split()[0], re.search(r"CSeq: (\d+)", request)[1]
                response = responses.get(method, "\r\n")
                connection.sendall(f"RTSP/1.0 {status}\r\nCSeq: {sequence}\r\n{response}".encode())
                if method == "PLAY":
                    for datagram in (datagram for datagrams in frames for datagram in datagrams):
                        connection.sendall(b"$\0" + len(datagram).to_bytes(2, "big") + datagram)
                    connection.shutdown(socket.SHUT_WR)
                    connection.recv(4096)
                    return

    with socket.create_server((LOOPBACK, 0)) as server:
        server.settimeout(60)
        with run_in_thread(serve_client):
            yield f"rtsp://{LOOPBACK}:{server.getsockname()[1]}/video"
