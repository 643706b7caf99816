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
        name = os.path.basename(self.path).removesuffix(".gz")
        return name.rpartition(".")[0] or name


class Session:
    """One thread's access to files. It keeps the last one open, and counts the bytes that it reads."""

    def __init__(self) -> None:
        self.bytes_read = 0
        self._file: File | None = None
        self._stream: BinaryIO = io.BytesIO()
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
        self._stream.close()
        self._file, self._window = None, b""

    def open(self, path: str) -> File:
        """Meet a file for the first time. A gzip file is inflated."""
        status = self._open_path(path)
        file = self._file = File(path, status.st_size, status.st_mtime_ns)
        if self.peek(file, 0, 3) == b"\x1f\x8b\x08":
            return file.replaced(_inflate(self._stream, path))
        return file

    def _open_path(self, path: str) -> os.stat_result:
        self.close()
        try:
            self._stream = io.FileIO(path, opener=_open_without_waiting)
            status = os.fstat(self._stream.fileno())
        except OSError as error:
            raise DataError(f"can't read {path}: {error.strerror}") from None
        except ValueError:
            raise DataError(f"{path!r} is not a valid path") from None
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{path} is a pipe or a device, not a regular file. Save its data to a file first")
        return status

    def stream(self, file: File) -> BinaryIO:
        if file is not self._file:
            if file.content is not None:
                self.close()
                self._stream = io.BytesIO(file.content)
            else:
                status = self._open_path(file.path)
                if (status.st_size, status.st_mtime_ns) != (file.size, file.modified):
                    raise DataError(
                        f"{file.path} has changed since the corpus was opened (it had {file.size:,} bytes "
                        f"and has {status.st_size:,}). Open the corpus again"
                    )
            self._file = file
        return self._stream

    def read_into(self, file: File, offset: int, target: memoryview) -> None:
        stream = self.stream(file)
        try:
            stream.seek(offset)
            done = 0
            while done < len(target):
                count = stream.readinto(target[done:])  # type: ignore[attr-defined]
                if not count:
                    raise DataError(f"{file.path} is truncated: it ends at byte {offset + done:,}")
                done += count
        except OSError as error:
            raise DataError(f"can't read {file.path}: {error.strerror}") from None
        self.bytes_read += done

    def read(self, file: File, offset: int, size: int) -> bytearray:
        require_bytes(file, offset, size)
        data = bytearray(size)
        self.read_into(file, offset, memoryview(data))
        return data

    def peek(self, file: File, offset: int, size: int) -> bytes:
        """Up to `size` bytes, through a window that serves neighbouring headers with one read."""
        size = max(0, min(size, file.size - offset))
        start = offset - self._window_start
        if file is not self._file or start < 0 or start + size > len(self._window):
            if not size:
                return b""
            self._window = bytes(self.read(file, offset, min(max(size, HEAD_BYTES), file.size - offset)))
            self._window_start, start = offset, 0
        return self._window[start : start + size]

    def keep(self, file: File, slot: str, key: object, make: Callable[[], Kept]) -> Kept:
        """What `make` returns, kept until the slot gets another key or the session another file."""
        self.stream(file)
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


def _open_without_waiting(path: str, flags: int) -> int:
    # Opening a named pipe would otherwise hang until something writes to it.
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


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
