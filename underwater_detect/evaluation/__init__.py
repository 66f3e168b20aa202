"""Metrics against ground truth, and their plots."""
