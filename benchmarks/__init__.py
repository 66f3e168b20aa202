"""Run these from the checkout, after `make test`, as `.venv/bin/python -m benchmarks.NAME`."""

from underwater_detect.core.offline import disable_dependency_networking

disable_dependency_networking()
