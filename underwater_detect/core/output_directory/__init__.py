"""Transactional writes to an output directory, with a manifest of the files in it."""
