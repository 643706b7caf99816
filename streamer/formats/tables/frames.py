"""Parses the features of a table into float32 rows on temporary disk space, sequence after sequence."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.arrays import as_float32, raw_codec
from streamer.formats.limits import check_shape
from streamer.formats.records import Fault, Record, ScanReport
from streamer.formats.tables.cautions import note_rounding
from streamer.formats.tables.columns import ColumnSelection, title
from streamer.formats.tables.grouping import Grouping
from streamer.formats.tables.numbers import ParsedNumbers, as_mask, is_list, marks_of, parse_numbers, parse_plain
from streamer.formats.tables.ordering import RowSorter
from streamer.formats.tables.table import Cells, RowBlock, Table
from streamer.formats.timeline import Timeline
from streamer.io.files import File, FileSession

_REGROUPED_BYTES = 4 << 20

# Each block, the sequence of each of its rows, and the rows as numbers.
_ParsedBlocks = Iterator[tuple[RowBlock, NDArray[np.int32], NDArray[np.float32]]]


@dataclass
class _ParseResult:
    """What parsing a table's features showed: its sequences, widths, faults and guesses."""

    grouping: Grouping
    widths: dict[int, int] = field(default_factory=dict)
    # The first of each sequence, by its number.
    problems: dict[int, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    timeline: Timeline | None = None


@dataclass(eq=False)
class _TableConversion:
    """Writes a table's features as float32, and leaves what it learned in `outcome`."""

    selection: ColumnSelection
    regroups: bool
    outcome: _ParseResult | None = None

    def __call__(self, session: FileSession, file: File, out: BinaryIO) -> None:
        outcome = _ParseResult(Grouping(self.selection.table, self.selection.id_column, file.stem))
        blocks = self._parse(session, file, outcome)
        if self.regroups:
            self._write_regrouped(blocks, out, outcome, file.path)
        else:
            for _, _, rows in blocks:
                if outcome.grouping.is_interleaved:
                    break  # the caller starts again, and regroups
                out.write(rows.data)
        self.outcome = outcome

    def __reduce__(self) -> tuple[Any, ...]:
        return _TableConversion, (self.selection, self.regroups)

    def _write_regrouped(self, blocks: _ParsedBlocks, out: BinaryIO, outcome: _ParseResult, path: str) -> None:
        sorter = RowSorter(self.selection)
        with tempfile.TemporaryFile(prefix="streamer-") as scratch:
            for block, sequences, rows in blocks:
                sorter.add(block, sequences)
                scratch.write(rows.data)
            if not scratch.tell():
                return
            scratch.flush()
            order, outcome.timeline, problems = sorter.sort(outcome.notes, path)
            outcome.problems |= problems
            unsorted = np.memmap(scratch, np.float32, "r").reshape(len(order), -1)
            step = max(_REGROUPED_BYTES // unsorted.strides[0], 1)
            for first in range(0, len(order), step):
                out.write(unsorted[order[first : first + step]].tobytes())

    def _parse(self, session: FileSession, file: File, outcome: _ParseResult) -> _ParsedBlocks:
        for block in self.selection.blocks(session, outcome.notes, file.path):
            sequences, by_column = outcome.grouping.add(block), self._all_at_once(block)
            if by_column is None:
                by_column = self._column_by_column(block, sequences, outcome)
            table, widths = self.selection.table, outcome.widths
            titles = [title(table, column) for column in self.selection.columns for _ in range(widths.get(column, 1))]
            note_rounding(by_column, titles, outcome.notes, file.path)
            yield block, sequences, np.ascontiguousarray(as_float32(by_column).T)

    def _all_at_once(self, block: RowBlock) -> NDArray[np.float64] | None:
        """Text that is all finite numbers needs no call for each column."""
        columns = [block.columns[column] for column in self.selection.columns]
        if not all(pa.types.is_string(cells.type) for cells in columns):
            return None
        values = parse_plain(pa.concat_arrays(columns), self.selection.table.decimal_mark)
        if values is None or not np.isfinite(as_float32(values)).all():
            return None
        return values.reshape(len(columns), -1)

    def _column_by_column(self, block: RowBlock, sequences: NDArray[Any], outcome: _ParseResult) -> NDArray[np.float64]:
        selection, parts = self.selection, []
        # The row and the column of each sequence's first fault.
        first: dict[int, tuple[int, int]] = {}
        for column in selection.columns:
            values, wrong = _numbers(block.columns[column], column, selection.table, outcome.widths)
            parts.append(values.reshape(len(values), -1).T)
            narrow = as_float32(parts[-1])
            faulty = np.isinf(narrow).any(0) if selection.keeps_missing else ~np.isfinite(narrow).all(0)
            if len(rows := np.flatnonzero(faulty if wrong is None else faulty | wrong)):
                numbers, places = np.unique(sequences[rows], return_index=True)
                for number, row in zip(numbers.tolist(), rows[places].tolist(), strict=True):
                    first[number] = min(first.get(number, (row, column)), (row, column))
        for number in first.keys() - outcome.problems.keys():
            row, column = first[number]
            place = selection.name(block.places[row], column)
            outcome.problems[number] = _describe(block.columns[column][row], place, selection.absence)
        return np.concatenate(parts)


def _numbers(cells: Cells, column: int, table: Table, widths: dict[int, int]) -> ParsedNumbers:
    """A list in each cell is so many features."""
    try:
        if not is_list(cells.type):
            widths[column] = 1
            return parse_numbers(cells, table.decimal_mark)
        lengths = pc.list_value_length(cells)
        width = widths.setdefault(column, next((n.as_py() for n in pc.mode(lengths).field("mode")), 0) or 1)
        check_shape(0, sum(widths.values()))
        whole = as_mask(pc.equal(lengths, width))
        values = np.full((len(cells), width), np.nan)
        values[whole] = parse_numbers(cells.filter(whole).flatten(), None).values.reshape(-1, width)
        return ParsedNumbers(values, ~whole & as_mask(cells.is_valid()))
    except pa.ArrowException:
        raise DataError(f"column {title(table, column)!r} has the type {str(cells.type)[:40]!r}, not numbers") from None


def _describe(scalar: Any, place: str, absence: str) -> str:
    cell = scalar.as_py()
    if isinstance(cell, list):
        return (
            f"expected a list of finite numbers as long as the others at {place}, found {str(cell)[:60]!r}. "
            "If each list is a series, give time_axis=1"
        )
    word = "" if cell is None else str(cell).strip()
    values, wrong = parse_numbers(pa.array([word]), None)
    if marks_of(word) and (wrong is not None or np.isfinite(as_float32(values[0]))):
        return (
            f"{word[:40]!r} at {place} is ambiguous, or spelled unlike the other numbers. "
            "Save the table with one decimal mark, and no separator between thousands"
        )
    if wrong is not None:
        return (
            f"expected a number at {place}, found {word[:40]!r}. Correct it, list it in `missing_values`, "
            "or leave it out with `columns` or `skip_rows`"
        )
    if np.isnan(values[0]):
        titles = ", and `skip_rows` leaves out titles" * place.startswith("line")
        found = "NaN" if word.lower() == "nan" else repr(word) if word else absence
        return f"expected a number at {place}, found {found}. missing='split' cuts the sequence at such rows{titles}"
    return f"expected finite values that fit float32, found {word[:40]!r} at {place}"


def scan_frames(
    session: FileSession, file: File, selection: ColumnSelection, report: ScanReport
) -> list[Record | Fault]:
    spooled = session.convert(file, conversion := _TableConversion(selection, selection.time_column is not None))
    if not conversion.regroups and conversion.outcome and conversion.outcome.grouping.is_interleaved:
        spooled = session.convert(file, conversion := _TableConversion(selection, regroups=True))
    outcome, conversion.outcome = conversion.outcome, None
    assert outcome is not None
    report.notes |= outcome.notes | report.notes
    if outcome.timeline:
        report.timelines[spooled] = outcome.timeline
    codec, width = raw_codec(np.dtype(np.float32)), sum(outcome.widths.get(column, 1) for column in selection.columns)
    return [
        Fault.at(file.path, id, outcome.problems[number])
        if number in outcome.problems
        else Record.whole(id, spooled, codec, 4 * width * first, (rows, width))
        for number, (id, first, rows) in enumerate(outcome.grouping.spans())
    ]
