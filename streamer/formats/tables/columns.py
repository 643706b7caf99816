"""Finds the columns that options name, and picks the features by default."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamer.errors import DataError, examples, suggestion
from streamer.formats.missing_values import Markers
from streamer.formats.records import Column, ScanRequest
from streamer.formats.tables.numbers import is_missing, without_markers
from streamer.formats.tables.table import RowBlock, Table
from streamer.io.files import FileSession
from streamer.text import folded

# Spreadsheets may save a date as a count of days.
DATE_NAMES = ("date", "datetime")
DATE_START = re.compile(r"\d{4}[-/]\d\d|\d\d?[-/. ]\w+[-/. ]\d\d|\w+ \d\d?, \d{4}")
# The reasons to skip a column that show it to hold dates.
_DATED = re.compile(f"type '(timestamp|date)|such as '({DATE_START.pattern})")


def as_tuple(columns: Column | tuple[Column, ...] | None) -> tuple[Column, ...]:
    return () if columns is None else columns if isinstance(columns, tuple) else (columns,)


def named_columns(request: ScanRequest) -> list[Column]:
    options = (request.columns, request.label_column, request.id_column, request.time_column)
    return [column for option in options for column in as_tuple(option)]


def title(table: Table, column: int) -> str:
    return table.names[column] or str(column)


class ColumnSelection(NamedTuple):
    """The columns of a table that are read as frames or as labels."""

    table: Table
    columns: list[int]
    id_column: int | None
    keeps_missing: bool
    time_column: int | None
    missing_values: Markers

    def blocks(self, session: FileSession, notes: dict[str, str], path: str) -> Iterator[RowBlock]:
        """A blank row is a gap if missing values are wanted, and otherwise no row at all. Times show their own gaps."""
        wanted = [each for each in dict.fromkeys([*self.columns, self.id_column, self.time_column]) if each is not None]
        for block in self.table.blocks(session, wanted, notes):
            if block.blank is not None and not self.keeps_missing:
                place = f"{path}, line {block.places[block.blank.argmax()]:,}"
                notes.setdefault("blank", f"{place}: left out an empty row. If it is a gap, use missing='split'.")
                block = block.without(block.blank)
            elif self.keeps_missing and self.time_column is not None:
                timeless = is_missing(block.columns[self.time_column])
                if timeless.any():
                    place = f"{path}, {self.table.row_noun} {block.places[timeless.argmax()]:,}"
                    notes.setdefault("timeless", f"{place}: left out a row that has no time.")
                    block = block.without(timeless)
            if len(block.places):
                for column in {*self.columns} - {self.id_column, self.time_column} if self.missing_values else ():
                    cells = block.columns[column]
                    block.columns[column] = without_markers(cells, self.missing_values, self.table.decimal_mark)
                yield block

    @property
    def absence(self) -> str:
        """What a message calls a cell that has no value."""
        return "an empty cell or one of `missing_values`" if self.missing_values else "an empty cell"

    def name(self, place: int, column: int) -> str:
        return f"{self.table.row_noun} {place:,}, column {title(self.table, column)!r}"


class ColumnFinder:
    """Finds a column by its exact name, then whatever its letter case and spaces, then by its place from 0."""

    def __init__(self, table: Table) -> None:
        self._titles = [title(table, column) for column in range(len(table.names))]
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        names = set(table.names)
        for column, name in enumerate(self._titles):
            if table.names[column] or name not in names:  # the place of an unnamed index yields to a column called `0`
                self._exact.setdefault(name, []).append(column)
                self._folded.setdefault(folded(name.strip("'")), []).append(column)

    def find(self, wanted: Column, option: str) -> int | None:
        found = self._exact.get(str(wanted)) or self._folded.get(folded(str(wanted).strip("'")))
        if found and len(found) > 1:
            raise DataError(f"columns {found[0]} and {found[1]} both fit {wanted!r} in `{option}`. Give its number")
        if found:
            return found[0]
        return wanted if isinstance(wanted, int) and wanted < len(self._titles) else None

    def option(self, request: ScanRequest, option: str, may_lack: bool) -> list[int]:
        wanted = as_tuple(getattr(request, option))
        found = [self.find(each, option) for each in wanted]
        if None in found and not may_lack:
            lacking = wanted[found.index(None)]
            hint = suggestion(folded(str(lacking)), map(folded, self._titles))
            raise DataError(f"it has no column {lacking!r} for `{option}`; it has {examples(self._titles, 12)}.{hint}")
        if wanted and None not in found:
            request.report.used.add(option)
        return [column for column in found if column is not None]


def default_features(session: FileSession, table: Table, taken: Sequence[int], request: ScanRequest) -> list[int]:
    """The numeric columns, in the order of the first table."""
    report = request.report
    candidates = [column for column in range(len(table.names)) if column not in taken]
    # The first table's features are features here too, whatever they hold.
    titles = Counter(title(table, column) for column in range(len(table.names)))
    settled = {name for name in report.columns or () if titles[name] == 1}
    unsettled = [column for column in candidates if title(table, column) not in settled]
    reasons = table.reasons_to_skip(session, unsettled) if unsettled else {}
    features = numeric = [column for column in candidates if column not in reasons]
    if report.columns is not None and report.columns != tuple(title(table, column) for column in numeric):
        finder = ColumnFinder(table)
        found = [finder.find(name, "columns") for name in report.columns]
        features = [column for column in found if column is not None]
        if None in found or not set(numeric) <= set(features):
            raise DataError(
                f"expected the numeric columns {examples(report.columns, 12)} like the first table, found "
                f"{examples([title(table, column) for column in numeric], 12) or 'none'}. Choose with `columns`"
            )
    skipped = {title(table, column): reason for column, reason in reasons.items() if reason and column not in features}
    if not features:
        found_text = "; ".join(f"{name!r}: {reason}" for name, reason in list(skipped.items())[:3])
        lack = "it has no rows" if candidates else "other options name all of its columns"
        advice = ". If each list is a series, give time_axis=1" * bool(table.lists)
        raise DataError(f"it has no column of numbers for frames ({found_text or lack}){advice}")
    report.skipped_columns |= skipped
    dated = [name for name, reason in skipped.items() if _DATED.search(reason)]
    if dated and request.time_column is None:
        advice = f"time_column={dated[0]!r} puts the rows in time order, and gives the rate and the calendar."
        report.notes.setdefault("time_column", advice)
    for name in (table.names[column] for column in features if folded(table.names[column]) in DATE_NAMES):
        report.notes.setdefault("date", f"column {name!r} holds numbers, so it is a feature. `columns` chooses.")
    return features
