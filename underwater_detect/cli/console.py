"""Terminal output. User text is never interpreted as markup or control codes."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

stderr_console = Console(stderr=True, soft_wrap=True)


def _sanitize_text(text: object) -> Text:
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text)))


def print_message(text: str) -> None:
    stderr_console.print(_sanitize_text(text))


class ConsoleLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(self.format(record))  # includes the traceback of `exc_info`


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, title in enumerate(header):
        table.add_column(
            _sanitize_text(title), justify="right" if index else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(
            *(_sanitize_text(f"{cell:.3f}" if isinstance(cell, float) else cell) for cell in row)
        )
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a callback that takes the completed count and the total, which may be None."""
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(
        *columns,
        console=stderr_console,
        refresh_per_second=4,
        disable=not stderr_console.is_terminal,
    ) as progress_bar:
        task = progress_bar.add_task(_sanitize_text(title).plain, total=None)
        yield lambda completed_count, total: progress_bar.update(
            task, completed=completed_count, total=total
        )
