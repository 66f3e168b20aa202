"""Encoded video for tests of compressed video topics."""

from fractions import Fraction

import av

ENCODERS = {"h264": "libx264", "h265": "libx265"}


def encode_packets(images, codec, gop_length=10, parameters="bframes=0"):
    """Return (frame index, Annex B bytes) in decoding order; `parameters` go to x264 or x265."""
    encoder = av.CodecContext.create(ENCODERS[codec], "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 30), 1
    parameters = f"keyint={gop_length}:min-keyint={gop_length}:scenecut=0:{parameters}"
    if codec == "h265":
        parameters = f"log-level=none:pools=none:{parameters}"
    encoder.options = {"preset": "veryfast", f"x{codec[1:]}-params": parameters}
    packets = []
    for index, image in enumerate(images):
        video_frame = av.VideoFrame.from_ndarray(image, format="bgr24")
        video_frame.pts = index
        packets += encoder.encode(video_frame)
    return [(packet.pts, bytes(packet)) for packet in [*packets, *encoder.encode(None)]]
