"""Intermediate files. They keep images out of memory, and let an interrupted run resume."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from underwater_detect.core.file_io import write_atomically
from underwater_detect.core.images import encode_image, read_image
from underwater_detect.core.types import Image


class Workspace:
    """A private directory whose files are written atomically: a file that exists is complete."""

    def __init__(self, parent: Path, digest: str) -> None:
        """Keep the files under `parent` only if they are from a run with the same `digest`."""
        self._parent = parent
        self.directory = parent / digest
        self.is_resumed = self.directory.is_dir()
        if not self.is_resumed:
            self.delete()
            self.directory.mkdir(parents=True)

    def get_path(self, name: str) -> Path:
        return self.directory / name

    def has_file(self, name: str) -> bool:
        return self.get_path(name).exists()

    def write_bytes(self, name: str, data: bytes) -> None:
        with write_atomically(self.get_path(name)) as temporary_path:
            temporary_path.write_bytes(data)

    def write_image(self, name: str, image: Image) -> None:
        self.write_bytes(name, encode_image(image, Path(name).suffix))

    def read_image(self, name: str) -> Image:
        return read_image(self.get_path(name))

    def write_array(self, name: str, array: NDArray[Any]) -> None:
        with write_atomically(self.get_path(name)) as path, path.open("wb") as stream:
            np.save(stream, array)

    def read_array(self, name: str) -> NDArray[Any]:
        array: NDArray[Any] = np.load(self.get_path(name))
        return array

    def delete(self) -> None:
        if self._parent.exists():
            shutil.rmtree(self._parent)
