"""Read-only access to rosbag2 SQLite files. No file is created in the bag's directory."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from underwater_detect.recordings.bags.storage import Record, TopicInfo, TruncatedFileError

JOURNAL_SUFFIXES = ("-wal", "-journal")
MAX_PAGE_SIZE = 65536  # stored as 1 in the 16-bit header field


class SqliteStorage:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read_topics(self) -> dict[str, TopicInfo]:
        topics = {}
        with suppress(sqlite3.DatabaseError), self._open_database() as database:
            rows = database.execute("SELECT id, name, type FROM topics").fetchall()
            # This result remains if the count query fails on a corrupt page.
            topics = {name: TopicInfo(message_type, None) for _, name, message_type in rows}
            counts = dict(database.execute("SELECT topic_id, COUNT(*) FROM messages GROUP BY 1"))
            topics = {
                name: TopicInfo(message_type, counts.get(topic_id, 0))
                for topic_id, name, message_type in rows
            }
        return topics

    def read_records(self, topics: Collection[str]) -> Iterator[Record | TruncatedFileError]:
        try:
            with self._open_database() as database:
                rows = database.execute("SELECT id, name FROM topics")
                topics_by_id = {topic_id: name for topic_id, name in rows if name in topics}
                yield from _query_records(database, topics_by_id)
        except sqlite3.DatabaseError as error:
            yield TruncatedFileError(f"SQLite error: {error}")

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        journals = [Path(f"{self._path}{suffix}") for suffix in JOURNAL_SUFFIXES]
        journals = [file for file in journals if file.exists() and file.stat().st_size]
        with ExitStack() as stack:
            uri = f"{self._path.resolve().as_uri()}?immutable=1"
            file_size = self._path.stat().st_size
            partial_page_size = file_size % self._read_page_size()
            # Journal recovery writes to the database, and SQLite zero-pads a partial page, so
            # both cases use a temporary copy.
            if journals or partial_page_size:
                temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                for file in (self._path, *journals):
                    shutil.copyfile(file, temporary_directory / file.name)
                copy_path = temporary_directory / self._path.name
                os.truncate(copy_path, file_size - partial_page_size)
                uri = copy_path.as_uri()
            connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
            database = stack.enter_context(closing(connection))
            database.execute("PRAGMA writable_schema = ON")  # accepts a file shorter than declared
            yield database

    def _read_page_size(self) -> int:
        with self._path.open("rb") as stream:
            page_size = int.from_bytes(stream.read(18)[16:], "big")
        return page_size if page_size > 1 else MAX_PAGE_SIZE


def _query_records(database: sqlite3.Connection, topics_by_id: dict[int, str]) -> Iterator[Record]:
    """Run one query per row: a cursor prefetches, and would lose the last complete message."""
    query = (
        "SELECT id, topic_id, timestamp, data FROM messages "
        f"WHERE id > ? AND topic_id IN ({', '.join('?' * len(topics_by_id))}) ORDER BY id LIMIT 1"
    )
    row_id = -1
    while row := database.execute(query, (row_id, *topics_by_id)).fetchone():
        row_id, topic_id, log_time_ns, data = row
        yield Record(topics_by_id[topic_id], log_time_ns, data or b"")
