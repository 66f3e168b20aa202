"""Rendered dives with ground-truth poses and masks."""
