"""The position and size of detections in metres, from a depth image or a stereo pair."""
