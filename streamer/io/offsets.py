"""Reading at an offset on any system, and as a file object."""

import errno
import io
import os
import threading
from collections.abc import Callable
from typing import Any

_seeking = threading.Lock()


def _seek_and_read(descriptor: int, targets: tuple[memoryview], offset: int) -> int:
    with _seeking, io.FileIO(descriptor, closefd=False) as stream:
        stream.seek(offset)
        return stream.readinto(targets[0])


def _seek_and_fetch(descriptor: int, size: int, offset: int) -> bytes:
    data = bytearray(size)
    return bytes(data[: _seek_and_read(descriptor, (memoryview(data),), offset)])


# Windows has neither.
read_at = getattr(os, "preadv", _seek_and_read)
fetch_at = getattr(os, "pread", _seek_and_fetch)


class OffsetStream(io.RawIOBase):
    """A file object over a function that fills a buffer from an offset."""

    def __init__(self, read_into: Callable[[int, memoryview], None], size: int) -> None:
        self._read_into, self._size, self._position = read_into, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        self._read_into(self._position, target)
        self._position += len(target)
        return len(target)
