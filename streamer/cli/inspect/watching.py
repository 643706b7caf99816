"""Keeps the command informative and stoppable while the HDF5 library loops on a damaged file."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.progress import Progress, TaskID

from streamer.cli.console import plain, print_note
from streamer.formats.hdf5.opening import opened_files


@contextmanager
def watching_hdf5(bars: Progress, task: TaskID) -> Iterator[None]:
    """No Python code runs during such a loop. So each file is named first, and signals are left to the system."""
    last = ""

    def announce(record: logging.LogRecord) -> bool:
        nonlocal last
        if not last:
            _leave_signals_to_system(undo)
            bars.console.show_cursor()  # since nothing would bring it back
        if last != (last := record.getMessage()):
            if bars.disable:
                print_note(last)
            else:
                bars.update(task, rate=plain(last), refresh=True)
        return False

    with ExitStack() as undo:
        undo.callback(opened_files.setLevel, opened_files.level)
        undo.callback(opened_files.removeFilter, announce)
        opened_files.setLevel(logging.DEBUG)
        opened_files.addFilter(announce)
        yield


def _leave_signals_to_system(undo: ExitStack) -> None:
    for number in signal.Signals if threading.current_thread() is threading.main_thread() else ():
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP") and callable(signal.getsignal(number)):
            undo.callback(signal.signal, number, signal.signal(number, signal.SIG_DFL))
