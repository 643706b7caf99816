"""HDF5 files. Contiguous datasets are read as plain bytes, outside h5py's global lock."""

import importlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.arrays import check_type, raw_codec
from streamer.formats.files import File, Session, require_bytes
from streamer.formats.layouts import scan_members
from streamer.formats.records import Codec, Fault, Member, Record, Request
from streamer.text import decode_word

NAME = "HDF5"

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_H5PY_ERRORS = (OSError, KeyError, RuntimeError, TypeError, ValueError)
_MAX_DEPTH = 32


def matches(head: bytes) -> bool:
    # A user block may come first.
    return any(head.startswith(_SIGNATURE, start) for start in (0, 512, 1024, 2048))


@cache
def _register_filters() -> None:
    with suppress(ImportError):
        importlib.import_module("hdf5plugin")


def _open(session: Session, file: File) -> Any:
    import h5py  # slow to import, and most corpora don't need it

    _register_filters()
    return session.keep(
        file, "hdf5", None, lambda: h5py.File(file.path if file.is_plain else session.stream(file), "r")
    )


@dataclass(frozen=True)
class _Dataset(Codec):
    """Chunked, filtered or variable-length data, which only h5py can read."""

    path: bytes

    def read(self, session: Session, record: Record, start: int, stop: int) -> NDArray[Any]:
        try:
            root = _open(session, record.file)
            dataset = session.keep(record.file, "dataset", self.path, lambda: root[self.path])
            values = np.asarray(dataset[start:stop] if dataset.shape else dataset[()])
        except DataError:
            raise
        except _H5PY_ERRORS as error:
            raise DataError(f"can't read dataset {decode_word(self.path)!r}: {error}") from None
        session.bytes_read += dataset.id.get_storage_size() * (stop - start) // max(1, record.stored_rows)
        if values.dtype.kind == "O":
            values = np.array([decode_word(word) for word in values.ravel()], dtype=str)
        return values.reshape(stop - start, record.stored_width)


class _Member:
    """What is needed of a dataset, without keeping it open."""

    def __init__(self, file: File, path: bytes, dataset: Any) -> None:
        import h5py

        self.file, self.path = file, path
        self.shape: tuple[int, ...] = (0,) if dataset.shape is None else dataset.shape
        self.dtype: np.dtype[Any] = np.dtype("S1") if h5py.check_string_dtype(dataset.dtype) else dataset.dtype
        self.problem = _storage_problem(dataset)
        self.offset: int | None = None
        if self.dtype.kind in "iuf" and dataset.id.get_type().equal(h5py.h5t.py_create(self.dtype)):
            # The offset of data that was never written is meaningless.
            written = dataset.id.get_storage_size() == (dataset.size or 0) * self.dtype.itemsize > 0
            self.offset = dataset.id.get_offset() if written else None

    def record(self, id: str, request: Request) -> Record:
        if self.problem:
            raise DataError(self.problem)
        if self.dtype.names and len(self.dtype.names) == 2 and self.dtype.names[0].lower() in ("r", "re", "real"):
            check_type(np.dtype(np.complex64), request)
        check_type(self.dtype, request)
        if self.offset is None:
            return Record.whole(id, self.file, _Dataset(self.path), 0, self.shape)
        record = Record.whole(id, self.file, raw_codec(self.dtype), self.offset, self.shape)
        require_bytes(self.file, self.offset, record.rows * record.width * self.dtype.itemsize)
        return record


def _storage_problem(dataset: Any) -> str | None:
    import h5py

    plan = dataset.id.get_create_plist()
    if plan.get_layout() == h5py.h5d.VIRTUAL or plan.get_external_count():
        return "its data lies in other files, which are not followed. Open those files instead"
    for code, _, _, name in map(plan.get_filter, range(plan.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return f"it needs HDF5 filter {code} ({decode_word(name)[:40]}). Install the package hdf5plugin"
    if dataset.dtype.kind == "O" and not h5py.check_string_dtype(dataset.dtype):
        return "it holds references or rows of varying length. Store one numeric dataset a sequence"
    return None


class _Unreachable(NamedTuple):
    """A link that matters only if it is chosen."""

    problem: str
    shape: tuple[int, ...] = (0,)

    def record(self, id: str, request: Request) -> Record:
        raise DataError(self.problem)


def _find_members(file: File, group: Any, prefix: bytes, above: list[Any]) -> Iterator[tuple[str, Member]]:
    import h5py

    if group in above or len(above) > _MAX_DEPTH:
        raise DataError(f"group {decode_word(prefix)!r} contains itself, or lies more than {_MAX_DEPTH} deep")
    for listed in group:
        name = listed if isinstance(listed, bytes) else listed.encode()
        path = decode_word(prefix + name)
        if group.id.links.get_info(name).type == h5py.h5l.TYPE_EXTERNAL:
            other = decode_word(group.id.links.get_val(name)[0])
            yield path, _Unreachable(f"it links to {other!r}, and other files are not followed. Open that file instead")
        elif isinstance(item := group.get(name), h5py.Group):
            yield from _find_members(file, item, prefix + name + b"/", [*above, group])
        elif isinstance(item, h5py.Dataset):
            yield path, _Member(file, prefix + name, item)
        elif item is None:
            yield path, _Unreachable("it is damaged, or a link to nothing")


def scan(session: Session, file: File, request: Request) -> Iterator[Record | Fault]:
    try:
        members = dict(_find_members(file, _open(session, file), b"", []))
    except DataError as error:
        raise DataError(f"{file.path}: {error}") from None
    except _H5PY_ERRORS as error:
        raise DataError(f"{file.path} is truncated, damaged or being written: {error}") from None
    if "seqLengths" in members:
        raise DataError(f"{file.path} is a RETURNN file, a layout that is not supported.")
    return scan_members(session, file, members, request)
