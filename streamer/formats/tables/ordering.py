"""Puts a table's rows in order: by sequence, and within each by `time_column`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamer.formats.tables.columns import DATE_NAMES, ColumnSelection
from streamer.formats.tables.dates import parse_times
from streamer.formats.tables.grouping import as_text
from streamer.formats.tables.numbers import is_missing
from streamer.formats.tables.table import Cells, RowBlock
from streamer.formats.timeline import Timeline
from streamer.text import folded

# The years 1927 to 2119, in the days that spreadsheets count.
_DAY_COUNTS = (10_000, 80_000)


class SortedRows(NamedTuple):
    """The order of a table's rows, and their times if it has any."""

    order: NDArray[np.int64]
    timeline: Timeline | None
    # The first cell that is no time in each sequence, by its number.
    problems: dict[int, str]


class RowSorter:
    """Collects the sequence and the time of each row. Rows that tie stay in the order of the file."""

    def __init__(self, selection: ColumnSelection) -> None:
        self._selection = selection
        self._sequences: list[NDArray[np.int32]] = []
        self._cells: list[Cells] = []
        self._places: list[NDArray[np.int64]] = []

    def add(self, block: RowBlock, sequences: NDArray[np.int32]) -> None:
        self._sequences.append(sequences)
        if self._selection.time_column is not None:
            self._cells.append(block.columns[self._selection.time_column])
            self._places.append(block.places)

    def sort(self, notes: dict[str, str], path: str) -> SortedRows:
        selection, sequences = self._selection, np.concatenate(self._sequences)
        if (column := selection.time_column) is None:
            return SortedRows(np.argsort(sequences, kind="stable"), None, {})
        cells, places = pa.concat_arrays(self._cells), np.concatenate(self._places)

        def quote(row: int) -> str:
            return f"{(as_text(cells[row : row + 1])[0].as_py() or '')[:40]!r} at {selection.name(places[row], column)}"

        guesses: dict[str, str] = {}
        instants, clock, wrong = parse_times(cells, selection.table.decimal_mark, quote, guesses)
        is_named_date = folded(selection.table.names[column]) in DATE_NAMES
        if clock is None and is_named_date and _DAY_COUNTS[0] < instants.min() <= instants.max() < _DAY_COUNTS[1]:
            guesses["days"] = f"took {quote(0)} for seconds. If a spreadsheet counts days so, format them as dates."
        for kind, guess in guesses.items():
            notes.setdefault(kind, f"{path}: {guess}")

        problems, rows = {}, np.flatnonzero(wrong)
        numbers, firsts = np.unique(sequences[rows], return_index=True)
        for number, row in zip(numbers.tolist(), rows[firsts].tolist(), strict=True):
            is_empty = is_missing(cells[row : row + 1])[0]
            advice = "missing='split' leaves such rows out" if is_empty else "Write it like 2024-01-31 23:59:00"
            problems[number] = f"expected a date or a time like the others, found {quote(row)}. {advice}"

        order = np.lexsort((instants, sequences))
        follows = (np.diff(sequences[order], prepend=-1) == 0) & ~np.isin(sequences[order], numbers)
        clock = None if clock is None else clock[order]
        timeline = Timeline(instants[order], clock, follows, places[order], selection.table.row_noun)
        return SortedRows(order, timeline, problems)
