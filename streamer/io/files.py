"""Byte access to local, remote and converted files, which notices when one is cut or changed."""

import gzip
import io
import os
import stat
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, Self, TypeVar

from streamer.errors import DataError
from streamer.io import remote
from streamer.io.limits import Allowance
from streamer.io.locations import is_file, stem_of, suffix_of
from streamer.io.offsets import OffsetStream, fetch_at, read_at
from streamer.io.spool import Extent, Spool

Kept = TypeVar("Kept")
Fetched = TypeVar("Fetched")
# Writes other bytes for a file's. It must pickle, and give the same bytes each time.
Conversion = Callable[["FileSession", "File", BinaryIO], None]

HEAD_BYTES = 4096
_GZIP_SIGNATURE = b"\x1f\x8b\x08"
# A request takes as long as this many bytes do, so headers are fetched with their neighbours.
REMOTE_WINDOW_BYTES = 256 << 10
# Opening a named pipe would otherwise hang until something writes to it.
READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


@dataclass(eq=False, slots=True)
class File:
    """A file as it was when the corpus was opened."""

    path: str
    size: int
    modified: int
    # Stands in for the bytes at `path` when they had to be inflated, re-encoded or parsed.
    converted: "Converted | None" = None

    @property
    def is_plain(self) -> bool:
        """Whether another library can open `path` and find these bytes."""
        return self.converted is None and not remote.is_url(self.path)

    @property
    def stem(self) -> str:
        return stem_of(self.path)

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)


@dataclass(eq=False, slots=True)
class Converted:
    """The spooled bytes that stand in for a file's. They aren't pickled, but made again where next needed."""

    origin: File
    conversion: Conversion
    spool: Spool
    _extent: Extent | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Converted, (self.origin, self.conversion, self.spool)

    def extent(self) -> Extent:
        if self._extent is None:
            if self.origin.converted:
                self.origin.converted.extent()  # first, since a spool takes one writer at a time
            with self.spool.lock, FileSession() as session:
                self._extent = self._extent or self.spool.append(
                    lambda out: self.conversion(session, self.origin, out), self.origin.path
                )
        return self._extent


class FileSession:
    """One thread's access to files. It keeps the last one open, and counts the bytes that it reads.

    It works on bare descriptors, since a corpus of small files spends most of its loading time here.

    Readers turn a DataError into a sequence's fault, which may be skipped. So after a storage's outage the session
    sends no more requests, and raises that error again as it ends.
    """

    def __init__(self) -> None:
        self.bytes_read = 0
        # Every path that `open` was given.
        self.paths: list[str] = []
        self._file: File | None = None
        self._descriptor = -1
        self._spool: Spool | None = None
        self._window = b""
        self._window_start = 0
        self._kept: dict[str, tuple[object, Any]] = {}
        self._outage: remote.OutageError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close()
        if self._outage and (error is None or isinstance(error, DataError)):
            raise self._outage from None

    def _fetch(self, request: Callable[..., Fetched], *arguments: object) -> Fetched:
        """For every call that may reach a storage."""
        if self._outage:
            raise remote.OutageError(*self._outage.args)
        try:
            return request(*arguments)
        except remote.OutageError as error:
            self._outage = error
            raise

    def is_file(self, path: str) -> bool:
        return self._fetch(is_file, path)

    def close(self) -> None:
        while self._kept:
            _, (_, kept) = self._kept.popitem()
            if hasattr(kept, "close"):
                kept.close()
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._file, self._descriptor, self._window = None, -1, b""

    def open(self, path: str, inflate: bool = True) -> tuple[File, bytes]:
        """Meet a file for the first time, and get its first bytes. A gzip file is inflated."""
        self.paths.append(path)
        size, modified = self._open_path(path)
        file = self._file = File(path, size, modified)
        try:
            head = fetch_at(self._descriptor, HEAD_BYTES, 0) if self._descriptor >= 0 else b""
        except OSError:
            head = b""
        if len(head) == (size if size < HEAD_BYTES else HEAD_BYTES):
            self._window, self._window_start = head, 0
            self.bytes_read += len(head)
        else:  # the longer way reads URLs, and names what went wrong
            head = self._load_window(file, 0, HEAD_BYTES)
        if inflate and head.startswith(_GZIP_SIGNATURE):
            file = self.convert(file, _inflate)
            head = self.peek(file, 0, HEAD_BYTES)
        return file, head

    def convert(self, file: File, conversion: Conversion) -> File:
        """A file that holds what `conversion` writes, on temporary disk space for as long as it is referenced."""
        self._spool = self._spool or Spool()
        converted = Converted(file, conversion, self._spool)
        return File(file.path, self._fetch(converted.extent).size, file.modified, converted)

    def _open_path(self, path: str) -> tuple[int, int]:
        self.close()
        if remote.is_url(path):
            return self._fetch(remote.status, path)
        try:
            self._descriptor = os.open(path, READ_FLAGS)
            status = os.fstat(self._descriptor)
        except OSError as error:
            raise DataError(f"can't read {path}: {error.strerror}") from None
        except ValueError:
            raise DataError(f"{path!r} is not a valid path") from None
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{path} is a pipe or a device, not a regular file. Save its data to a file first")
        return status.st_size, status.st_mtime_ns

    def _select(self, file: File) -> None:
        if file.converted:
            self._select(file.converted.origin)
        elif (status := self._open_path(file.path)) != (file.size, file.modified):
            raise DataError(
                f"{file.path} has changed since the corpus was opened (it had {file.size:,} bytes "
                f"and has {status[0]:,}). Open the corpus again"
            )
        self._file = file

    def stream(self, file: File) -> BinaryIO:
        """For libraries that want a file object. It is valid until the session moves to another file."""
        if file.is_plain:
            return self.keep(file, "stream", None, lambda: io.FileIO(self._descriptor, closefd=False))
        return io.BufferedReader(OffsetStream(partial(self.read_into, file), file.size), REMOTE_WINDOW_BYTES)

    def read_into(self, file: File, offset: int, target: memoryview) -> None:
        if file is not self._file:
            self._select(file)
        self.bytes_read += len(target)
        descriptor, start = self._descriptor, 0
        if file.converted:
            descriptor, start, _ = self._fetch(file.converted.extent)
        elif descriptor < 0:
            target[:] = self._fetch(remote.read, file.path, offset, len(target))
            return
        try:
            while (count := read_at(descriptor, (target,), start + offset)) < len(target):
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
            least = REMOTE_WINDOW_BYTES if remote.is_url(file.path) else HEAD_BYTES
            return self._load_window(file, offset, max(size, least))[:size]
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


def _inflate(session: FileSession, file: File, out: BinaryIO) -> None:
    allowance = Allowance(file.size)
    with gzip.GzipFile(fileobj=session.stream(file)) as source:
        try:
            while piece := source.read(1 << 20):
                allowance.spend(len(piece), file.path)
                out.write(piece)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{file.path} is a truncated or damaged gzip file: {error}") from None


def require_bytes(file: File, offset: int, size: int) -> None:
    if offset + size > file.size:
        raise DataError(
            f"{file.path} is truncated: expected {size:,} bytes at byte {offset:,}, "
            f"found {max(0, file.size - offset):,}. Write or copy the file again"
        )
