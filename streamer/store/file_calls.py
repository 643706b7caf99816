"""Reads local files through tables of Linux calls, and notices what a `FileSession` would: a cut or changed file."""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.io.files import READ_FLAGS, File, FileSession
from streamer.kernels.foreign_calls import INT_RESULT, INT_SIGN, SIZE_RESULT, Calls, Flag, calls, libc, row_addresses
from streamer.store.pieces import Integers, starts_of

# statx, since its struct is the same on every processor.
AT_EMPTY_PATH, STATX_SIZE_AND_MTIME = 0x1000, 0x240
STATX = np.dtype([("", "V40"), ("size", "i8"), ("", "V64"), ("seconds", "i8"), ("nanoseconds", "u4"), ("", "V132")])


class FileCalls(NamedTuple):
    calls: Calls
    # The read that each call is for.
    reads: Integers
    # For each time a file is opened: its last read, what it should be like, and where the calls put what it is like.
    last_reads: Integers
    expected: Integers
    found: NDArray[np.void]

    def changed(self) -> Integers:
        """The last reads of files that have changed, or haven't been looked at yet."""
        modified = self.found["seconds"] * 10**9 + self.found["nanoseconds"]
        differs = (self.found["size"] != self.expected[:, 0]) | (modified != self.expected[:, 1])
        return self.last_reads[np.flatnonzero(differs)]


class LocalFiles:
    def __init__(self, files: list[File]) -> None:
        self._files = files
        paths = [os.fsencode(file.path) + b"\0" for file in files]
        self._paths = np.frombuffer(b"".join(paths), np.uint8)
        self._path_addresses = self._paths.ctypes.data + starts_of(np.fromiter(map(len, paths), np.int64))
        self._expected = np.array([(0, 0) if file.converted else (file.size, file.modified) for file in files])
        self._is_spooled = np.array([file.converted is not None for file in files])

    def reading(self, files: Integers, offsets: Integers, sizes: Integers, into: Integers, runs: Integers) -> FileCalls:
        """Calls for these reads, in order. A file stays open only over neighbouring reads with equal `runs`."""
        descriptors, starts = np.full((2, len(files)), [[-1], [0]])
        if (is_spooled := self._is_spooled[files]).any():
            numbers, inverse = np.unique(files[is_spooled], return_inverse=True)
            with FileSession() as session:
                places = np.array([_in_spool(session, self._files[number]) for number in numbers.tolist()])
            descriptors[is_spooled], starts[is_spooled] = places[inverse].T

        apart = (files[1:] != files[:-1]) | (runs[1:] != runs[:-1])
        firsts, lasts = (
            np.flatnonzero(ends & ~is_spooled) for ends in (np.append(True, apart), np.append(apart, True))
        )
        found, path = np.zeros(len(lasts), STATX), self._path_addresses[files[firsts]]
        no_path = self._paths.ctypes.data + len(self._paths) - 1
        status = (0, no_path, AT_EMPTY_PATH, STATX_SIZE_AND_MTIME, row_addresses(found))
        read = (descriptors, into, sizes, starts + offsets)
        table = np.concatenate(
            [
                calls(libc().open, INT_SIGN, 0, path, READ_FLAGS | os.O_CLOEXEC, flags=Flag.KEEPS | Flag.MAY_STOP),
                calls(libc().pread, SIZE_RESULT, sizes, *read, flags=~is_spooled * Flag.TAKES_KEPT.value),
                calls(libc().statx, INT_RESULT, 0, *status, flags=Flag.TAKES_KEPT),
                calls(libc().close, INT_RESULT, 0, np.zeros(len(lasts)), flags=Flag.TAKES_KEPT),
            ]
        )
        reads = np.concatenate([firsts, np.arange(len(files)), lasts, lasts])
        order = np.argsort(reads, kind="stable")
        return FileCalls(table[order], reads[order], lasts, self._expected[files[lasts]], found)


def _in_spool(session: FileSession, file: File) -> tuple[int, int]:
    """A descriptor and where the file's bytes start in it, or one that fails if the original has changed."""
    assert file.converted is not None
    try:
        session.read(file, 0, 0)
        return file.converted.extent()[:2]
    except DataError:
        return -1, 0
