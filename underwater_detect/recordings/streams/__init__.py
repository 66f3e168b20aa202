"""Live RTP and RTSP video. A socket is opened only for a URL that the user passes."""
