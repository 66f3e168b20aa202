"""Geometric, photometric and video-artifact augmentation."""
