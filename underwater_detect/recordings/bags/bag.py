"""The topics and deserialized messages of a bag, across all of its storage files."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from rosbags.serde import SerdeError

from underwater_detect.core.errors import InputError
from underwater_detect.core.file_io import get_natural_sort_key, read_yaml
from underwater_detect.messages.typestores import get_ros1_typestore, get_ros2_typestore
from underwater_detect.recordings.bags.mcap import McapStorage
from underwater_detect.recordings.bags.ros1 import Ros1Storage
from underwater_detect.recordings.bags.sqlite import SqliteStorage
from underwater_detect.recordings.bags.storage import (
    ZSTD_MAGIC,
    Record,
    Storage,
    TopicInfo,
    TruncatedFileError,
    decompress,
)

STORAGE_CLASSES: dict[str, type[Storage]] = {
    ".mcap": McapStorage,
    ".db3": SqliteStorage,
    ".bag": Ros1Storage,
}


class Message(NamedTuple):
    topic: str
    log_time_ns: int
    content: Any | None  # None if deserialization failed


def get_storage_class(file: Path) -> type[Storage] | None:
    """Return the reader for the suffix of `file`, or None if it is not a storage file."""
    name = file.name.lower().removesuffix(".zstd").removesuffix(".active")
    return None if name.startswith(".") else STORAGE_CLASSES.get(Path(name).suffix)


def list_bag_files(path: Path) -> list[Path]:
    """Return the storage files at `path` in recording order; empty if it is not a bag."""
    candidates = path.iterdir() if path.is_dir() else [path]
    files = {file for file in candidates if get_storage_class(file)}
    # rosbag2 compresses a file after closing it, so if both exist the uncompressed one is complete.
    duplicates = {
        file for file in files if file.suffix == ".zstd" and file.with_suffix("") in files
    }
    return sorted(files - duplicates, key=get_natural_sort_key)


class Bag:
    """A ROS 1 or ROS 2 bag. `damage` describes the truncation or corruption found so far."""

    def __init__(self, path: Path) -> None:
        self.path, self._files = path, list_bag_files(path)
        if not self._files:
            raise InputError(f"{path} is not a ROS bag. Pass a bag directory or a storage file.")
        self.is_ros1 = get_storage_class(self._files[0]) is Ros1Storage
        self.damage = self._describe_missing_files() if path.is_dir() and not self.is_ros1 else []
        self.topics: dict[str, TopicInfo] = {}
        for file in self._files:
            with _open_storage(file) as storage:
                for name, (message_type, count) in storage.read_topics().items():
                    previous = self.topics[name].message_count if name in self.topics else 0
                    total = None if previous is None or count is None else previous + count
                    self.topics[name] = TopicInfo(message_type, total)

    def select_topic(
        self,
        requested: str | None,
        types: Collection[str],
        option: str,
        excluded: Collection[str] = (),
    ) -> str:
        """Return the `requested` topic or, if it is None, the only non-empty topic of `types`.

        `option` is the command-line option that the error message suggests. The topics in
        `excluded` are selected only on request.
        """
        candidates = [
            name
            for name, topic in self.topics.items()
            if topic.type in types and topic.message_count != 0
        ]
        if requested is not None:
            candidates = [name for name in candidates if name.strip("/") == requested.strip("/")]
            problem = f"no messages on {requested}"
        else:
            excluded_names = {name.strip("/") for name in excluded}
            candidates = [name for name in candidates if name.strip("/") not in excluded_names]
            problem = "several topics" if candidates else "no topic"
        if len(candidates) == 1:
            return candidates[0]
        listing = "".join(
            f"\n  {name} ({topic.type})" for name, topic in sorted(self.topics.items())
        )
        raise InputError(
            f"{self.path} has {problem} of type {' or '.join(types)}. Select a topic with "
            f"{option}. Its topics are:{listing or ' none; the bag is empty or corrupt.'}"
        )

    def read_messages(self, topics: Collection[str]) -> Iterator[Message]:
        """Yield the messages of `topics` in file order. Add each file's first error to `damage`."""
        for file in self._files:
            has_error = False
            with _open_storage(file) as storage:
                for record in storage.read_records(topics):
                    if isinstance(record, Record):
                        yield Message(record.topic, record.log_time_ns, self._deserialize(record))
                    elif not has_error:
                        has_error = True
                        description = f"{file.name} is truncated or corrupt: {record}."
                        if description not in self.damage:
                            self.damage.append(description)

    def _describe_missing_files(self) -> list[str]:
        try:
            metadata = read_yaml(self.path / "metadata.yaml")["rosbag2_bagfile_information"]
            expected = [Path(name).name for name in metadata["relative_file_paths"]]
        except (InputError, KeyError, TypeError):
            return ["The bag is truncated: metadata.yaml is missing or incomplete."]
        present = {file.name.removesuffix(".zstd") for file in self._files}
        missing = [name for name in expected if name.removesuffix(".zstd") not in present]
        return [f"The bag is truncated: {name} is missing." for name in missing]

    def _deserialize(self, record: Record) -> Any | None:
        message_type, data = self.topics[record.topic].type, record.data
        with suppress(
            SerdeError, TruncatedFileError, ValueError, IndexError, KeyError, AssertionError
        ):
            if self.is_ros1:
                return get_ros1_typestore().deserialize_ros1(data, message_type)
            if data.startswith(ZSTD_MAGIC):
                data = decompress(data, "zstd")
            return get_ros2_typestore().deserialize_cdr(data, message_type)
        return None


@contextmanager
def _open_storage(file: Path) -> Iterator[Storage]:
    """Open a storage file. A `.zstd` file is decompressed into a temporary directory."""
    storage_class = get_storage_class(file)
    assert storage_class is not None
    if file.suffix != ".zstd":
        yield storage_class(file)
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        decompressed_path = Path(temporary_directory, file.stem)
        with (
            zstandard.open(file) as source,
            decompressed_path.open("wb") as destination,
            suppress(zstandard.ZstdError),  # the storage reader reports the truncation
        ):
            shutil.copyfileobj(source, destination)
        yield storage_class(decompressed_path)
