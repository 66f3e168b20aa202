"""Multi-object tracking and dense optical flow."""
