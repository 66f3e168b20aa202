"""Recognizes allocation failures, for which each native library has its own exception type."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from underwater_detect.core.errors import InputError, StoppedError

# The messages of OpenCV, OpenVINO, ONNX Runtime, PyTorch, C++ and `threading`.
ALLOCATION_FAILURE = re.compile(
    r"insufficient memory|out of memory|(failed to|can't|cannot) allocate|bad_alloc"
    r"|can't start new thread",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError):
        return True
    return not isinstance(error, InputError) and bool(ALLOCATION_FAILURE.search(str(error)))


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Replace an allocation failure by a `StoppedError` with a remedy."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise StoppedError(
            "Out of memory. Use smaller images, a lower --jobs or batch size, or fewer --save "
            "outputs, or make more memory available."
        ) from error
