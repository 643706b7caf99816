"""Arrays of records with named fields. They are spooled as Parquet, so every option of tables applies to them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats import npy, tables
from streamer.formats.extras import import_extra
from streamer.formats.labels import checked_text
from streamer.formats.records import Fault, Record, ScanRequest, reporting
from streamer.io.files import HEAD_BYTES, File, FileSession
from streamer.text import as_name

NAME = "npy of records"
BATCH_BYTES = 8 << 20

# Gives at least one batch of rows, as pyarrow arrays by the names of their columns. It must pickle.
ReadBatches = Callable[[FileSession, File], Iterator[dict[str, Any]]]


def as_cells(values: NDArray[Any]) -> Any:
    """A field as a pyarrow array. One of a type that tables lack is empty."""
    import pyarrow as pa

    if values.ndim == 2 and values.dtype.kind in "iuf" and values.shape[1]:
        return pa.FixedSizeListArray.from_arrays(as_cells(values.ravel()), values.shape[1])
    if values.ndim == 1 and values.dtype.kind in "biufmM":
        return pa.array(values.astype("f4" if values.dtype.char == "e" else values.dtype.newbyteorder("=")))
    if values.ndim == 1 and values.dtype.kind in "SU":
        return pa.array(map(as_name, checked_text(values).tolist()), pa.string())
    return pa.nulls(len(values))


def fields_of(rows: NDArray[Any], prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """A field within a field is named as in `position/x`."""
    for name in rows.dtype.names or ():
        yield from (
            fields_of(rows[name], f"{prefix}{name}/") if rows[name].dtype.names else [(prefix + name, rows[name])]
        )


@dataclass(frozen=True)
class _ParquetConversion:
    """Writes batches of rows as a Parquet file."""

    read: ReadBatches

    def __call__(self, session: FileSession, file: File, out: BinaryIO) -> None:
        import pyarrow as pa
        import pyarrow.parquet

        with reporting(f"{file.path}: can't read its records", (pa.ArrowException, ValueError)):
            batches = map(pa.table, self.read(session, file))
            first = next(batches)
            with pyarrow.parquet.ParquetWriter(out, first.schema, compression="none", use_dictionary=False) as writer:
                writer.write_table(first)
                for batch in batches:
                    writer.write_table(batch)


def scan_batches(session: FileSession, file: File, read: ReadBatches, request: ScanRequest) -> Iterator[Record | Fault]:
    import_extra("pyarrow", "tables", f"{file.path} holds a table, and")
    return tables.PARQUET.scan(session, session.convert(file, _ParquetConversion(read)), request)


def matches(head: bytes) -> bool:
    return b"{'descr': [" in head[:24]


def _npy_batches(session: FileSession, file: File) -> Iterator[dict[str, Any]]:
    with reporting(file.path):
        header = npy.parse_header(session.peek(file, 0, HEAD_BYTES))
        if len(header.shape) != 1 or header.dtype.hasobject or header.end < file.size:
            raise DataError("expected one vector of records, without Python objects, which are never unpickled")
    step = max(BATCH_BYTES // header.dtype.itemsize, 1) * header.dtype.itemsize
    for start in range(header.start, max(header.end, header.start + 1), step):
        rows = np.frombuffer(session.read(file, start, min(step, header.end - start)), header.dtype)
        yield {name: as_cells(values) for name, values in fields_of(rows)}


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    return scan_batches(session, file, _npy_batches, request)
