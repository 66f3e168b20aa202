import subprocess
import sys

import av
import cv2
import numpy as np
import pytest

from underwater_detect.core.errors import InputError, StoppedError
from underwater_detect.core.memory import translate_memory_errors

# Limits the address space after the model is loaded, so that the frame causes the failure.
LIMITED_RUN_SCRIPT = """
import resource
from pathlib import Path
from underwater_detect.cli.main import main
from underwater_detect.processing import job

def open_with_memory_limit(*arguments, open_recording=job.open_recording):
    page_count = int(Path("/proc/self/statm").read_text().split()[0])
    limit = page_count * resource.getpagesize() + 150 * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    return open_recording(*arguments)

job.open_recording = open_with_memory_limit
main()
"""


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(2**60, np.uint8),
        lambda: cv2.resize(np.zeros((2, 2), np.uint8), (2**30, 2**30)),
        lambda: av.error.err_check(-12),
    ],
    ids=["numpy", "opencv", "ffmpeg"],
)
def test_translate_memory_errors_allocation_failure_raises_stopped_error(allocate):
    with pytest.raises(StoppedError, match="Out of memory"), translate_memory_errors():
        allocate()


@pytest.mark.parametrize("error", [RuntimeError("other"), InputError("out of memory.mp4")])
def test_translate_memory_errors_other_error_propagates(error):
    with pytest.raises(type(error)) as raised, translate_memory_errors():
        raise error
    assert raised.value is error


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
def test_run_insufficient_memory_prints_message_without_traceback(tmp_path):
    cv2.imwrite(str(tmp_path / "large.jpg"), np.zeros((7900, 7900, 3), np.uint8))
    command = [sys.executable, "-c", LIMITED_RUN_SCRIPT, "run", tmp_path, "-o", tmp_path / "out"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == 1 and "Out of memory" in process.stderr
    assert "Traceback" not in process.stderr
