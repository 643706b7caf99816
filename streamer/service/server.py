"""A server's life: it takes a name, loads, serves, and waits for its trainers before it ends."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from streamer.errors import StreamerError
from streamer.service.control import ControlLoop
from streamer.service.directory import SocketDirectory
from streamer.service.protocol import StoreSummary
from streamer.service.served_store import ServedStore
from streamer.threads import Pool, result_of

RETRY_SECONDS = 0.1

logger = logging.getLogger("streamer")


class _Abandoned(BaseException):
    """Breaks off the loading."""


class Server:
    """The main thread loads and takes the signals. Another answers clients, while the corpus loads too."""

    def __init__(self, name: str) -> None:
        self._name, self._control = name, ControlLoop(self._on_stop)
        self._loading = False
        # Whether Ctrl-C ended it.
        self.interrupted = False

    def run(self, load: Callable[[], ServedStore], on_ready: Callable[[StoreSummary], object]) -> None:
        control = self._control
        with (
            closing(control),
            self._taking_signals(),
            closing(SocketDirectory()) as directory,
            directory.listening(self._name) as listener,
            Pool("control") as pool,
        ):
            answering = pool.submit(control.run, listener)
            try:
                self._load(load)
                if control.served and not control.stopping:
                    on_ready(control.served.summary)
            except BaseException:
                control.stop(force=True)
                raise
            finally:
                result_of(answering)

    def _load(self, load: Callable[[], ServedStore]) -> None:
        try:
            self._loading = True
            if not self._control.stopping:
                self._control.served = load()
            self._loading = False
        except BaseException:  # compiled code may turn `_Abandoned` into another error
            self._loading = False
            if not self._control.stopping:
                raise

    def _on_stop(self, attached: list[int]) -> None:
        while self._loading:  # callbacks and finalizers swallow `_Abandoned`
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            time.sleep(RETRY_SECONDS)
        if attached:
            with suppress(StreamerError, SystemExit):  # the terminal may have gone, which mustn't end the waiting
                logger.info(waiting_note(self._name, attached))

    def _on_signal(self, number: int, _: object) -> None:
        # Only Ctrl-C escalates, since supervisors may well send SIGTERM twice.
        self._control.stop(force=self.interrupted and number == signal.SIGINT)
        self.interrupted |= number == signal.SIGINT
        if self._loading and not isinstance(sys.exception(), _Abandoned):  # else it is cleaning up already
            raise _Abandoned

    @contextmanager
    def _taking_signals(self) -> Iterator[None]:
        """Those that nohup or a shell's `&` has turned off stay off."""
        wanted = [number for number in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN]
        before = {number: signal.signal(number, self._on_signal) for number in (signal.SIGTERM, *wanted)}
        report = sys.unraisablehook

        def report_others(swallowed: Any) -> None:
            if swallowed.exc_type is not _Abandoned:
                report(swallowed)

        sys.unraisablehook = report_others
        try:
            yield
        finally:
            sys.unraisablehook = report
            for number, handler in before.items():
                signal.signal(number, handler)


def waiting_note(name: str, attached: list[int]) -> str:
    processes = f"process{'es' * (len(attached) > 1)} {', '.join(map(str, attached))}"
    return f"{name} is waiting for {processes} to detach. `streamer stop {name} --force` ends it now."
