"""Process a recording, or a batch of them, into an output directory with a report."""
