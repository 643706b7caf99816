"""Numbers as spreadsheets spell them, parsed a column at a time."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.formats.missing_values import Markers, is_marker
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


def is_list(kind: pa.DataType) -> bool:
    return type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def without_markers(cells: Cells, markers: Markers, decimal_mark: str | None) -> Cells:
    """The cells, with nulls in place of `missing_values`."""
    if not markers:
        return cells
    if is_list(cells.type):
        offsets = np.append(0, np.cumsum(pc.list_value_length(cells).fill_null(0).to_numpy()))
        values = without_markers(cells.flatten(), markers, decimal_mark)
        return pa.LargeListArray.from_arrays(offsets, values, mask=cells.is_null())
    if pa.types.is_string(cells.type):
        words = pa.array([marker for marker in markers if isinstance(marker, str)], pa.string())
        cells = pc.if_else(pc.is_in(trimmed(cells), words), None, cells)
        numbers = parse_numbers(cells, decimal_mark).values
    elif pa.types.is_floating(cells.type):
        numbers = cells.to_numpy(zero_copy_only=False)
    elif pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type):
        numbers = _floats(cells)
    else:
        return cells
    return cells.take(pa.array(np.arange(len(cells)), mask=is_marker(numbers, markers)))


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
