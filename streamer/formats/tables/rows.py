"""Splits a sample of a text table's lines into cells, and tells which delimiter does that best."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from itertools import islice
from typing import NamedTuple

from streamer.formats.missing_values import Markers
from streamer.formats.tables.numbers import MISSING, marks_of
from streamer.text import composed, folded

_BODY_ROWS = 24
# In order of preference.
_DELIMITERS = "\t;|,"
_COMMENT = re.compile(r"^#+(?: +|$)")
# Excel's hint of the delimiter, and the fence around what was copied from Markdown.
_NOT_TABLE = re.compile(r'"?sep=.?"?[,;\t]*$|```')
_MARKS = ("#", "sep=", '"sep=', "```")
_CELL_END = re.compile(f"[{_DELIMITERS}]")
_QUOTED = re.compile(r'"[^"]*"')
# A spreadsheet's failed formulas stand for numbers, so a row of them is no header.
_ERRORS = {"#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}


class SampleRow(NamedTuple):
    """One of the first rows of a text table, from which its dialect is worked out."""

    # Counted from 0.
    line: int
    cells: list[str]
    is_comment: bool

    def kinds(self, columns: Iterable[int] | None = None) -> Counter[str]:
        return count_kinds(self.cells if columns is None else map(self.cells.__getitem__, columns))


def _kind(cell: str) -> str:
    if cell.lower() in MISSING or cell in _ERRORS:
        return "missing"
    return "number" if cell.lstrip("-").replace(".", "", 1).isdigit() or marks_of(cell) else "text"


def count_kinds(cells: Iterable[str]) -> Counter[str]:
    """Of `number`, `text` and `missing`."""
    return Counter(map(_kind, cells))


def split_lines(lines: list[str], delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line, counted from 0, and its cells. A csv.Error has that line as its second argument."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=strict)
    first = 0
    try:
        for cells in reader:
            yield first, cells
            first = reader.line_num
    except csv.Error as error:
        raise csv.Error(str(error), first) from None


def filled_rows(lines: list[str], delimiter: str, markers: Markers = ()) -> list[SampleRow]:
    """A comment is a row too, since a header may be written as one."""
    bare = [_unmarked(line) if line.startswith(_MARKS) else line for line in lines]
    return [
        SampleRow(line, [_cell(cell, markers) for cell in cells], bare[line] != lines[line])
        for line, cells in split_lines(bare, delimiter)
        if "".join(cells).strip() or (len(cells) == 1 and '"' in bare[line])
    ]


def _cell(text: str, markers: Markers) -> str:
    cell = text.strip(" \t\0")
    return "nan" if cell and cell in markers and not marks_of(cell) else cell


def starts_with_class(line: str, class_names: Set[str]) -> bool:
    """As a row of the class `#` does. Where spaces follow, only a number tells it from a comment."""
    cell, words = _CELL_END.split(line, 1)[0].strip(), line.split()
    return composed(cell) in class_names or (composed(words[0]) in class_names and any(map(marks_of, words[1:])))


def _unmarked(line: str) -> str:
    return "" if _NOT_TABLE.match(line) else _COMMENT.sub("", line)


def decimal_commas(lines: Iterable[str]) -> int:
    """The most commas in a line, if spaces set off each of them within a number, as in `Mon 1,5 2,25`. Otherwise 0."""
    counts = [0]
    for line in lines:
        words = [word for word in _QUOTED.sub("_", line).split() if "," in word]
        if not all("," in marks_of(word) and word.strip(",") == word for word in words):
            return 0
        counts.append(len(words))
    return max(counts)


def body_of(rows: list[SampleRow], names: Set[str] = frozenset()) -> list[SampleRow]:
    """The last rows that have the commonest width. Their later half is surely no title."""
    last = [row for row in rows if not row.is_comment][-_BODY_ROWS:]
    widths = Counter(len(row.cells) for row in last[len(last) // 3 :])
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    # Below a header that has the `names`, most rows may lack their last cells, if some row has them.
    headers = [row for row in rows[:-1] if names and row.cells[-1] and names <= set(map(folded, row.cells))]
    if headers and (full := len(headers[-1].cells)) > width and all(len(row.cells) != width for row in headers):
        below = [row for row in rows if row.line > headers[-1].line and not row.is_comment]
        if any(len(row.cells) == full for row in below):
            return [row._replace(cells=(row.cells + [""] * full)[:full]) for row in below[-_BODY_ROWS:]]
    return [row for row in last if len(row.cells) == width]


def choose_delimiter(lines: list[str]) -> str:
    """The one that gives the most numbers. A single column gets one that it doesn't hold."""
    filled = (line for line in reversed(lines) if line.strip() and _unmarked(line) == line)
    last = list(islice(filled, _BODY_ROWS))[::-1]
    # The numbers a row, and the rows that fit.
    scores: dict[str, tuple[float, int]] = {}
    for delimiter in _DELIMITERS + " ":
        body = body_of(filled_rows(last, delimiter)) if any(delimiter in line for line in last) else []
        if body and len(body[0].cells) > 1:
            later = body[len(body) // 2 :]
            kinds = count_kinds(cell for row in later for cell in row.cells)
            score = kinds["number"] / len(later), len(body)
            if delimiter != " " or not scores:
                scores[delimiter] = score
            elif _spaces_win(score, scores, kinds["text"] > 0) or (
                scores.keys() == {","} and decimal_commas(last[row.line] for row in later) > 1
            ):
                return delimiter
    return max(scores, key=lambda each: scores[each][0], default=";" if any("," in line for line in last) else ",")


def _spaces_win(score: tuple[float, int], others: dict[str, tuple[float, int]], leave_text: bool) -> bool:
    """Spaces are also found within cells. So they need numbers alone, or a header that commas don't split."""
    if leave_text:
        numbers, rows = others.get(",", (0, 0))
        return score[0] >= numbers == max(others.values())[0] > 0 and score[1] > rows
    return score[1] > others.get("\t", (0, 0))[1]
