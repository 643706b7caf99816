"""Ends a command quietly and tidily on a signal, wherever that lands."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

INTERRUPTED_STATUS = 130
RETRY_SECONDS = 0.05


@contextmanager
def quiet_interrupts() -> Iterator[None]:
    """Compiled code may turn a KeyboardInterrupt into another error, and callbacks and finalizers swallow it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # as in a background job
        yield
        return
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def interrupt_again(swallowed: Any) -> None:
        if not interrupted:
            sys.__unraisablehook__(swallowed)
        elif issubclass(swallowed.exc_type, KeyboardInterrupt):
            timer = threading.Timer(RETRY_SECONDS, signal.raise_signal, [signal.SIGINT])
            timer.daemon = True
            timer.start()

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = interrupt_again
    try:
        yield
    except BaseException as error:
        if interrupted and not isinstance(error, SystemExit):
            raise SystemExit(INTERRUPTED_STATUS) from None
        raise
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python has yet to wait for threads and unload


@contextmanager
def tidy_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP remove the partial files, then end the process as usual. Under nohup, SIGHUP stays off."""
    from streamer.io.writing import remove_partial_files  # late, as this module is imported before Ctrl-C is quiet

    def terminate(number: int, _: object) -> None:
        remove_partial_files()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process outlives that

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in signal.Signals if n.name in ("SIGTERM", "SIGHUP") and signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers if is_main else ():
        signal.signal(number, terminate)
    try:
        yield
    finally:
        for number in numbers if is_main else ():
            signal.signal(number, signal.SIG_DFL)
