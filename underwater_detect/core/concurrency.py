"""Prefetching and mapping in threads, crash isolation in a subprocess, and signal handling."""

import itertools
import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from underwater_detect.core.errors import InputError
from underwater_detect.core.memory import is_out_of_memory

log = logging.getLogger(__name__)

T = TypeVar("T")
Item = TypeVar("Item")


class HelperThreadPool(Executor):
    """A thread pool that calls the function in the submitting thread if it has no thread.

    A forked child inherits no thread, and pools refuse work once the main thread has returned.
    """

    def __init__(self, thread_count: int) -> None:
        self._pool, self._process_id = ThreadPoolExecutor(thread_count), os.getpid()

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if os.getpid() == self._process_id:
            with suppress(RuntimeError):
                return self._pool.submit(function, *args, **kwargs)
        future: Future[T] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def prefetch_batches(
    items: Iterable[T], max_batch_size: int, prefetch_count: int | None = None
) -> Iterator[Iterator[list[T]]]:
    """Produce `items` in another thread, and yield those that are ready as lists.

    A batch waits only for its first item, so a live source gains no latency. An exception from
    `items` is raised after all earlier items have been yielded. The thread runs `prefetch_count`
    items ahead of the consumer: by default one batch, and at least two items.
    """
    source, sentinel = iter(items), object()
    executor = ThreadPoolExecutor(1)
    pending: deque[Future[Any]] = deque()

    def request_items(count: int) -> None:
        pending.extend(executor.submit(next, source, sentinel) for _ in range(count))

    def is_ready(future: Future[Any]) -> bool:
        return future.done() and future.exception() is None and future.result() is not sentinel

    def iterate_batches() -> Iterator[list[Any]]:
        request_items(prefetch_count or max(max_batch_size, 2))
        while (first_item := pending.popleft().result()) is not sentinel:
            batch = [first_item]
            while len(batch) < max_batch_size and pending and is_ready(pending[0]):
                batch.append(pending.popleft().result())
            request_items(len(batch))
            yield batch

    try:
        yield iterate_batches()
    finally:
        _shut_down_executor(executor, pending)


@contextmanager
def prefetch_items(items: Iterable[T], count: int = 3) -> Iterator[Iterator[T]]:
    """Produce `items` in another thread, at most `count` items ahead of the consumer."""
    with prefetch_batches(items, max_batch_size=1, prefetch_count=count) as batches:
        yield itertools.chain.from_iterable(batches)


def map_threaded(
    function: Callable[[Item], T], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[T]:
    """Map `function` in a thread pool, in order. Closing the iterator cancels pending calls."""
    executor = ThreadPoolExecutor(thread_count)
    futures: deque[Future[T]] = deque()
    try:
        futures.extend(executor.submit(function, item) for item in items)
        while futures:
            yield futures.popleft().result()
    finally:
        _shut_down_executor(executor, futures)


def _shut_down_executor(executor: ThreadPoolExecutor, unread: Iterable[Future[Any]]) -> None:
    """Cancel pending work, and log the exceptions of the futures that the caller never read."""
    executor.shutdown(cancel_futures=True)
    for future in unread:
        error = None if future.cancelled() else future.exception()
        # An InputError is a message for the user, who gets the first one from the caller.
        if error and not isinstance(error, InputError) and not is_out_of_memory(error):
            log.error("A worker thread raised an exception.", exc_info=error)


def run_subprocess(function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in a spawned process. Raise `BrokenProcessPool` if that process dies."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


@contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """Yield an event that the first SIGINT or SIGTERM sets, so that output can be finalized.

    A repeated signal reaches the previous handler. Outside the main thread, the event is never set.
    """
    stop_event = threading.Event()
    previous_handlers: dict[int, Any] = {}

    def handle_signal(signal_number: int, _frame: object) -> None:
        stop_event.set()
        signal.signal(signal_number, previous_handlers[signal_number])

    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[signal_number] = signal.signal(signal_number, handle_signal)
    try:
        yield stop_event
    finally:
        for registered_signal, handler in previous_handlers.items():
            signal.signal(registered_signal, handler)
