"""Parquet files, read a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from streamer.errors import DataError
from streamer.formats.limits import check_name_length, check_shape
from streamer.formats.records import Column
from streamer.formats.tables.columns import ColumnFinder
from streamer.formats.tables.table import RowBlock
from streamer.io.files import File, FileSession
from streamer.io.limits import Allowance

_BATCH_VALUES = 1 << 20
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


@contextmanager
def _opened(session: FileSession, file: File, **options: Any) -> Iterator[Any]:
    try:
        yield pyarrow.parquet.ParquetFile(
            session.stream(file), pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True, **options
        )
    except DataError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"it is a truncated or damaged Parquet file: {str(error).strip()!r}") from None


def _reason_to_skip(field: Any, index: list[Any]) -> str | None:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if field.name in index and field.name.startswith("__index_level_"):
        return "it is the index of a data frame"
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return None
    return f"it has the type {str(kind)[:40]!r}"


def _holds_periods(field: Any) -> bool:
    """The type is pandas' own once pandas has registered it, and until then integers with a mark."""
    return "pandas.period" in f"{field.type} {field.metadata}"


@dataclass(frozen=True)
class Parquet:
    """A table in a Parquet file."""

    file: File
    names: tuple[str, ...]
    has_rows: bool
    texts: frozenset[str]

    row_noun = "row"
    decimal_mark = None

    @classmethod
    def open(cls, session: FileSession, file: File, time_column: Column | None) -> Self:
        with _opened(session, file) as parquet:
            schema, has_rows = parquet.schema_arrow, parquet.metadata.num_rows != 0
            names, texts = tuple(schema.names), frozenset(field.name for field in schema if field.type in _TEXT_TYPES)
        check_shape(0, len(names))
        table = cls(file, names, has_rows, texts)
        times = None if time_column is None else ColumnFinder(table).find(time_column, "time_column")
        if times is not None and _holds_periods(schema[times]):
            raise DataError(f"column {names[times]!r} holds pandas' periods. Save it as dates, with `to_timestamp()`")
        return table

    def blocks(self, session: FileSession, wanted: Sequence[int], notes: dict[str, str]) -> Iterator[RowBlock]:
        names, first, allowance = [self.names[column] for column in wanted], 0, Allowance(self.file.size)
        # Text comes as a dictionary, so that its size is known before it is spelled out for each row.
        with _opened(session, self.file, read_dictionary=[name for name in names if name in self.texts]) as parquet:
            rows = parquet.metadata.num_rows
            Allowance(self.file.size).spend(4 * rows * len(names), "it")
            # A column of lists has more values than rows.
            groups = map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups))
            row_values = sum(group.total_byte_size for group in groups) // (4 * max(rows, 1))
            batch_rows = max(_BATCH_VALUES // max(len(names), row_values), 1)
            for batch in parquet.iter_batches(batch_rows, columns=names, use_threads=False):
                batch.validate(full=True)
                if sorted(batch.schema.names) != sorted(set(names)):
                    raise DataError(f"several columns share one of the names {names[:5]}")
                columns = {
                    column: _plain(batch.column(name), allowance) for column, name in zip(wanted, names, strict=True)
                }
                yield RowBlock(columns, np.arange(first, first + batch.num_rows))
                first += batch.num_rows
            if first != rows:
                raise DataError(f"it is a damaged Parquet file: it declares {rows:,} rows, but has {first:,}")

    def reasons_to_skip(self, session: FileSession, candidates: Sequence[int]) -> dict[int, str]:
        with _opened(session, self.file) as parquet:
            schema, index = parquet.schema_arrow, []
            with suppress(ValueError, LookupError, TypeError):
                index = list(schema.pandas_metadata["index_columns"])
            return {column: reason for column in candidates if (reason := _reason_to_skip(schema[column], index))}


def _plain(cells: Any, allowance: Allowance) -> Any:
    """Text of every kind as plain strings."""
    if pa.types.is_dictionary(cells.type):
        if cells.dictionary.type in _TEXT_TYPES:
            check_name_length(pc.max(pc.utf8_length(cells.dictionary.cast(pa.string()))).as_py() or 0)
        cells = cells.dictionary_decode()
    allowance.spend(cells.nbytes, "it")
    return cells.cast(pa.string()) if cells.type in _TEXT_TYPES else cells
