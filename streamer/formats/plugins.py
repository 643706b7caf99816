"""Formats that other packages add through the entry point group `streamer.formats`."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, BinaryIO, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamer.errors import DataError
from streamer.formats.arrays import InMemory, as_float32, checked_array, raw_codec
from streamer.formats.records import Fault, Record, ScanRequest
from streamer.io.files import File, FileSession
from streamer.text import as_name

GROUP = "streamer.formats"


@dataclass(frozen=True, kw_only=True)
class Source:
    """What a `Reader` is asked to read. Later versions may add attributes."""

    # For names and messages. It may be a URL or a gzip file, so the bytes come from `stream`.
    path: str
    # Seekable, at its start, and closed by the caller.
    stream: BinaryIO
    role: Literal["frames", "labels"]
    # The option `key` for frames, and `label_key` for labels.
    key: str | None


class Reader(Protocol):
    """What an entry point names: a module or any other object with these two functions."""

    def matches(self, path: str, head: bytes) -> bool:
        """Whether this is a file of the format. `head` is its first 4,096 bytes, or all of a shorter one."""

    def read(self, source: Source) -> Iterable[tuple[str | None, ArrayLike]]:
        """Pairs of an id, or None for the file's stem, and an array. Neighbours with one id are joined."""


@cache
def _installed() -> tuple[dict[str, Reader], dict[str, str]]:
    """The readers by name, and why others failed to load. A broken package must not break the rest."""
    from importlib.metadata import entry_points  # slow to import

    readers, failures = {}, {}
    for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
        try:
            reader = point.load()
            if not (callable(reader.matches) and callable(reader.read)):
                raise TypeError("`matches` and `read` must be functions")
            readers[point.name] = reader
        except Exception as error:
            failures[point.name] = repr(error)
    return readers, failures


def describe_failures() -> str:
    return "".join(f" The format {name!r} failed to load: {error}." for name, error in _installed()[1].items())


def find(file: File, head: bytes) -> "Plugin | None":
    for name, reader in _installed()[0].items():
        try:
            if reader.matches(file.path, head):
                return Plugin(name)
        except Exception as error:
            raise DataError(f"the format {name!r} failed to look at {file.path}: {error!r}") from error
    return None


def _pieces(name: str, session: FileSession, file: File, request: ScanRequest) -> Iterator[tuple[str, NDArray[Any]]]:
    if name not in _installed()[0]:
        raise DataError(f"{file.path} needs the format {name!r}, which is not installed.{describe_failures()}")
    stream = session.stream(file)
    stream.seek(0)
    stream = io.BufferedReader(stream) if isinstance(stream, io.RawIOBase) else stream
    role: Literal["frames", "labels"] = "labels" if request.role == "labels" else "frames"
    try:
        for id, values in _installed()[0][name].read(Source(path=file.path, stream=stream, role=role, key=request.key)):
            array = checked_array(values, request)
            yield file.stem if id is None else as_name(id), array.reshape(-1, 1) if array.ndim < 2 else array
    except Exception as error:
        problem = error if isinstance(error, DataError) else repr(error)
        raise DataError(f"the format {name!r} can't read {file.path}: {problem}") from error


def _grow(shapes: list[tuple[str, tuple[int, ...]]], id: str, piece: NDArray[Any], path: str) -> None:
    if not shapes or shapes[-1][0] != id:
        shapes.append((id, piece.shape))
    elif (shape := shapes[-1][1])[1:] == piece.shape[1:]:
        shapes[-1] = (id, (shape[0] + len(piece), *shape[1:]))
    else:
        raise DataError(Fault.at(path, id, f"a piece of shape {piece.shape} follows rows of {shape[1]}").message)


@dataclass(eq=False)
class _PluginConversion:
    """Writes the frames as float32, and leaves the shape of each sequence in `shapes`."""

    name: str
    request: ScanRequest
    shapes: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)

    def __call__(self, session: FileSession, file: File, out: BinaryIO) -> None:
        self.shapes = []
        for id, piece in _pieces(self.name, session, file, self.request):
            _grow(self.shapes, id, piece, file.path)
            out.write(as_float32(piece).tobytes())


@dataclass(frozen=True)
class Plugin:
    """A `Reader` as a format. Frames are spooled, so they may be larger than memory, and come in any order."""

    NAME: str

    def scan(self, session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
        request.report.used.add(request.key_option)
        if request.role == "labels":
            yield from self._scan_labels(session, file, request)
            return
        conversion = _PluginConversion(
            self.NAME, ScanRequest(request.role, request.key, keeps_missing=request.keeps_missing)
        )
        spooled, offset = session.convert(file, conversion), 0
        shapes, conversion.shapes = conversion.shapes, []
        for id, shape in shapes:
            yield Record.or_fault(id, spooled, raw_codec(np.dtype(np.float32)), offset, shape)
            offset += 4 * int(np.prod(shape))

    def _scan_labels(self, session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
        shapes: list[tuple[str, tuple[int, ...]]] = []
        pieces: dict[int, list[NDArray[Any]]] = {}
        for id, piece in _pieces(self.NAME, session, file, request):
            _grow(shapes, id, piece, file.path)
            pieces.setdefault(len(shapes), []).append(piece.copy())  # the reader may fill the same buffer again
        codec = InMemory(*map(np.concatenate, pieces.values()))
        for number, (id, shape) in enumerate(shapes):
            yield Record.or_fault(id, file, codec, number, shape)
