"""Arrays of records with named fields. They are spooled as Parquet, so every option of tables applies to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError, examples
from streamer.formats import npy, tables
from streamer.formats.extras import import_extra
from streamer.formats.labels import checked_text
from streamer.formats.records import Fault, Members, Record, ScanRequest, reporting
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


def scan_batches(
    session: FileSession, file: File, read: ReadBatches, request: ScanRequest, id: str
) -> Iterator[Record | Fault]:
    """`id` is that of the whole table, unless a column has ids."""
    import_extra("pyarrow", "tables", f"{file.path} holds a table, and")
    for entry in tables.PARQUET.scan(session, session.convert(file, _ParquetConversion(read)), request):
        yield entry._replace(id=id) if request.id_column is None and entry.id == file.stem else entry


def _has_fields(dtype: np.dtype[Any] | None) -> bool:
    """Complex numbers are stored as two fields."""
    names = (dtype is not None and dtype.names) or ()
    return bool(names) and not (
        len(names) == 2 and names[0].lower() in ("r", "re", "real") and names[1].lower() in ("i", "im", "imag")
    )


def choose(file: File, members: Members, request: ScanRequest, groups: Sequence[str] = ()) -> dict[str, str]:
    """The ids and the paths of the tables that the request means, if any. `groups` are tables of several arrays."""
    inside = tuple(f"{path}/" for path in groups)
    others = [path for path in members if not path.startswith(inside)]
    records = [path for path in others if _has_fields(members[path].dtype)]
    found = sorted([path for path in groups if not path.startswith(inside)] + records)
    if not found:
        return {}
    if request.key is None:
        if len(records) < len(others) and not request.columns and request.label_column is None:
            return {}
        if len(found) > 1 and len({path.rpartition("/")[2] for path in found}) > 1:
            raise DataError(
                f"{file.path} holds the tables {examples(found, 6)}. "
                f"Name one with `{request.key_option}`, or give '/' if each is a sequence."
            )
    key = (request.key or (found[0] if len(found) == 1 else found[0].rpartition("/")[2])).strip("/")
    if key in found:
        return {file.stem: key}
    if not key:
        return {path: path for path in found} if len(records) == len(others) else {}
    within = {path.removeprefix(f"{key}/"): path for path in found if path.startswith(f"{key}/")}
    return within or {path.removesuffix(f"/{key}"): path for path in found if path.endswith(f"/{key}")}


def matches(head: bytes) -> bool:
    return b"{'descr': [" in head[:24]


def npy_batches(stream: IO[bytes], size: int) -> Iterator[dict[str, Any]]:
    """Of an npy file that has `size` bytes."""
    header = npy.parse_header(stream.read(HEAD_BYTES))
    if len(header.shape) != 1 or header.dtype.hasobject:
        raise DataError("expected one vector of records, without Python objects, which are never unpickled")
    if header.end != size:
        raise DataError(f"the array is truncated or damaged: expected {header.end:,} bytes, found {size:,}")
    stream.seek(header.start)
    step = max(BATCH_BYTES // header.dtype.itemsize, 1) * header.dtype.itemsize
    for start in range(header.start, max(header.end, header.start + 1), step):
        rows = np.frombuffer(stream.read(min(step, header.end - start)), header.dtype)
        yield {name: as_cells(values) for name, values in fields_of(rows)}


def _batches(session: FileSession, file: File) -> Iterator[dict[str, Any]]:
    with reporting(file.path):
        stream = session.stream(file)
        stream.seek(0)
        yield from npy_batches(stream, file.size)


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    return scan_batches(session, file, _batches, request, file.stem)
