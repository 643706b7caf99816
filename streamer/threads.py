"""The library's threads.

The standard pool refuses work once the main thread has ended, and holds up the exit after Ctrl-C for as long
as a read stalls. These threads do neither.
"""

import atexit
import ctypes
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from streamer.errors import StreamerError

Result = TypeVar("Result")

# How long closing waits for work that has already begun.
PATIENCE_SECONDS = 0.3
TICK_SECONDS = 0.1

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class StoppedError(StreamerError):
    """The pool was closed before a job had finished."""


class Pool:
    """Runs jobs on threads. It starts one whenever none is idle, up to `most`."""

    def __init__(self, name: str, most: int | None = None) -> None:
        self._name, self._most = f"streamer-{name}", most
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._idle = threading.Semaphore(0)
        # C loops watch this too.
        self.is_closed = ctypes.c_bool(False)
        _pools.add(self)

    def require_open(self) -> None:
        """Long jobs call this now and then, and so give up."""
        if self.is_closed:
            raise StoppedError("the library's threads were stopped before their work was done.")

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        self.require_open()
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
        self.require_open()  # if it was closed meanwhile, the threads may be gone
        return future

    def map(
        self, function: Callable[[Any], Result], items: Iterable[Any], tick: Callable[[], object] = lambda: None
    ) -> list[Result]:
        """Run a job for each item. None is still running when an error is raised."""
        jobs: list[Future[Result]] = []
        try:
            jobs.extend(self.submit(function, item) for item in items)
            for job in jobs:
                _wait(job, tick)
        except Exception:  # but Ctrl-C waits for nothing
            self.close()
            wait(jobs)
            raise
        return [job.result() for job in jobs]

    def _work(self) -> None:
        while job := self._jobs.get():
            self._run(*job)
            del job
            self._idle.release()
        self._jobs.put(None)  # for the next thread

    def _run(self, future: Future[Any], call: Callable[[], Any]) -> None:
        try:
            self.require_open()
            result = call()
        except BaseException as error:
            del call
            future.set_exception(error)
        else:
            del call  # first, since whoever waits may count references to its arguments
            future.set_result(result)

    def close(self) -> None:
        """Cancel what hasn't begun, and wait a moment for the rest."""
        self.is_closed.value = True
        self._jobs.put(None)
        deadline = time.monotonic() + PATIENCE_SECONDS
        threads, self._threads = self._threads, []
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(max(deadline - time.monotonic(), 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _wait(job: Future[Any], tick: Callable[[], object]) -> None:
    """Wakes now and then to call `tick`, and since a wait isn't interrupted by a Ctrl-C that another thread caught."""
    while not job.done():
        tick()
        with suppress(TimeoutError):
            job.exception(timeout=TICK_SECONDS)


def result_of(job: Future[Result]) -> Result:
    _wait(job, lambda: None)
    return job.result()


@atexit.register
def _close_pools() -> None:
    for pool in list(_pools):
        pool.close()
