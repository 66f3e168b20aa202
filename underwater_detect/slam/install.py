"""The ORB-SLAM3 worker's interpreter. `python -m underwater_detect.slam.install` creates it.

pyorbslam3 has wheels only up to Python 3.13. Under a later Python, the worker runs in a virtual
environment of its own, inside the current one.
"""

import importlib.util
import subprocess
import sys
from pathlib import Path

from underwater_detect.core.errors import MissingExtraError, import_optional

REQUIREMENT = "pyorbslam3==0.1.1"
WORKER_PYTHON_VERSIONS = ">=3.10,<3.14"
WORKER_ENVIRONMENT = Path(sys.prefix, "orbslam3")
SYSTEM_LIBRARIES = "libgl1 libegl1 libopengl0 libsm6 libice6 libx11-6 libxext6"


def get_worker_interpreter() -> list[str]:
    """Return the command of a Python interpreter that has pyorbslam3."""
    if importlib.util.find_spec("pyorbslam3"):
        return [sys.executable]
    python = WORKER_ENVIRONMENT / "bin/python"
    if python.exists():
        return [str(python), "-I"]  # PYTHONPATH names packages built for the parent's Python
    remedy = f'{sys.executable} -m pip install ".[slam]"'
    if sys.version_info >= (3, 14):
        remedy += f" && {sys.executable} -m underwater_detect.slam.install"
    raise MissingExtraError(
        f"ORB-SLAM3 (pyorbslam3) is not installed. In the underwater_detect checkout, run: {remedy}"
    )


def check_installed() -> None:
    """Raise `MissingExtraError` unless the worker's interpreter can import pyorbslam3."""
    interpreter = get_worker_interpreter()
    result = subprocess.run(
        [*interpreter, "-c", "import pyorbslam3"], capture_output=True, text=True, check=False
    )
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise MissingExtraError(
            f"{interpreter[0]} cannot import pyorbslam3 ({reason}). Run: apt install "
            f"{SYSTEM_LIBRARIES} && {sys.executable} -m underwater_detect.slam.install"
        )


def has_mask_patch() -> bool:
    """Return whether the worker's pyorbslam3 was built with the patches in `data/`."""
    command = [*get_worker_interpreter(), "-c", "import pyorbslam3 as m; m.Slam.set_dynamic_masks"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def create_worker_environment() -> None:
    """Install pyorbslam3 from PyPI. uv downloads a matching Python if none is installed."""
    uv = import_optional("uv", "slam").find_uv_bin()
    environment = str(WORKER_ENVIRONMENT)
    for arguments in (
        ["venv", "--clear", "--no-project", "--python", WORKER_PYTHON_VERSIONS, environment],
        ["pip", "install", "--only-binary", ":all:", "--python", environment, REQUIREMENT],
    ):
        if subprocess.run([uv, *arguments], check=False).returncode:
            raise MissingExtraError(
                f"Cannot install {REQUIREMENT} in {WORKER_ENVIRONMENT}. It needs x86-64 Linux, "
                f"Python {WORKER_PYTHON_VERSIONS}, and write access to that directory."
            )


def main() -> None:
    try:
        if not importlib.util.find_spec("pyorbslam3"):
            create_worker_environment()
    except MissingExtraError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
