"""The library's threads.

The standard pool refuses work once the main thread has ended, and holds up the exit after Ctrl-C for as long
as a read stalls. These threads do neither.
"""

import atexit
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import numpy as np

Result = TypeVar("Result")

# How long closing waits for work that has already begun.
PATIENCE_SECONDS = 0.3

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_this_thread = threading.local()


class Pool:
    """Starts a thread whenever none is idle, up to `most`."""

    def __init__(self, name: str, most: int | None = None) -> None:
        self._name, self._most = f"streamer-{name}", most
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._idle = threading.Semaphore(0)
        # Long jobs look at this, and give up.
        self.stop_flag = np.zeros(1, bool)
        _pools.add(self)

    @property
    def closed(self) -> bool:
        return bool(self.stop_flag[0])

    @property
    def owns_this_thread(self) -> bool:
        return getattr(_this_thread, "pool", None) is self

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        if self.closed:
            raise CancelledError
        future: Future[Result] = Future()
        if not self._idle.acquire(blocking=False) and len(self._threads) != self._most:
            thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the interpreter is ending, or the system has no more
                self._run(future, partial(function, *arguments))
                return future
            self._threads.append(thread)
        self._jobs.put((future, partial(function, *arguments)))
        if self.closed:  # meanwhile, so the threads may be gone
            future.cancel()
        return future

    def map(self, function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """Even if one fails or the pool is closed, none is still running when this ends."""
        jobs: list[Future[Result]] = []
        try:
            jobs.extend(self.submit(function, item) for item in items)
        finally:
            wait([job for job in jobs if not job.cancelled()])
        return [job.result() for job in jobs]

    def _work(self) -> None:
        _this_thread.pool = self
        while job := self._jobs.get():
            self._run(*job)
            del job
            self._idle.release()
        self._jobs.put(None)  # for the next thread

    def _run(self, future: Future[Any], call: Callable[[], Any]) -> None:
        if self.closed:
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                result = call()
            except BaseException as error:
                del call
                future.set_exception(error)
            else:
                del call  # first, since whoever waits may count references to its arguments
                future.set_result(result)

    def close(self) -> None:
        """Cancel what hasn't begun, and wait a moment for the rest."""
        self.stop_flag[0] = True
        self._jobs.put(None)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._threads:
            if (thread := self._threads.pop()) is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def result_of(future: Future[Result]) -> Result:
    """Wakes now and then, since a wait isn't interrupted by a Ctrl-C that another thread caught."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=0.1)
    return future.result()


@atexit.register
def _close_pools() -> None:
    for pool in list(_pools):
        pool.close()
