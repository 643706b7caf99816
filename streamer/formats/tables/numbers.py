"""Numbers as spreadsheets spell them, parsed a column at a time."""

import re
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.formats.tables.table import Cells

MISSING = {"", "nan", "-nan", "+nan", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "-", "."}
MINUS_SIGN = "\u2212"


def _plain(mark: str) -> str:
    return rf"[-+]?(?:(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))"


def _grouped(mark: str, separators: str) -> str:
    return rf"[-+]?[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+(?:[{mark}][0-9]*)?"


_SPACES = " '\u202f"
_OTHER = {".": ",", ",": "."}
# By decimal mark. `1,234` fits both of the first kind, but only one of the second.
_ANY = {mark: f"^(?:{_plain(mark)}|{_grouped(mark, _SPACES + other)})$" for mark, other in _OTHER.items()}
_SURE = {mark: f"^(?:{_plain(mark)}|{_grouped(mark, _SPACES)})$" for mark in _OTHER}
_PATTERNS = {mark: re.compile(pattern) for mark, pattern in _ANY.items()}


def marks_of(cell: str) -> str:
    """The decimal marks with which a cell is a number: none, one or both."""
    cell = cell.replace(MINUS_SIGN, "-")
    return ("." if _PATTERNS["."].match(cell) else "") + ("," if _PATTERNS[","].match(cell) else "")


def may_be_names(rows: list[list[str]]) -> bool:
    """Whether the first row rises as channels or wavelengths do, and is unlike the rows below it."""
    first, *rest = rows
    if len(first) < 2 or not rest or not _rises(first):
        return False
    if all(map(str.isdecimal, first)) and not any(cell.lstrip("-").isdecimal() for row in rest for cell in row):
        return True
    return (len(first) >= 8 or (len(first) >= 3 and counts_from(1, first))) and not any(map(_rises, rest))


def counts_from(start: int, cells: list[str]) -> bool:
    return cells == list(map(str, range(start, start + len(cells))))


def _rises(cells: list[str]) -> bool:
    with suppress(ValueError):
        return all(a < b for a, b in pairwise(float(cell.replace(",", ".")) for cell in cells))
    return False


class ParsedNumbers(NamedTuple):
    """A column's cells as numbers."""

    # NaN for a cell that is missing or wrong.
    values: NDArray[np.float64]
    # The cells that hold something other than a number, if there are any.
    wrong: NDArray[np.bool_] | None = None


def as_mask(flags: Cells) -> NDArray[np.bool_]:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False), bool)


def _floats(cells: Cells) -> NDArray[np.float64]:
    return np.asarray(pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def trimmed(cells: Cells) -> Cells:
    return pc.utf8_trim(cells.fill_null(""), " \t\0")


def is_missing(cells: Cells) -> NDArray[np.bool_]:
    if pa.types.is_string(cells.type):
        return as_mask(pc.is_in(pc.utf8_lower(trimmed(cells)), pa.array([*MISSING, "nat"])))
    return as_mask(cells.is_null(nan_is_null=True))


def parse_plain(cells: Cells, decimal_mark: str | None) -> NDArray[np.float64] | None:
    """The quick way, for text in which every cell is a bare number."""
    with suppress(pa.ArrowInvalid):
        if decimal_mark != ",":
            return _floats(cells)
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            return _floats(pc.replace_substring(cells, ",", "."))
    return None


def parse_numbers(cells: Cells, decimal_mark: str | None) -> ParsedNumbers:
    """The column's own cells decide its decimal mark. If they don't tell, the table's does."""
    plain = parse_plain(cells, decimal_mark) if pa.types.is_string(cells.type) else _floats(cells)
    if plain is not None:
        return ParsedNumbers(plain)

    cells = pc.replace_substring(trimmed(cells), MINUS_SIGN, "-")
    fitting = {mark: as_mask(pc.match_substring_regex(cells, pattern)) for mark, pattern in _ANY.items()}
    lead = int(fitting["."].sum()) - int(fitting[","].sum())
    if lead:
        mark = "." if lead > 0 else ","
        valid = fitting[mark]
    else:
        mark = decimal_mark or "."
        valid = as_mask(pc.match_substring_regex(cells, _SURE[mark]))
    digits = pc.if_else(valid, cells, None)
    for separator in _SPACES + _OTHER[mark]:
        digits = pc.replace_substring(digits, separator, "")
    values = _floats(pc.replace_substring(digits, ",", "."))

    words = pc.utf8_lower(cells)
    if not valid.any():  # a column of flags
        true, false = (as_mask(pc.equal(words, word)) for word in ("true", "false"))
        values, valid = np.where(true | false, true, np.nan), true | false
    wrong = ~valid & ~as_mask(pc.is_in(words, pa.array(MISSING)))
    return ParsedNumbers(values, wrong if wrong.any() else None)
