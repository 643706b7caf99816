"""Byte access to files, which notices when one is cut or changed."""

import gzip
import io
import os
import stat
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO, Self, TypeVar

from streamer.errors import DataError, format_bytes

Kept = TypeVar("Kept")

HEAD_BYTES = 4096
MAX_EXPANDED_BYTES = 8 << 30
# Opening a named pipe would otherwise hang until something writes to it.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def _seek_and_read(descriptor: int, targets: tuple[memoryview], offset: int) -> int:
    with io.FileIO(descriptor, closefd=False) as stream:
        stream.seek(offset)
        return stream.readinto(targets[0])


# Windows has no preadv.
_read_at = getattr(os, "preadv", _seek_and_read)


@dataclass(eq=False, slots=True)
class File:
    """A file as it was when the corpus was opened."""

    path: str
    size: int
    modified: int
    # Stands in for the bytes on disk when they had to be inflated or re-encoded.
    content: bytes | None = None

    def replaced(self, content: bytes) -> "File":
        return File(self.path, len(content), self.modified, content)

    @property
    def stem(self) -> str:
        name = self.path.rpartition("/")[2].removesuffix(".gz")
        return name.rpartition(".")[0] or name


class Session:
    """One thread's access to files. It keeps the last one open, and counts the bytes that it reads.

    It works on bare descriptors, since a corpus of small files spends most of its loading time here.
    """

    def __init__(self) -> None:
        self.bytes_read = 0
        self._file: File | None = None
        self._descriptor = -1
        self._window = b""
        self._window_start = 0
        self._kept: dict[str, tuple[object, Any]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._kept:
            _, (_, kept) = self._kept.popitem()
            if hasattr(kept, "close"):
                kept.close()
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._file, self._descriptor, self._window = None, -1, b""

    def open(self, path: str) -> tuple[File, bytes]:
        """Meet a file for the first time, and get its first bytes. A gzip file is inflated."""
        status = self._open_path(path)
        file = self._file = File(path, status.st_size, status.st_mtime_ns)
        head = self._load_window(file, 0, HEAD_BYTES)
        if head.startswith(b"\x1f\x8b\x08"):
            file = file.replaced(_inflate(self.stream(file), path))
            head = self.peek(file, 0, HEAD_BYTES)
        return file, head

    def _open_path(self, path: str) -> os.stat_result:
        self.close()
        try:
            self._descriptor = os.open(path, _READ_FLAGS)
            status = os.fstat(self._descriptor)
        except OSError as error:
            raise DataError(f"can't read {path}: {error.strerror}") from None
        except ValueError:
            raise DataError(f"{path!r} is not a valid path") from None
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{path} is a pipe or a device, not a regular file. Save its data to a file first")
        return status

    def _select(self, file: File) -> None:
        if file.content is not None:
            self.close()
        else:
            status = self._open_path(file.path)
            if status.st_size != file.size or status.st_mtime_ns != file.modified:
                raise DataError(
                    f"{file.path} has changed since the corpus was opened (it had {file.size:,} bytes "
                    f"and has {status.st_size:,}). Open the corpus again"
                )
        self._file = file

    def stream(self, file: File) -> BinaryIO:
        """For libraries that want a file object. It is valid until the session moves to another file."""
        if file.content is not None:
            return io.BytesIO(file.content)
        return self.keep(file, "stream", None, lambda: io.FileIO(self._descriptor, closefd=False))

    def read_into(self, file: File, offset: int, target: memoryview) -> None:
        if file is not self._file:
            self._select(file)
        self.bytes_read += len(target)
        if file.content is not None:
            target[:] = file.content[offset : offset + len(target)]
            return
        try:
            while (count := _read_at(self._descriptor, (target,), offset)) < len(target):
                if not count:
                    raise DataError(f"{file.path} is truncated: it ends at byte {offset:,}")
                target, offset = target[count:], offset + count
        except OSError as error:
            raise DataError(f"can't read {file.path}: {error.strerror}") from None

    def read(self, file: File, offset: int, size: int) -> bytearray:
        require_bytes(file, offset, size)
        data = bytearray(size)
        self.read_into(file, offset, memoryview(data))
        return data

    def peek(self, file: File, offset: int, size: int) -> bytes:
        """Up to `size` bytes, through a window that serves neighbouring headers with one read."""
        start = offset - self._window_start
        if file is not self._file or start < 0 or len(self._window) < min(start + size, file.size - self._window_start):
            return self._load_window(file, offset, max(size, HEAD_BYTES))[:size]
        return self._window[start : start + size]

    def _load_window(self, file: File, offset: int, size: int) -> bytes:
        window = bytearray(max(min(size, file.size - offset), 0))
        self.read_into(file, offset, memoryview(window))
        self._window, self._window_start = bytes(window), offset
        return self._window

    def keep(self, file: File, slot: str, key: object, make: Callable[[], Kept]) -> Kept:
        """What `make` returns, kept until the slot gets another key or the session another file."""
        if file is not self._file:
            self._select(file)
        if slot not in self._kept or self._kept[slot][0] != key:
            self._kept[slot] = (key, make())
        kept: Kept = self._kept[slot][1]
        return kept


def require_bytes(file: File, offset: int, size: int) -> None:
    if offset + size > file.size:
        raise DataError(
            f"{file.path} is truncated: expected {size:,} bytes at byte {offset:,}, "
            f"found {max(0, file.size - offset):,}. Write or copy the file again"
        )


def _inflate(stream: BinaryIO, path: str) -> bytes:
    stream.seek(0)
    inflated = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=stream) as source:
            while piece := source.read(1 << 24):
                inflated.write(piece)
                if inflated.tell() > MAX_EXPANDED_BYTES:
                    raise DataError(f"{path} inflates to over {format_bytes(MAX_EXPANDED_BYTES)}. Unzip it first")
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is a truncated or damaged gzip file: {error}") from None
    return inflated.getvalue()
