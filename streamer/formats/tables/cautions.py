"""Warns of tables that are read as they stand, but hardly as they are meant."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.episodes import FALSE_WORDS, FLAG_NAMES, TRUE_WORDS, note_flags
from streamer.formats.records import ScanReport, ScanRequest
from streamer.formats.rounding import lost_change
from streamer.formats.tables.columns import ColumnSelection, title
from streamer.formats.tables.dates import ParsedTimes, parse_times
from streamer.formats.tables.grouping import Grouping, as_text
from streamer.formats.tables.numbers import as_mask, trimmed
from streamer.formats.tables.rows import SampleRow, decimal_commas
from streamer.formats.tables.table import Cells, Table
from streamer.io.files import File, FileSession

_COMPARED_ROWS = 1000
# What LeRobot calls the column of ids.
_EPISODE_COLUMN = "episode_index"


def doubts_about_first_row(
    rows: list[SampleRow], lines: list[str], numeric: list[int], may_be_decimal: bool
) -> Iterator[tuple[str, str]]:
    """Of a text table in which no header was found: the kind of each doubt, and its note."""
    line = repr(lines[rows[0].line][:40])
    if may_be_decimal and decimal_commas(lines[row.line] for row in rows):
        yield "separator", f"took the comma in {line} for a delimiter. Say so with delimiter=',', or else give ';'"
    first, *rest = ([row.cells[column] for column in numeric] for row in rows[:12])
    values = np.array([[_number(cell) for cell in row] for row in (first, *rest)])
    rises = np.asarray((values[:, 1:] > values[:, :-1]).all(1))
    # Channels and wavelengths rise, and are unlike the rows below them.
    alone_whole = all(map(str.isdecimal, first)) and not any(c.lstrip("-").isdecimal() for row in rest for c in row)
    alone_rises = (len(first) >= 8 or (len(first) >= 3 and counts_from(1, first))) and not rises[1:].any()
    is_numbered = counts_from(0, first) and len(first) >= min(len(rows[0].cells), 2)
    if is_numbered or (len(first) > 1 and rest and rises[0] and (alone_whole or alone_rises)):
        yield "numbers", f"took {line} for a row. Say so with header=None, or else give header=0"
    elif first and rest and (np.abs(values[0]) > 1e6 * np.maximum(np.median(np.abs(values[1:]), 0), 1)).all():
        advice = "If it is a start time or the like, `skip_rows` leaves such lines out. If not, header=None says so"
        yield "outlier", f"took {line} for a row, though it is a million times the next ones. {advice}"


def counts_from(start: int, cells: list[str]) -> bool:
    return cells == list(map(str, range(start, start + len(cells))))


def _number(cell: str) -> float:
    with suppress(ValueError):
        return float(cell.replace(",", "."))
    return np.nan


def note_falling_dates(session: FileSession, selection: ColumnSelection, notes: dict[str, str], path: str) -> None:
    """Judged by the first rows. A table may be sorted by any one of its columns of dates."""
    table, falling = selection.table, []
    if "falling" in notes or not (dated := sorted(table.dated - {*selection.columns, selection.id_column})):
        return
    wanted = dated if selection.id_column is None else [*dated, selection.id_column]
    with suppress(DataError, StopIteration):
        block = next(table.blocks(session, wanted, {}))
        sequences = Grouping(table, selection.id_column, "").add(block)[:_COMPARED_ROWS]
        for column in dated:
            for instants, clock, wrong in _readings(block.columns[column][:_COMPARED_ROWS]):
                rows = np.flatnonzero(~wrong)
                rows = rows[np.argsort(sequences[rows], kind="stable")]
                steps = np.diff(instants[rows])[np.diff(sequences[rows]) == 0].astype(np.float64)
                if clock is not None and steps.any():
                    falling.append((column, (steps < 0).sum() > (steps > 0).sum()))
    if falling and all(falls for _, falls in falling):
        name = title(table, falling[0][0])
        option = name if table.names[falling[0][0]] else falling[0][0]
        notes["falling"] = (
            f"{path}: the dates in column {name!r} fall, so time runs backwards. "
            f"time_column={option!r} puts the oldest row first."
        )


def _readings(cells: Cells) -> list[ParsedTimes]:
    """Two, if the cells don't show whether the day or the month is first."""
    with suppress(DataError):
        return [parse_times(cells, None, str, {})]
    with suppress(DataError):
        pattern, text = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", trimmed(as_text(cells))
        respelled = (pc.replace_substring_regex(text, pattern, order) for order in (r"\3-\1-\2", r"\3-\2-\1"))
        return [parse_times(each, None, str, {}) for each in respelled]
    return []


def note_episodes(session: FileSession, file: File, table: Table, report: ScanReport) -> None:
    if table.names.count(_EPISODE_COLUMN) != 1:
        return
    column = table.names.index(_EPISODE_COLUMN)
    episodes = {
        str(cell) for block in table.blocks(session, [column], {}) for cell in block.columns[column].to_pylist()
    }
    if len(episodes - {"", "None"}) > 1:
        report.notes["episodes"] = (
            f"{file.path} holds several episodes, but was read as one sequence. "
            f"id_column={_EPISODE_COLUMN!r} makes a sequence of each."
        )


def note_unused_flags(
    session: FileSession, file: File, selection: ColumnSelection, labels: list[int], request: ScanRequest
) -> None:
    """If columns other than the `labels` flag an end after which the sequence goes on."""
    table, ids = selection.table, [] if selection.id_column is None else [selection.id_column]
    named = [column for column, name in enumerate(table.names) if name.lower() in FLAG_NAMES and column not in labels]
    found, grouping = set(), Grouping(table, selection.id_column, file.stem)
    with suppress(DataError):
        for block in table.blocks(session, list({*named, *ids}), {}) if named else ():
            sequences = grouping.add(block)
            order = np.argsort(sequences, kind="stable")
            for column in named:
                words = pc.utf8_lower(trimmed(as_text(block.columns[column]))).take(order)
                true, false = (as_mask(pc.is_in(words, pa.array(each))) for each in (TRUE_WORDS, FALSE_WORDS))
                if (true[:-1] & false[1:] & (np.diff(sequences[order]) == 0)).any() and (true | false).mean() > 0.9:
                    found.add(column)
    if found:
        note_flags(file, "the rows" + " of each id" * len(ids), [table.names[each] for each in sorted(found)], request)


def note_rounding(by_column: NDArray[Any], titles: list[str], notes: dict[str, str], path: str) -> None:
    if loss := lost_change(by_column):
        notes.setdefault(
            "rounding",
            f"{path}: {loss.problem} in column {titles[loss.column]!r}. If these are times, name it as `time_column`. "
            "If not, subtract an offset from it, or leave it out with `columns`.",
        )
