"""`time_axis=1`: a table whose cells are whole series, seen as one with a row for each frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.errors import DataError
from streamer.formats.tables.columns import title
from streamer.formats.tables.numbers import trimmed
from streamer.formats.tables.table import Cells, RowBlock, Table
from streamer.io.files import FileSession


@dataclass(frozen=True)
class SeriesTable:
    """Spreads each row over the frames of its series. A column after the last gives each row an id."""

    table: Table
    # Whether the lists run along time. Those of a track with a value a sequence, or of tokens, don't.
    spreads: bool
    id_prefix: str

    @property
    def names(self) -> tuple[str, ...]:
        return self.table.names

    @property
    def has_rows(self) -> bool:
        return self.table.has_rows

    @property
    def row_noun(self) -> str:
        return self.table.row_noun

    @property
    def decimal_mark(self) -> str | None:
        return self.table.decimal_mark

    @property
    def lists(self) -> frozenset[int]:
        return frozenset() if self.spreads else self.table.lists

    @property
    def dated(self) -> frozenset[int]:
        return frozenset()

    def blocks(self, session: FileSession, wanted: Sequence[int], notes: dict[str, str]) -> Iterator[RowBlock]:
        first, ids = 0, len(self.names)
        for block in self.table.blocks(session, [column for column in wanted if column != ids], notes):
            block = block if block.blank is None else block.without(block.blank)
            if ids in wanted:
                block.columns[ids] = pa.array([f"{self.id_prefix}{first + row}" for row in range(len(block.places))])
                first += len(block.places)
            series = {column: _as_lists(block.columns[column]) for column in wanted if column in self.table.lists}
            yield self._spread(block, series) if series and self.spreads else RowBlock(block.columns | series, block[1])

    def _spread(self, block: RowBlock, series: dict[int, Cells]) -> RowBlock:
        """An empty series is missing values, and any other cell is repeated."""
        lengths = {column: pc.list_value_length(cells).fill_null(0).to_numpy() for column, cells in series.items()}
        longest = np.max(list(lengths.values()), 0)
        rows = np.repeat(np.arange(len(longest)), np.maximum(longest, 1))
        columns = {column: cells.take(rows) for column, cells in block.columns.items() if column not in series}
        for column, own in lengths.items():
            if len(odd := np.flatnonzero((own > 0) & (own < longest))):
                raise DataError(
                    f"{self.row_noun} {block.places[odd[0]]:,} has a series of {longest[odd[0]]:,} values, but column "
                    f"{title(self, column)!r} has {own[odd[0]]:,}. Choose series of one length with `columns`"
                )
            is_filled = (own > 0)[rows]
            columns[column] = series[column].flatten().take(pa.array(np.cumsum(is_filled) - 1, mask=~is_filled))
        return RowBlock(columns, block.places[rows])

    def reasons_to_skip(self, session: FileSession, candidates: Sequence[int]) -> dict[int, str]:
        reasons = {column: "it holds no series" for column in candidates if column not in self.table.lists}
        for block in self.blocks(session, series, {}) if (series := sorted({*candidates} - {*reasons})) else ():
            for column in series:
                if pa.types.is_temporal(kind := block.columns[column].type):
                    reasons[column] = f"it has the type {str(kind)!r}"
            break
        return reasons


def _as_lists(cells: Cells) -> Cells:
    """Text is as Python or NumPy prints a list: `[3, 1, 4]` or `[3 1 4]`."""
    if not pa.types.is_string(cells.type):
        return cells
    inner = pc.utf8_trim(trimmed(cells), "[] \n").cast(pa.string())
    words = pc.replace_substring(pc.if_else(pc.equal(inner, ""), None, inner), "'", "")
    return pc.split_pattern_regex(words, r"\s*,\s*|\s+")
