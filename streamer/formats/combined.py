"""Records made from others: arrays side by side, and vectors as rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import counted
from streamer.formats.arrays import Raw, as_float32, raw_codec
from streamer.formats.records import Codec, Fault, Record, Records, ScanRequest
from streamer.formats.scanning import scan_files
from streamer.io.files import FileSession


@dataclass(frozen=True)
class _SideBySide(Codec):
    """Reads records of the same length as the columns of one."""

    parts: tuple[Record, ...]

    @property
    def seekable(self) -> bool:  # type: ignore[override]
        return all(part.codec.seekable for part in self.parts)

    @property
    def is_costly(self) -> bool:
        return any(part.codec.is_costly for part in self.parts)

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        return np.hstack([as_float32(part.read(session, start, stop)) for part in self.parts])


def scan_keys(paths: str | Sequence[str], keys: str | tuple[str, ...] | None, request: ScanRequest) -> Records:
    """As `scan_files`. With several keys, each sequence is their arrays side by side."""
    if not isinstance(keys, tuple):
        return scan_files(paths, replace(request, key=keys))
    by_key = {key: scan_files(paths, replace(request, key=key)) for key in keys}
    records = Records.collect(_side_by_side(by_key))
    records.formats = by_key[keys[0]].formats
    if len(keys) > 1:
        request.report.columns = request.report.columns or keys
    request.report.other_files += dict.fromkeys(file.path for each in by_key.values() for file in each.files)
    return records


def _side_by_side(by_key: dict[str, Records]) -> Iterator[Record | Fault]:
    faults = {id: message for records in by_key.values() for id, message in records.faults.items()}
    yield from (Fault(id, message) for id, message in faults.items())
    by_id: dict[str, dict[str, Record]] = {}
    for key, records in by_key.items():
        for index, id in enumerate(records.ids):
            if id not in faults:
                by_id.setdefault(id, {})[key] = records[index]
    for id, parts in by_id.items():
        first_key, first = next(iter(parts.items()))
        if lacking := [key for key in by_key if key not in parts]:
            yield Fault.at(first.file.path, id, f"it has {first_key!r}, but no array {lacking[0]!r} to put beside it")
        elif odd := [key for key, part in parts.items() if part.rows != first.rows]:
            problem = f"{first_key!r} has {counted(first.rows, 'row')}, but {odd[0]!r} has {parts[odd[0]].rows:,}"
            yield Fault.at(first.file.path, id, f"{problem}, so they can't be joined side by side")
        else:
            yield _joined(list(parts.values()))


def _joined(parts: list[Record]) -> Record:
    first, width = parts[0], sum(part.width for part in parts)
    if all((part.first_row, part.stored_rows) == (first.first_row, first.stored_rows) for part in parts):
        # Sequences that lie end to end then share one joined matrix, which is decoded once.
        whole = tuple(part._replace(id="", first_row=0, rows=part.stored_rows) for part in parts)
        return first._replace(codec=_SideBySide(whole), stored_width=width, first_column=0, width=width)
    return Record.whole(first.id, first.file, _SideBySide(tuple(parts)), 0, (first.rows, width))


@dataclass(frozen=True)
class _Transposed(Codec):
    """Reads a record of one column as one row."""

    column: Record

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        return self.column.read(session).T[start:stop]


def as_rows(records: Records) -> Records:
    """The same records, with each that has one column as one row."""
    rows = Records.collect(_as_row(records[index]) for index in range(len(records)))
    return replace(rows, faults=records.faults, formats=records.formats)


def _as_row(record: Record) -> Record:
    if record.width != 1 or record.rows <= 1:
        return record
    codec: Codec = _Transposed(record)
    offset = 0
    if isinstance(record.codec, Raw) and record.stored_width == 1:  # the same bytes, which need no decoding
        codec, offset = raw_codec(record.codec.dtype), record.offset + record.first_row * record.codec.dtype.itemsize
    return Record(record.id, record.file, codec, offset, 1, record.rows, 0, 1, 0, record.rows)
