import gc
import logging
import signal
import sys
import warnings
from collections import namedtuple

import pytest

from streamer import DataWarning
from streamer.cli import main

Result = namedtuple("Result", ["returncode", "stdout", "stderr"])


@pytest.fixture
def command(here, monkeypatch, capsys):
    """Runs the command line in this process, in an empty folder, and undoes what it sets up."""
    logger = logging.getLogger("streamer")
    level, on_interrupt, thresholds = logger.level, signal.getsignal(signal.SIGINT), gc.get_threshold()
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamer", *map(str, arguments)])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with warnings.catch_warnings(action="always", category=DataWarning), pytest.raises(SystemExit) as exit:
            main()
        return Result(exit.value.code, *capsys.readouterr())

    yield run
    logger.setLevel(level)
    gc.set_threshold(*thresholds)
    signal.signal(signal.SIGINT, on_interrupt)
