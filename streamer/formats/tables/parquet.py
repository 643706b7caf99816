"""Parquet files, read a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath
from typing import Any, Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from streamer.errors import DataError
from streamer.formats.limits import check_name_length, check_shape
from streamer.formats.records import ScanRequest, reporting
from streamer.formats.tables.columns import ColumnFinder, named_columns
from streamer.formats.tables.numbers import is_list
from streamer.formats.tables.table import Cells, RowBlock
from streamer.io.files import File, FileSession
from streamer.io.limits import Allowance
from streamer.text import folded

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
    return "it holds no numbers" if pa.types.is_null(kind) else f"it has the type {str(kind)[:40]!r}"


def _may_hold_dates(field: Any) -> bool:
    is_spelled = field.type in _TEXT_TYPES or pa.types.is_integer(field.type)
    is_named = is_spelled and any(word in folded(field.name) for word in ("date", "time", "day"))
    return bool(is_named or pa.types.is_timestamp(field.type) or pa.types.is_date(field.type))


def _holds_periods(field: Any) -> bool:
    """The type is pandas' own once pandas has registered it, and until then integers with a mark."""
    return "pandas.period" in f"{field.type} {field.metadata}"


def _partition(path: str) -> dict[str, str | None]:
    """The values that folders such as `store=a/month=2` give to all the rows of the file in them."""
    folders = takewhile(lambda name: "=" in name, reversed(PurePath(path).parent.parts))
    pairs = (map(unquote, name.split("=", 1)) for name in folders)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


@dataclass(frozen=True)
class Parquet:
    """A table in a Parquet file, or in those of a partitioned folder."""

    files: tuple[File, ...]
    # Those of the files, then those of the folders that an option names.
    names: tuple[str, ...]
    stored_width: int
    has_rows: bool
    texts: frozenset[str]
    lists: frozenset[int]
    dated: frozenset[int]

    decimal_mark = None

    @property
    def row_noun(self) -> str:
        return "row" if len(self.files) == 1 else "the whole folder's row"

    @classmethod
    def open(cls, session: FileSession, file: File, request: ScanRequest) -> Self:
        with _opened(session, file) as parquet:
            schema, has_rows = parquet.schema_arrow, parquet.metadata.num_rows != 0
            stored, texts = schema.names, frozenset(field.name for field in schema if field.type in _TEXT_TYPES)
        check_shape(0, len(stored))
        files = (file, *(session.open(path)[0] for path in request.report.later_parts.get(file.path, ())))
        for later in files[1:]:
            with reporting(later.path), _opened(session, later) as parquet:
                if not parquet.schema_arrow.equals(schema):
                    raise DataError(f"it has other columns or types than {file.path}")
                has_rows |= parquet.metadata.num_rows != 0
        named = {folded(str(name)) for name in (*named_columns(request), *request.track_columns)}
        keys = [key for key in _partition(file.path) if folded(key) in named - set(map(folded, stored))]
        lists = frozenset(column for column, kind in enumerate(schema.types) if is_list(kind))
        dated = frozenset(column for column, field in enumerate(schema) if _may_hold_dates(field))
        table = cls(files, (*stored, *keys), len(stored), has_rows, texts, lists, dated)
        times = None if request.time_column is None else ColumnFinder(table).find(request.time_column, "time_column")
        if times is not None and times < len(stored) and _holds_periods(schema[times]):
            raise DataError(f"column {stored[times]!r} holds pandas' periods. Save it as dates, with `to_timestamp()`")
        return table

    def blocks(self, session: FileSession, wanted: Sequence[int], notes: dict[str, str]) -> Iterator[RowBlock]:
        first, stored = 0, [column for column in wanted if column < self.stored_width]
        for file in self.files:
            partition = _partition(file.path)
            for columns, rows in self._batches(session, file, stored):
                for column in {*wanted} - {*stored}:
                    columns[column] = pa.repeat(pa.scalar(partition.get(self.names[column]), pa.string()), rows)
                yield RowBlock(columns, np.arange(first, first + rows))
                first += rows

    def _batches(self, session: FileSession, file: File, wanted: list[int]) -> Iterator[tuple[dict[int, Cells], int]]:
        names, found, allowance = [self.names[column] for column in wanted], 0, Allowance(file.size)
        # Text comes as a dictionary, so that its size is known before it is spelled out for each row.
        with _opened(session, file, read_dictionary=[name for name in names if name in self.texts]) as parquet:
            rows = parquet.metadata.num_rows
            Allowance(file.size).spend(4 * rows * max(len(names), 1), "it")
            # A column of lists has more values than rows.
            groups = map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups))
            row_values = sum(group.total_byte_size for group in groups) // (4 * max(rows, 1))
            batch_rows = max(_BATCH_VALUES // max(len(names), row_values, 1), 1)
            for batch in parquet.iter_batches(batch_rows, columns=names, use_threads=False):
                batch.validate(full=True)
                if sorted(batch.schema.names) != sorted(set(names)):
                    raise DataError(f"several columns share one of the names {names[:5]}")
                yield {column: _plain(batch.column(self.names[column]), allowance) for column in wanted}, batch.num_rows
                found += batch.num_rows
            if found != rows:
                raise DataError(f"it is a damaged Parquet file: it declares {rows:,} rows, but has {found:,}")

    def reasons_to_skip(self, session: FileSession, candidates: Sequence[int]) -> dict[int, str]:
        with _opened(session, self.files[0]) as parquet:
            schema, index = parquet.schema_arrow, []
            with suppress(ValueError, LookupError, TypeError):
                index = list(schema.pandas_metadata["index_columns"])
            stored = (column for column in candidates if column < self.stored_width)
            reasons = {column: reason for column in stored if (reason := _reason_to_skip(schema[column], index))}
        return reasons | {column: "" for column in candidates if column >= self.stored_width}


def _plain(cells: Any, allowance: Allowance) -> Any:
    """Text of every kind as plain strings."""
    if pa.types.is_dictionary(cells.type):
        if cells.dictionary.type in _TEXT_TYPES:
            check_name_length(pc.max(pc.utf8_length(cells.dictionary.cast(pa.string()))).as_py() or 0)
        cells = cells.dictionary_decode()
    allowance.spend(cells.nbytes, "it")
    return cells.cast(pa.string()) if cells.type in _TEXT_TYPES else cells
