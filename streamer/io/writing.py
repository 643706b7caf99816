"""Writes files so that a crash or a full disk never leaves half of one."""

import io
import os
import secrets
import signal
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any, BinaryIO

from streamer.errors import ConfigError, DataError
from streamer.io.remote import is_url

_partial_files: set[str] = set()


def local_path(path: object) -> str:
    """The path as text, with `~` expanded."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ConfigError(f"expected the path of a file, found {path!r:.80}.")
    return os.path.expanduser(os.fsdecode(path))


def output_path(path: object) -> str:
    """The same, if a file can take that name. Call it early to find a mistake before long work."""
    name = local_path(path)
    if not os.path.isdir(folder := os.path.dirname(name) or "."):
        if is_url(name.replace(":/", "://", 1)):  # pathlib drops a URL's second slash
            raise ConfigError(f"{name}: expected the name of a local file to write.")
        raise DataError(f"can't write {name}: there is no folder {folder}.")
    if os.path.exists(name) and not os.path.isfile(name):
        raise DataError(f"can't write {name}: it is a folder, a pipe or a device, not a regular file.")
    return name


@contextmanager
def replacing(path: str | os.PathLike[str], overwrite: bool = True) -> Iterator[BinaryIO]:
    """A partial file beside `path`, which takes its place and its permissions if the block succeeds."""
    path = os.path.realpath(output_path(path))
    name = f"{path}.{secrets.token_hex(4)}.partial"
    try:
        _partial_files.add(name)
        old = os.stat(path) if os.path.exists(path) else None
        with open(name, "x+b", opener=partial(os.open, mode=0o600 if old else 0o666)) as file:
            yield file
            file.flush()
            if old:
                _copy_permissions(old, name)
            os.fsync(file.fileno())
        if not overwrite and os.path.lexists(path):
            raise DataError(f"{path} has appeared meanwhile, and is left as it is.")
        os.replace(name, path)
    except OSError as error:
        raise DataError(f"can't write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            os.remove(name)
        _partial_files.discard(name)


def remove_partial_files() -> None:
    """For a process that is about to end without leaving its `replacing` blocks."""
    for name in tuple(_partial_files):
        with suppress(OSError):
            os.remove(name)


def _copy_permissions(old: os.stat_result, path: str) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may give a file away
            os.chown(path, old.st_uid, -1)
        try:
            os.chown(path, -1, old.st_gid)
        except OSError:  # another group gets no more than everyone does
            mode &= ~stat.S_IRWXG | mode << 3
    with suppress(OSError):  # some file systems have no modes
        os.chmod(path, mode)


@contextmanager
def writing_hdf5(file: BinaryIO, mode: str = "w", **options: Any) -> Iterator[tuple[Any, Callable[[], None]]]:
    """The root group of a file from `replacing`, and a function that raises if a write has failed.

    Call that function after each large write. The options are those of `h5py.File`.
    """
    import h5py

    with _UnfailingFile(file.fileno()) as target, ExitStack() as handlers:
        for number in signal.valid_signals() if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                guarded = partial(target.run_handler, handler)
                handlers.callback(_restore_handler, number, guarded, handler)
                signal.signal(number, guarded)
        try:
            with h5py.File(target, mode, **options) as root:
                yield root, target.raise_failure
        except Exception:
            target.raise_failure()
            raise
    target.raise_failure()


def _restore_handler(number: int, ours: object, earlier: Any) -> None:
    if signal.getsignal(number) is ours:  # the caller may have set another meanwhile
        signal.signal(number, earlier)


class _UnfailingFile(io.FileIO):
    """Holds errors back from HDF5, which can crash on one, and keeps in memory what is written after the first."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "r+", closefd=False)
        self._failure: BaseException | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def run_handler(self, handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        """Ctrl-C within one of the methods below would reach HDF5 as an error too. So they call no Python code."""
        try:
            handler(number, frame)
        except BaseException as error:
            if not frame or frame.f_code not in (f.__code__ for f in (self.write, self.readinto, self.truncate)):
                raise
            self._failure = error

    def write(self, data: Any) -> int:
        start, rest = self.tell(), memoryview(data)
        try:
            while rest and not self._failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = self._failure or error
        if rest:
            self._unwritten.append((start, bytes(data)))
        return len(data)

    def readinto(self, buffer: Any) -> int:
        start, view, done = self.tell(), memoryview(buffer), 0
        try:
            while count := super().readinto(view[done:]):
                done += count
        except OSError as error:
            self._failure = self._failure or error
        view[done:] = bytes(len(view) - done)
        for offset, data in self._unwritten:
            first, last = max(start, offset), min(start + len(view), offset + len(data))
            if first < last:
                view[first - start : last - start] = data[first - offset : last - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return 0
