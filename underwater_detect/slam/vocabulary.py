"""DBoW2 vocabularies in ORB-SLAM3's text format."""

import lzma
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from underwater_detect.core.errors import InputError

DEFAULT_VOCABULARY = Path(__file__).with_name("data") / "vocabulary.txt.xz"


@contextmanager
def open_vocabulary(path: Path | None = None) -> Iterator[Path]:
    """Yield the validated `path`, or if it is None, a temporary copy of the shipped vocabulary."""
    if path:
        yield _validate_vocabulary(path.expanduser())
        return
    with tempfile.TemporaryDirectory() as directory:
        temporary_path = Path(directory, "vocabulary.txt")
        temporary_path.write_bytes(lzma.decompress(DEFAULT_VOCABULARY.read_bytes()))
        yield temporary_path


def _validate_vocabulary(path: Path) -> Path:
    """Check the header, because ORB-SLAM3 exits without a message on an invalid file."""
    try:
        with path.open("rb") as stream:
            header_fields = stream.readline(100).split()
    except OSError as error:
        raise InputError(f"Cannot read the vocabulary: {error}") from error
    if len(header_fields) != 4 or not all(field.isdigit() for field in header_fields):
        raise InputError(f"{path} is not a text vocabulary. Extract ORBvoc.txt, and pass its path.")
    return path
