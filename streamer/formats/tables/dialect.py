"""Works out from a text table's first lines where its header and rows start, and how it spells numbers."""

import re
from collections import Counter
from typing import NamedTuple

from streamer.errors import DataError, counted
from streamer.formats.labels import USUAL_NAMES
from streamer.formats.records import ScanRequest
from streamer.formats.tables.cautions import counts_from, doubts_about_first_row
from streamer.formats.tables.columns import as_tuple, named_columns
from streamer.formats.tables.layout import from_header, given_header
from streamer.formats.tables.numbers import marks_of
from streamer.formats.tables.rows import (
    SampleRow,
    body_of,
    choose_delimiter,
    count_kinds,
    filled_rows,
    starts_with_class,
)
from streamer.text import composed, folded

# Of the columns that people add to an array's numbered ones.
_ADDED_NAMES = USUAL_NAMES - {"y"} | {"class", "id"}
_LAST_LINES = 8
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+(?:,[0-9]+)?")


class Dialect(NamedTuple):
    """How a text table is written."""

    # A space stands for any run of spaces and tabs.
    delimiter: str
    names: tuple[str, ...]
    # Lines before the first row.
    preamble: int
    decimal_mark: str | None
    ends_in_semicolon: bool


class Sniffer:
    """Works out a dialect. A guess that may cost data goes into `notes`, by kind, with its line counted from 1."""

    def __init__(self, lines: list[str], request: ScanRequest) -> None:
        named, classes = named_columns(request), request.class_names
        # Behind a space, which is no part of its cell, `#` starts no comment.
        lines = [f" {line}" if line[:1] == "#" and starts_with_class(line, classes) else line for line in lines]
        self.notes: dict[str, tuple[int, str]] = {}
        self._request, self._lines = request, lines
        self._names = {folded(name) for name in named if isinstance(name, str)}
        self._has_places = any(isinstance(name, int) for name in named)
        self._delimiter = request.delimiter or choose_delimiter(from_header(lines, request.header))
        ends = [line[-2:] for line in lines[-_LAST_LINES:] if line and self._delimiter != ";"]
        if has_semicolons := 2 * sum(end[0].isdigit() and end[1:] == ";" for end in ends) >= len(ends) > 0:
            self._lines = lines = [line.removesuffix(";") for line in lines]
        self._rows = rows = filled_rows(lines, self._delimiter, request.missing_values)
        if self._delimiter == "," and not request.delimiter and self._is_one_column(rows):
            self._delimiter, self._rows = ";", filled_rows(lines, ";", request.missing_values)
        self.body = body_of(self._rows, self._names)
        if not self.body:
            raise DataError("it has no rows" + " after `skip_rows`" * bool(request.skip_rows))
        self._width = width = len(self.body[0].cells)
        for row in self._rows:  # a header may differ from the rows by a delimiter at its end
            if not any(row.cells[width:]):
                del row.cells[width:]
        self._numeric = list(filter(self._is_numeric, range(width)))
        if isinstance(request.header, tuple):
            names, preamble = given_header(lines, self._delimiter, request.header)
        else:
            names, preamble = self._guess_header() if request.header else ([""] * width, self._rows[0].line)
        self.dialect = Dialect(self._delimiter, tuple(names), preamble, self._decimal_mark(preamble), has_semicolons)

    def _guess_header(self) -> tuple[list[str], int]:
        """The names, and the number of lines before the rows."""
        rows, header = self._rows, self._find_header() or self._find_numbered_header()
        if not header:
            fitting = list(filter(self._fits, rows))
            self._check_for_ragged_rows(rows[: rows.index(fitting[0])], fitting[0])
            is_open = self._delimiter == "," and not self._has_places and not self._request.delimiter
            for kind, doubt in doubts_about_first_row(fitting, self._lines, self._numeric, is_open):
                self._note(kind, fitting[0], doubt)
            return [""] * self._width, fitting[0].line
        self._check_titles(rows[: rows.index(header)], header)
        for row in rows[rows.index(header) + 1 :]:
            if not self._is_units(row):
                return header.cells, row.line
            self._note("units", row, "left out a row of text below the header. `header` and `skip_rows` say what it is")
        return header.cells, len(self._lines)

    def _note(self, kind: str, row: SampleRow, text: str) -> None:
        self.notes.setdefault(kind, (row.line + 1, text))

    def _fits(self, row: SampleRow) -> bool:
        return len(row.cells) == self._width and not row.is_comment

    def _is_one_column(self, rows: list[SampleRow]) -> bool:
        """With decimal commas. It shows itself by a header of one name."""
        are_numbers = [bool(_DECIMAL_COMMA.fullmatch(self._lines[row.line].strip())) for row in rows]
        first = are_numbers.index(True) if any(are_numbers) else 0
        if not first or len(rows[first - 1].cells) > 1 or not all(are_numbers[first:]):
            return False
        if all(len(row.cells) == 2 for row in rows[first:]):
            self._note("commas", rows[first], "took the commas for decimal marks, since the header has one name")
        return True

    def _is_numeric(self, column: int) -> bool:
        kinds = count_kinds(row.cells[column] for row in self.body[len(self.body) // 2 :])
        if not kinds["number"] + kinds["text"]:
            return any(marks_of(row.cells[column]) for row in self._rows if self._fits(row))
        return kinds["number"] >= kinds["text"]

    def _is_complete(self, row: SampleRow) -> bool:
        return self._fits(row) and row.kinds(self._numeric)["number"] == len(self._numeric) > 0

    def _has_class(self, row: SampleRow) -> bool:
        """Whether a row has a declared class for its label, and no other text where numbers belong."""
        request = self._request
        if row.is_comment or self._names or (request.label_column is None and request.role != "labels"):
            return False  # a header that has the names asked for is no guess
        labels = as_tuple(request.label_column)
        return any(
            composed(row.cells[place]) in request.class_names
            # Above numbers, pandas' `0,1,2` would always fit classes that are numbers.
            and not (place in self._numeric and marks_of(row.cells[place]))
            and not row.kinds(set(self._numeric) - {place})["text"]
            for place in range(self._width)
            if (place in labels if labels else place != request.id_column)
        )

    def _is_units(self, row: SampleRow) -> bool:
        if len(row.cells) != self._width or len(self._numeric) < 2:
            return False
        if row.kinds(self._numeric)["text"] < 2 and set(row.cells) - {""} != {"-"}:
            return False
        return not any(marks_of(row.cells[column].lstrip("(")[:2]) for column in self._numeric)

    def _find_header(self) -> SampleRow | None:
        rows, width = self._rows, self._width
        ends_empty = not any(row.cells[-1] for row in self.body[len(self.body) // 2 :])
        candidates: list[SampleRow] = []
        has_seen_data = False
        for place, row in enumerate(rows):
            if len(row.cells) == width - 1 and ends_empty and not candidates and row.kinds()["text"]:
                row.cells.append("")
            elif not place and len(row.cells) == width - 1 and self._has_row_names(row):
                row.cells.insert(0, "")
            if len(row.cells) != width:
                continue
            named, kinds = self._names.intersection(map(folded, row.cells)), row.kinds(self._numeric)
            if named and named == self._names:
                return row
            if self._has_class(row):
                break
            if not self._numeric and row.kinds()["text"]:  # nothing tells names from cells
                return self._find_header_among_words(row)
            if named or kinds["text"] > kinds["number"]:
                # Below details such as `rate,100`, only an empty line can announce a header.
                if not has_seen_data or (rows[place - 1].line + 1 < row.line and not kinds["number"]):
                    follows = candidates and candidates[-1].line + 1 == row.line
                    candidates = [*candidates, row] if follows or not all(row.cells[1:]) else [row]
            elif self._is_complete(row):
                has_seen_data = True
                if candidates or not row.kinds()["text"]:
                    break
        # Names differ from each other, as group names above them and units below them don't.
        ranked = candidates[::-1] if width == 1 else candidates
        return max(ranked, key=lambda row: (len(set(row.cells) - {""}), not row.is_comment), default=None)

    def _has_row_names(self, header: SampleRow) -> bool:
        """R quotes them, but not its numbers, and the header has no cell above them."""
        lines = [self._lines[row.line] for row in (header, *self.body)]
        return all(line[:1] == '"' and line.count('"') < 2 * self._width for line in lines)

    def _find_header_among_words(self, first: SampleRow) -> SampleRow | None:
        if self._has_places and not self._names:
            return first if USUAL_NAMES.intersection(map(folded, first.cells)) else None
        rows = (row for row in self._rows if len(row.cells) == self._width)
        return max(rows, key=lambda row: len(self._names.intersection(map(folded, row.cells))))

    def _find_numbered_header(self) -> SampleRow | None:
        """The header `0,1,2`, as pandas writes it for an array."""
        first, *rest = filter(self._fits, self._rows)
        numbered = [column for column in self._numeric if marks_of(first.cells[column])]
        is_above_text = counts_from(0, first.cells) and len(self._numeric) < self._width
        counts = is_above_text or counts_from(0, [first.cells[each] for each in numbered])
        if not rest or not numbered or not counts or self._has_class(first):
            return None
        has_index = not first.cells[0] and all(row.cells[0] for row in rest)
        added = [column for column, cell in enumerate(first.cells) if folded(cell) in _ADDED_NAMES]
        has_added = any(all(row.cells[column] != first.cells[column] for row in rest) for column in added)
        has_text = len(numbered) > 1 and first.kinds(self._numeric)["text"]
        has_names = has_index or is_above_text or has_added or has_text
        are_floats = not any(row.cells[column].lstrip("-").isdigit() for row in rest for column in numbered)
        if not has_names and not (are_floats and (len(numbered) > 1 or len(rest) >= 10)):
            return None
        self._note("header", first, "took the numbers for the names of the columns. `header` says if they are")
        return first

    def _check_titles(self, titles: list[SampleRow], header: SampleRow) -> None:
        for row in titles:
            # It might have been a row, or the real header.
            is_full = self._fits(row) and len(set(row.cells) - {""}) == self._width and not row.kinds()["number"]
            if self._is_complete(row) or (is_full and (self._width > 1 or row.line + 1 == header.line)):
                self._note(
                    "title",
                    row,
                    f"took {self._lines[row.line][:40]!r} for a title. `header` and `skip_rows` say what it is",
                )

    def _check_for_ragged_rows(self, above: list[SampleRow], first: SampleRow) -> None:
        """With no header, a title is text, and not the line of names that the rows should have matched."""
        for row in above:
            if not row.is_comment and (not row.kinds()["text"] or (row is above[-1] and len(row.cells) > 1)):
                found = f"line {row.line + 1} has {counted(len(row.cells), 'cell')}, but line {first.line + 1}"
                raise DataError(
                    f"{found} has {self._width}. `skip_rows` leaves out titles, and `header` names a header"
                )

    def _decimal_mark(self, preamble: int) -> str | None:
        cells = [row.cells[column] for row in self.body if row.line >= preamble for column in self._numeric]
        if "," not in "".join(cells):
            return "." if any(marks_of(cell) == "." for cell in cells if "." in cell) else None
        marks = Counter(marks_of(cell) for cell in cells if "," in cell or "." in cell)
        # Semicolons go with decimal commas. A single column has shown none, unless its commas were reported.
        has_semicolons = self._delimiter == ";" and (self._width > 1 or "commas" in self.notes)
        if marks[","] > marks["."] or (not marks["."] and has_semicolons):
            return ","
        return "." if marks["."] else None
