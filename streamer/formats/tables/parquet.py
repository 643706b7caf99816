"""Parquet files, read a batch of rows at a time."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from streamer.errors import DataError
from streamer.formats.files import File, Session
from streamer.formats.limits import Allowance, check_shape
from streamer.formats.tables.table import Block

_BATCH_VALUES = 1 << 20


@contextmanager
def _opened(session: Session, file: File) -> Iterator[Any]:
    try:
        yield pyarrow.parquet.ParquetFile(
            session.stream(file), pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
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


@dataclass(frozen=True)
class Parquet:
    file: File
    names: tuple[str, ...]
    has_rows: bool

    row_noun = "row"
    decimal_mark = None

    @classmethod
    def open(cls, session: Session, file: File) -> Self:
        with _opened(session, file) as parquet:
            names, has_rows = tuple(parquet.schema_arrow.names), parquet.metadata.num_rows != 0
        check_shape(0, len(names))
        return cls(file, names, has_rows)

    def blocks(self, session: Session, wanted: Sequence[int], notes: dict[str, str]) -> Iterator[Block]:
        names, first, allowance = [self.names[column] for column in wanted], 0, Allowance(self.file.size)
        with _opened(session, self.file) as parquet:
            rows = parquet.metadata.num_rows
            Allowance(self.file.size).spend(4 * rows * len(names), "it")
            # A column of lists has more values than rows.
            groups = map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups))
            row_values = sum(group.total_byte_size for group in groups) // (4 * max(rows, 1))
            batch_rows = max(_BATCH_VALUES // max(len(names), row_values), 1)
            for batch in parquet.iter_batches(batch_rows, columns=names, use_threads=False):
                allowance.spend(batch.nbytes, "it")
                batch.validate(full=True)
                if sorted(batch.schema.names) != sorted(set(names)):
                    raise DataError(f"several columns share one of the names {names[:5]}")
                columns = {column: _plain(batch.column(name)) for column, name in zip(wanted, names, strict=True)}
                yield Block(columns, np.arange(first, first + batch.num_rows))
                first += batch.num_rows
            if first != rows:
                raise DataError(f"it is a damaged Parquet file: it declares {rows:,} rows, but has {first:,}")

    def reasons_to_skip(self, session: Session, candidates: Sequence[int]) -> dict[int, str]:
        with _opened(session, self.file) as parquet:
            schema, index = parquet.schema_arrow, []
            with suppress(ValueError, LookupError, TypeError):
                index = list(json.loads(schema.metadata[b"pandas"])["index_columns"])
            return {column: reason for column in candidates if (reason := _reason_to_skip(schema[column], index))}


def _plain(cells: Any) -> Any:
    """Text of every kind as plain strings."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    is_text = cells.type in (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
    return cells.cast(pa.string()) if is_text else cells
