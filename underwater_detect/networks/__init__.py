"""Layers and architectures. Only `architecture` can be imported without torch."""
