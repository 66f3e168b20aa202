"""Loops that report their progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from underwater_detect.core.concurrency import map_threaded
from underwater_detect.inference.backends.selection import get_cpu_count

T = TypeVar("T")
Item = TypeVar("Item")
# Takes a stage's title, and yields a callback for the completed count and the total.
ProgressFactory = Callable[[str], AbstractContextManager[Callable[[int, int | None], None]]]

MAX_THREADS = 8  # each holds the images of one keyframe and its neighbors


def iterate_with_progress(
    items: Iterable[T], total: int | None, title: str, show_progress: ProgressFactory
) -> Iterator[T]:
    with show_progress(title) as update_progress:
        update_progress(0, total)
        for completed_count, item in enumerate(items, 1):
            yield item
            update_progress(completed_count, total)


def map_with_progress(
    function: Callable[[Item], T], items: Sequence[Item], title: str, show_progress: ProgressFactory
) -> Iterator[T]:
    """Map `function` over `items` in threads, in order."""
    results = map_threaded(function, items, min(get_cpu_count(), MAX_THREADS))
    return iterate_with_progress(results, len(items), title, show_progress)
