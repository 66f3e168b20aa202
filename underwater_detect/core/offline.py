"""Environment variables that disable network access in our dependencies."""

import os

from underwater_detect.core.file_io import CACHE_DIRECTORY


def disable_dependency_networking() -> None:
    """Disable telemetry, connectivity probes and automatic installs. Call before their import."""
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1"
    )
    os.environ.setdefault("YOLO_CONFIG_DIR", str(CACHE_DIRECTORY))
