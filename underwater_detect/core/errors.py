"""Errors that are reported to the user. Each message names the cause and a remedy."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """A file, setting or request cannot be used. The CLI exits with status 2."""


class FrameError(InputError):
    """One frame cannot be decoded. Later frames may be valid."""


class MissingExtraError(InputError):
    """An optional dependency is not installed."""


class StoppedError(RuntimeError):
    """The job was interrupted or crashed before completion. The CLI exits with status 1."""


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise `MissingExtraError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{sys.executable} cannot import {module} ({error}). In the underwater_detect "
            f'checkout, run: {sys.executable} -m pip install ".[{extra}]"'
        ) from error


def format_validation_error(error: "ValidationError") -> str:
    """Return one line with each invalid field's name, violated constraint and value."""
    messages = []
    for details in error.errors():
        name = ".".join(map(str, details["loc"]))
        if details["type"] == "extra_forbidden":
            messages.append(f"{name}: no such name; check its spelling")
        elif details["type"] == "missing" or not name:
            messages.append(f"{name}: {details['msg']}".removeprefix(": "))
        else:
            messages.append(f"{name}: {details['msg']} (got {details['input']!r})")
    return "; ".join(messages)
