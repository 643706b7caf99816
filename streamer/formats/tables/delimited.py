"""CSV, TSV and other text tables. pyarrow splits the blocks that are regular, and the csv module the others."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamer.errors import DataError, counted
from streamer.formats.limits import MAX_WIDTH, check_shape
from streamer.formats.missing_values import Markers
from streamer.formats.records import ScanRequest
from streamer.formats.tables.columns import DATE_START
from streamer.formats.tables.dialect import Dialect, Sniffer
from streamer.formats.tables.layout import SAMPLE_LINES, TextLines
from streamer.formats.tables.numbers import marks_of, parse_numbers, without_markers
from streamer.formats.tables.rows import split_lines, starts_with_class
from streamer.formats.tables.table import Cells, RowBlock
from streamer.io.files import File, FileSession
from streamer.io.limits import MAX_LINE_BYTES
from streamer.text import composed

_CONFIRMING_ROWS = 4
_BASIC_DATE = re.compile(r"(?:19|20)\d{6}\b")
_LIST_START = re.compile(r"\[ *[-+.0-9][^\]]*\]$")
_SPACES = re.compile(r"[ \t]+")
# pandas adds one each time that it reads and writes a table.
_SAVED_INDEX = re.compile(r"Unnamed: 0(?:\.[0-9]+)*")
_TOTAL = re.compile(r'[\s,;|"]*((?:grand )?totals?|sum|summe|gesamt|mean|average)[:"]*[\s,;|]', re.IGNORECASE)


@dataclass(frozen=True)
class TextTable:
    """A table whose cells are set off by a delimiter."""

    lines: TextLines
    # What it was opened with.
    options: tuple[object, ...]
    dialect: Dialect
    has_rows: bool
    class_names: frozenset[str]
    missing_values: Markers
    lists: frozenset[int]
    dated: frozenset[int]

    row_noun = "line"

    @classmethod
    def open(cls, session: FileSession, file: File, request: ScanRequest, likely: Dialect | None) -> Self:
        """`likely` is the dialect of the table before."""
        source, header_end = TextLines.of(file, request), max(request.header) if type(request.header) is tuple else 0
        lines, has_more = source.sample(session, SAMPLE_LINES + header_end)
        long = (line for line in lines if len(line) > MAX_WIDTH and not request.time_axis)
        check_shape(0, max((line.count(delimiter) for line in long for delimiter in ",;\t|"), default=0))
        try:
            sniffer = _confirm(likely, lines, request) or Sniffer(lines, request)
        except csv.Error as error:
            raise _unreadable(error, 1) from None
        dialect = sniffer.dialect
        check_shape(0, len(dialect.names))
        for kind, (line, note) in sniffer.notes.items():
            request.report.notes.setdefault(kind, f"{file.path}, line {line}: {note}.")
        cells = [cell for row in sniffer.body[-3:] for cell in enumerate(row.cells[: len(dialect.names)])]
        lists = frozenset(column for column, cell in cells if _LIST_START.match(cell))
        dated = frozenset(column for column, cell in cells if DATE_START.match(cell) or _BASIC_DATE.match(cell))
        has_rows, markers = dialect.preamble < len(lines) or has_more, request.missing_values
        return cls(source, layout_of(request), dialect, has_rows, request.class_names, markers, lists, dated)

    @property
    def names(self) -> tuple[str, ...]:
        return self.dialect.names

    @property
    def decimal_mark(self) -> str | None:
        return self.dialect.decimal_mark

    def blocks(self, session: FileSession, wanted: Sequence[int], notes: dict[str, str]) -> Iterator[RowBlock]:
        for line, text in self._texts(session, notes):
            yield self._split_regular(text, line, wanted) or self._split(text, line, wanted, notes)

    def _texts(self, session: FileSession, notes: dict[str, str]) -> Iterator[tuple[int, str]]:
        """Whole rows with no line end after the last, and the number of their first line."""
        line, held = 1, ""
        for block in self.lines.blocks(session):
            block = block.replace(";\n", "\n") if self.dialect.ends_in_semicolon else block
            if line <= self.dialect.preamble:
                *skipped, block = block.split("\n", self.dialect.preamble + 1 - line)
                line += len(skipped)
            # What is held ends at a row's end unless a quote is open. Its last row may be the file's last.
            cut = held.rfind("\n", 0, self._end_of_rows(held))
            if cut > 0 and (held.count('"', 0, cut) % 2 == 0 or len(held) > MAX_LINE_BYTES // 4):
                yield line, held[:cut]
                line, held = line + held.count("\n", 0, cut + 1), held[cut + 1 :]
            if len(held) > MAX_LINE_BYTES:
                raise DataError(f"over {MAX_LINE_BYTES >> 20} MiB of empty rows follow line {line:,}")
            held += block
        held = held[: self._end_of_rows(held)].removesuffix("\n```")
        rest, _, last = held.rpartition("\n")
        if rest and (total := _TOTAL.match(last)) and total[1] not in rest and not self._names_a_class(last):
            place = f"{self.lines.file.path}, line {line + held.count(chr(10))}"
            notes.setdefault(
                "total", f"{place}: left out the row {total[1]!r} as a total. If it is a class, list it in `classes`."
            )
            held = rest[: self._end_of_rows(rest + "\n")]
        if held:
            yield line, held

    def _names_a_class(self, line: str) -> bool:
        """Not by a number, which may as well be the total of a column of class ids."""
        with suppress(csv.Error):
            cells = (composed(cell.strip()) for _, row in split_lines([line], self.dialect.delimiter) for cell in row)
            return any(cell in self.class_names and not marks_of(cell) for cell in cells)
        return False

    def _end_of_rows(self, text: str) -> int:
        """Where the last line that holds something ends."""
        filled = len(text.rstrip(self._blanks + "\n"))
        return text.index("\n", filled) if filled else 0

    @property
    def _blanks(self) -> str:
        # In a single column, quotes are how an empty cell differs from an empty line.
        return " \t" + self.dialect.delimiter + '"' * (len(self.names) > 1)

    def _split_regular(self, text: str, line: int, wanted: Sequence[int]) -> RowBlock | None:
        delimiter = self.dialect.delimiter
        if delimiter == " " and '"' not in text and ("  " in text or "\t" in text or " \n" in text or "\n " in text):
            text = _SPACES.sub(" ", text).replace(" \n", "\n").replace("\n ", "\n").strip(" ")
        if '"' in text and (' "' in text or text.count('"') % 2):
            return None
        if re.search(f"\n[{re.escape(self._blanks)}]*\n", f"\n{text}\n"):
            return None
        data, names = text.encode(), list(map(str, range(len(self.names))))
        chosen = [names[column] for column in wanted]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data + b"\n"),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=delimiter),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(chosen, pa.string()), include_columns=chosen),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != data.count(b"\n") + 1:
            return None
        columns = dict(zip(wanted, (column.combine_chunks() for column in table.columns), strict=True))
        return RowBlock(columns, np.arange(line, line + table.num_rows))

    def _split(self, text: str, line: int, wanted: Sequence[int], notes: dict[str, str]) -> RowBlock:
        width, lines = len(self.names), text.split("\n")
        # A row may lack last cells that aren't wanted. Between spaces, though, any empty cell looks absent.
        needed = max(wanted, default=0) + 1 if any(self.names) and self.dialect.delimiter != " " else width
        rows, places, blank = [], [], []
        try:
            for place, cells in split_lines(lines, self.dialect.delimiter, strict=True):
                is_blank = not lines[place].strip(self._blanks)
                is_comment = len(cells) != width and lines[place][:1] == "#"
                if line + place - 1 in self.lines.skipped:
                    continue
                if (is_blank and width > 1 and len(cells) < 2) or (
                    is_comment and not starts_with_class(lines[place], self.class_names)
                ):
                    continue
                if not is_blank and (len(cells) < needed or "".join(cells[width:]).strip()):
                    raise DataError(
                        f"line {line + place:,} has {counted(len(cells), 'cell')}, but the table has "
                        f"{counted(width, 'column')}: {lines[place][:60]!r}. `skip_rows` leaves lines out"
                    )
                rows.append([""] * width if is_blank else cells)
                places.append(line + place)
                blank.append(is_blank)
        except csv.Error as error:
            raise _unreadable(error, line) from None
        short = [place for place, cells in zip(places, rows, strict=True) if len(cells) < width]
        if short and any(len(cells) == width and marks_of(cells[-1].strip()) for cells in rows):
            doubt = (
                "took the cells that it lacks for its last ones. If they aren't, its numbers are in the wrong columns"
            )
            notes.setdefault("short", f"{self.lines.file.path}, line {short[0]:,}: {doubt}. `skip_rows` leaves it out.")
        columns = {column: pa.array([cells[column] for cells in rows], pa.string()) for column in wanted}
        return RowBlock(columns, np.array(places, np.int64), np.array(blank) if any(blank) else None)

    def reasons_to_skip(self, session: FileSession, candidates: Sequence[int]) -> dict[int, str]:
        """Each column is judged by most of the first cells that it has, so that a typo doesn't make it text."""
        reasons: dict[int, str] = {}
        undecided = list(candidates)
        for block in self.blocks(session, candidates, {}):
            verdicts = {column: self._judge(column, block.columns[column]) for column in undecided}
            reasons |= {column: verdict for column, verdict in verdicts.items() if verdict}
            if not (undecided := [column for column, verdict in verdicts.items() if verdict is None]):
                break
        return reasons | {column: "it is empty" if self.names[column] else "" for column in undecided}

    def _judge(self, column: int, cells: Cells) -> str | None:
        """The reason to skip a column, which is empty if there is none; or None if the cells don't tell."""
        words = tuple(marker for marker in self.missing_values if isinstance(marker, str) and not marks_of(marker))
        values, wrong = parse_numbers(without_markers(cells, words, self.decimal_mark), self.decimal_mark)
        filled = np.flatnonzero(~np.isnan(values))
        if wrong is not None and wrong.sum() > len(filled):
            example = cells[int(wrong.argmax())].as_py().strip()[:40]
            return "" if marks_of(example) else f"it holds text, such as {example!r}"  # `1,234` is a fault
        if not len(filled):
            return None
        if cells[int(filled[0])].as_py().strip(" \t\0").lower() in ("true", "false"):
            return "it holds true and false"
        name = self.names[column]
        is_unnamed = _SAVED_INDEX.fullmatch(name) if name else not column and any(self.names)
        if is_unnamed and (values[filled] % 1 == 0).all():
            return "it has no name, like the numbers of the rows"
        return ""


def layout_of(request: ScanRequest) -> tuple[object, ...]:
    return request.header, request.skip_rows, request.delimiter, request.encoding


def _confirm(likely: Dialect | None, lines: list[str], request: ScanRequest) -> Sniffer | None:
    """A few lines do if they show the same header and dialect, which matters in a folder of small tables."""
    if likely is None or not all(likely.names):
        return None
    with suppress(DataError, csv.Error):
        sniffer = Sniffer(lines[: likely.preamble + _CONFIRMING_ROWS], request)
        if sniffer.dialect == likely:
            return sniffer
    return None


def _unreadable(error: csv.Error, first_line: int) -> DataError:
    return DataError(f"line {first_line + error.args[1]:,}: a quote is out of place or never closed ({error.args[0]})")
