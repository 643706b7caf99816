"""A nameless temporary file for bytes that are costly to make again, so that they take no memory."""

import io
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from streamer.errors import DataError


class Extent(NamedTuple):
    """Where some bytes lie in a spool."""

    descriptor: int
    start: int
    size: int


class Spool:
    """A temporary file that many small files share, to spare descriptors. A pickled one comes back empty."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # By process, so that a forked child and its parent never append to one file.
        self._descriptors: dict[int, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ()

    def append(self, write: Callable[[BinaryIO], object], source: str) -> Extent:
        """Keep what `write` writes. `source` names where it comes from."""
        with self.lock:
            try:
                descriptor = self._descriptor()
                start = os.fstat(descriptor).st_size
                with io.BufferedWriter(io.FileIO(descriptor, "a", closefd=False)) as out:
                    write(out)
            except OSError as error:
                raise DataError(
                    f"can't spool {source} to {tempfile.gettempdir()}: {error.strerror or error}. "
                    "Set TMPDIR to a folder with more room"
                ) from None
            return Extent(descriptor, start, os.fstat(descriptor).st_size - start)

    def _descriptor(self) -> int:
        if os.getpid() not in self._descriptors:
            file = tempfile.TemporaryFile("a+b", prefix="streamer-", buffering=0)  # noqa: SIM115
            weakref.finalize(self, file.close)
            self._descriptors[os.getpid()] = file.fileno()
        return self._descriptors[os.getpid()]
