"""NumPy's .npz files. Members go through zipfile, which verifies their checksums."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats import compound
from streamer.formats.arrays import check_type
from streamer.formats.layouts import scan_members
from streamer.formats.npy import parse_header
from streamer.formats.records import BLOCK_BYTES, Codec, Fault, Record, ScanRequest, reporting
from streamer.io.files import HEAD_BYTES, File, FileSession
from streamer.io.limits import Allowance

NAME = "npz"

# RuntimeError is how zipfile reports encryption and unknown compression.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def matches(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _archive(session: FileSession, file: File) -> zipfile.ZipFile:
    return session.keep(file, "archive", None, lambda: zipfile.ZipFile(session.stream(file)))


def entry_names(session: FileSession, file: File) -> list[str]:
    with reporting(f"{file.path} is a truncated or damaged npz file", _ZIP_ERRORS):
        return _archive(session, file).namelist()


@dataclass(frozen=True)
class _ZippedArray(Codec):
    """Reads an array of an npz file. A record's offset is its place in the archive's directory."""

    column_major: bool

    seekable = False

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        with reporting("the archive is damaged", _ZIP_ERRORS):
            archive = _archive(session, record.file)
            entry = archive.infolist()[record.offset]
            with archive.open(entry) as stream:
                data = stream.read(entry.file_size)  # no more, whatever the compressed bytes would give
            header = parse_header(data[:HEAD_BYTES])
            values = np.frombuffer(data, header.dtype, record.stored_rows * record.stored_width, header.start)
        session.bytes_read += entry.compress_size
        return values.reshape((record.stored_rows, -1), order="F" if header.column_major else "C")[start:stop]

    def blocks(self, session: FileSession, record: Record) -> Iterator[NDArray[Any]]:
        with reporting("the archive is damaged", _ZIP_ERRORS):
            archive = _archive(session, record.file)
            entry = archive.infolist()[record.offset]
            with archive.open(entry) as stream:
                header = parse_header(stream.read(HEAD_BYTES))
                if header.column_major and record.stored_width > 1:
                    yield from super().blocks(session, record)
                    return
                stream.seek(header.start)
                row_bytes = record.stored_width * header.dtype.itemsize
                most = max(BLOCK_BYTES // row_bytes, 1)
                for first in range(0, record.stored_rows, most):
                    rows = min(most, record.stored_rows - first)
                    yield np.frombuffer(stream.read(rows * row_bytes), header.dtype).reshape(rows, record.stored_width)
        session.bytes_read += entry.compress_size


class _NpzMember(NamedTuple):
    """A named array of an npz file."""

    file: File
    number: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    column_major: bool
    # In bytes: what the archive holds, and what the array's header calls for.
    size: int
    expected: int
    allowance: Allowance

    def record(self, id: str, request: ScanRequest) -> Record:
        check_type(self.dtype, request)
        if self.expected > self.size:
            raise DataError(f"the array is truncated: expected {self.expected:,} bytes, found {self.size:,}")
        self.allowance.spend(self.size, "the file")
        return Record.whole(id, self.file, _ZippedArray(self.column_major), self.number, self.shape, request.time_axis)


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    members: dict[str, _NpzMember] = {}
    allowance = Allowance(file.size)
    with reporting(f"{file.path} is a truncated or damaged npz file", _ZIP_ERRORS), reporting(file.path):
        archive = _archive(session, file)
        for number, entry in enumerate(archive.infolist()):
            if entry.filename.endswith(".pkl"):
                raise DataError("it holds a pickle, which is never loaded. Save the arrays with numpy.savez")
            if entry.filename.endswith(".npy") and not entry.filename.startswith("__MACOSX/"):
                name = entry.filename.removesuffix(".npy")
                if name in members:
                    raise DataError(f"duplicate id {name!r}")
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise DataError(f"{name!r} isn't compressed as NumPy does it. Save it with numpy.savez_compressed")
                with archive.open(entry) as stream:
                    header = parse_header(stream.read(HEAD_BYTES))
                members[name] = _NpzMember(
                    file,
                    number,
                    header.shape,
                    header.dtype,
                    header.column_major,
                    entry.file_size,
                    header.end,
                    allowance,
                )
    if chosen := compound.choose(file, members, request):
        return _scan_tables(session, file, {id: members[path] for id, path in chosen.items()}, request)
    return scan_members(session, file, members, request)


def _scan_tables(
    session: FileSession, file: File, tables: dict[str, _NpzMember], request: ScanRequest
) -> Iterator[Record | Fault]:
    request.report.used.add(request.key_option)
    for id, member in tables.items():
        member.allowance.spend(member.size, file.path)
        yield from compound.scan_batches(session, file, partial(_batches, member.number), request, id)


def _batches(number: int, session: FileSession, file: File) -> Iterator[dict[str, Any]]:
    with reporting(f"{file.path} is a truncated or damaged npz file", _ZIP_ERRORS), reporting(file.path):
        archive = _archive(session, file)
        entry = archive.infolist()[number]
        with archive.open(entry) as stream:
            yield from compound.npy_batches(stream, entry.file_size)
