"""One writer per output of `run`."""
