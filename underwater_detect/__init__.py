"""Underwater enhancement, detection, and masks that keep dynamic objects out of SLAM."""

import importlib
from typing import TYPE_CHECKING, Any

from underwater_detect.core.offline import disable_dependency_networking

if TYPE_CHECKING:
    from underwater_detect.core.errors import InputError
    from underwater_detect.core.settings import Settings
    from underwater_detect.core.types import Detections
    from underwater_detect.pipeline.pipeline import Pipeline
    from underwater_detect.pipeline.result import Result

__all__ = ["Detections", "InputError", "Pipeline", "Result", "Settings"]
__version__ = "0.1.0"

disable_dependency_networking()


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a node in the wrong Python can say what it lacks."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("underwater_detect.pipeline.pipeline"), name)
