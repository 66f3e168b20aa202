"""A digest of the content of every file that determines a run's result."""

import hashlib
from pathlib import Path

from underwater_detect.core.file_io import MODELS_DIRECTORY, hash_file, resolve_resource_path
from underwater_detect.core.settings import Settings
from underwater_detect.inference.model_file import get_quantized_path

MAX_HASHED_BYTES = 2**26  # of a larger recording, evenly spaced blocks are hashed
BLOCK_BYTES = 2**14


def list_files_at(source: Path) -> list[Path]:
    """Return the files directly inside the directory `source`, or the file `source` itself."""
    paths = sorted(source.iterdir()) if source.is_dir() else [source]
    return [path for path in paths if path.is_file()]


def list_settings_files(settings: Settings) -> list[Path]:
    """Return the model, its quantized model if that can be used, and `mask.file`."""
    paths = [resolve_resource_path(settings.model, MODELS_DIRECTORY, ".onnx", "model")]
    if settings.precision != "float" and get_quantized_path(paths[0]).is_file():
        paths.append(get_quantized_path(paths[0]))
    if settings.mask.file:
        paths.append(Path(settings.mask.file).expanduser())
    return paths


def compute_input_digest(source: Path, settings: Settings) -> str:
    digest = hashlib.sha256()
    for path in list_settings_files(settings):
        digest.update(hash_file(path).encode())
    if source.name == "metadata.yaml":  # it stands for its bag
        source = source.parent
    sizes = {path: path.stat().st_size for path in list_files_at(source)}
    stride = BLOCK_BYTES * (1 + sum(sizes.values()) // MAX_HASHED_BYTES)
    for path, size in sizes.items():
        digest.update(size.to_bytes(8, "big"))
        try:
            with path.open("rb", buffering=0) as stream:
                for offset in range(0, size, stride):
                    stream.seek(offset)
                    digest.update(stream.read(BLOCK_BYTES))
        except OSError:  # the recording's reader reports it, or skips the frame
            digest.update(b"unreadable")
    return digest.hexdigest()[:16]
