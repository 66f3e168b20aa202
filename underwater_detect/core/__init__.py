"""Types, settings, errors, calibration, image and file I/O, and concurrency."""
