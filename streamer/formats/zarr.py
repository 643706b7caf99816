"""Zarr stores of version 2 or 3, as a folder or a zip file. A folder's top metadata file stands for it."""

import base64
import math
import os
import posixpath
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.arrays import check_type
from streamer.formats.declared import Meaning, NetcdfRole
from streamer.formats.extras import import_extra
from streamer.formats.hdf5.datasets import UnusableMember
from streamer.formats.labels import name_array
from streamer.formats.layouts import scan_members
from streamer.formats.records import BLOCK_BYTES, Codec, Fault, Member, Record, ScanRequest, reporting
from streamer.io.files import File, FileSession
from streamer.io.limits import UNQUESTIONED_BYTES, Allowance
from streamer.io.locations import ZARR_METADATA

NAME = "Zarr"

# Each storage and each codec has errors of its own.
_ERRORS = (Exception,)


def is_folder(file: File) -> bool:
    return os.path.basename(file.path) in ZARR_METADATA


def metadata_among(names: list[str]) -> list[str]:
    return [name for name in names if posixpath.basename(name) in ZARR_METADATA and not name.startswith("__MACOSX/")]


class _ZipEntries(Mapping[str, Any]):
    """A zip file as the contents of a store. Zarr's own class needs a local path, and a store at the top of it."""

    def __init__(self, session: FileSession, file: File, buffer_type: Any) -> None:
        self._archive, self._buffer_type = zipfile.ZipFile(session.stream(file)), buffer_type
        self._file_size = file.size
        self.folders = sorted({posixpath.dirname(name) for name in metadata_among(self._archive.namelist())})

    def __getitem__(self, name: str) -> Any:
        entry = self._archive.getinfo(name)
        Allowance(self._file_size).spend(entry.file_size, "the file")
        return self._buffer_type.from_bytes(self._archive.read(entry))

    def __iter__(self) -> Iterator[str]:
        return iter(self._archive.namelist())

    def __len__(self) -> int:
        return len(self._archive.infolist())


class _ZarrStore:
    """Finds and opens the arrays of one store."""

    def __init__(self, session: FileSession, file: File) -> None:
        self._zarr = zarr = import_extra("zarr", "zarr", f"{file.path} is a Zarr store, and")
        self._file, self._folder, self._zip = file, os.path.dirname(file.path), None
        if not is_folder(file):
            self._zip = _ZipEntries(session, file, zarr.core.buffer.default_buffer_prototype().buffer)
            self._store = zarr.storage.MemoryStore(self._zip, read_only=True)
        elif file.is_plain:
            self._store = zarr.storage.LocalStore(self._folder, read_only=True)
        else:
            raise DataError(f"{self._folder} is a Zarr folder at a URL. Download it, or store it as a zip file")

    def nodes(self) -> list[str]:
        """The paths of the groups and arrays, the top one first."""
        if self._zip is not None:
            return self._zip.folders
        found = [""]
        for path in found:
            folder = os.path.join(self._folder, path)
            if not os.path.exists(os.path.join(folder, ".zarray")):  # which has only chunks
                with os.scandir(folder) as listing:
                    inner = sorted(item.name for item in listing if item.is_dir() and _has_metadata(item.path))
                found += [posixpath.join(path, name) for name in inner]
        return sorted(found)

    def array(self, path: str) -> Any:
        """None for a group."""
        node = self._zarr.open(self._store, path=path, mode="r")
        if not isinstance(node, self._zarr.Array):
            return None
        if any(getattr(codec, "codec_id", None) == "pickle" for codec in (*node.filters, *node.compressors)):
            raise DataError("it holds pickles, which are never loaded. Store numbers")
        return node

    def size(self, path: str) -> int:
        """Of the files that hold an array."""
        if self._zip is not None:
            return self._file.size
        tree = os.walk(os.path.join(self._folder, path))
        return sum(os.path.getsize(os.path.join(folder, name)) for folder, _, names in tree for name in names)


def _has_metadata(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in ZARR_METADATA)


def _store_of(session: FileSession, file: File) -> _ZarrStore:
    return session.keep(file, "zarr", None, lambda: _ZarrStore(session, file))


@dataclass(frozen=True)
class _ThroughZarr(Codec):
    """Reads an array's chunks with the Zarr library."""

    path: str
    chunk_rows: int

    @property
    def is_costly(self) -> bool:
        return True

    def blocks(self, session: FileSession, record: Record) -> Iterator[NDArray[Any]]:
        step = max(BLOCK_BYTES // (4 * record.stored_width * self.chunk_rows), 1) * self.chunk_rows
        for start in range(0, record.stored_rows, step):
            yield self.read(session, record, start, min(start + step, record.stored_rows))

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        with reporting(f"can't read array {self.path!r}", _ERRORS):
            store = _store_of(session, record.file)
            array = session.keep(record.file, "array", self.path, lambda: store.array(self.path))
            values = np.asarray(array[start:stop] if array.shape else array[()])
        session.bytes_read += values.nbytes
        if values.dtype.kind == "T":
            values = name_array(values.ravel().tolist())
        return values.reshape(stop - start, record.stored_width)


class _ZarrMember(NamedTuple):
    """A named array of a Zarr store."""

    file: File
    store: _ZarrStore
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    meaning: Meaning
    netcdf_role: NetcdfRole

    def record(self, id: str, request: ScanRequest) -> Record:
        check_type(self.dtype, request)
        size = max(math.prod(self.shape), math.prod(self.chunks)) * self.dtype.itemsize
        if size > UNQUESTIONED_BYTES:
            Allowance(self.store.size(self.path)).spend(size, "it")
        codec = _ThroughZarr(self.path, max((*self.chunks[:1], 1)))
        return self.meaning.applied_to(Record.whole(id, self.file, codec, 0, self.shape, request.time_axis), request)


def _meaning(array: Any) -> Meaning:
    """xarray keeps `_FillValue` as the array's fill value in version 2, and that of floats in base 64 in version 3."""
    attributes = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in attributes and array.fill_value is not None:
        attributes.setdefault("_FillValue", array.fill_value)
    elif isinstance(mark := attributes.get("_FillValue"), str) and mark.endswith("="):
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(mark), "<f8")
    return Meaning.of(attributes)


def _netcdf_role(array: Any, path: str) -> NetcdfRole:
    dimensions = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
    return None if not dimensions else "coordinate" if list(dimensions) == [posixpath.basename(path)] else "variable"


def _member(file: File, store: _ZarrStore, path: str) -> Member | None:
    try:
        with reporting("can't open it", _ERRORS):
            if (array := store.array(path)) is None:
                return None
            is_text = array.dtype.kind in "SUT"
            dtype, meaning = (np.dtype("U1"), Meaning()) if is_text else (array.dtype, _meaning(array))
            return _ZarrMember(file, store, path, array.shape, dtype, array.chunks, meaning, _netcdf_role(array, path))
    except DataError as error:  # such as images in a codec of another package, which matter only if they are chosen
        return UnusableMember(str(error))


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    with reporting(f"{file.path} is a damaged Zarr store", _ERRORS):
        store = _store_of(session, file)
        paths = store.nodes()
    top = posixpath.commonpath(paths)
    members = {
        path.removeprefix(top).lstrip("/") or file.stem: member
        for path in paths
        if (member := _member(file, store, path)) is not None
    }
    return scan_members(session, file, members, request)
