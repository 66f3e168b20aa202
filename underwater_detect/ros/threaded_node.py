"""The base class of nodes whose work runs in one thread beside the executor."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

from rclpy.node import Node


class ThreadedNode(Node):
    """The node finishes when `_run_thread` returns. `close` raises that thread's exception."""

    _thread_future: Future[None]

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._stop_event = threading.Event()
        self._resources = ExitStack()  # released after the thread has ended

    def keep_spinning(self) -> bool:
        return not self._thread_future.done()

    def close(self) -> None:
        self._stop_event.set()
        with self._resources:
            self._thread_future.result()

    def _start_thread(self) -> None:
        self._thread_future = ThreadPoolExecutor(1).submit(self._run_thread)

    def _run_thread(self) -> None:
        raise NotImplementedError
