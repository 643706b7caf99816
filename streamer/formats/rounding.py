"""Finds a column whose values float32 can't tell apart, as with Unix times."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.arrays import as_float32
from streamer.formats.records import ByteLayout, Records
from streamer.formats.sequential import pieces_of
from streamer.io.files import FileSession

_COMPARED_ROWS = 1000
# Smaller relative differences are float64's own rounding.
_NOISE = 1e-15
# A column that spans this share of its magnitude keeps its shape in float32, even where it levels off.
_AMPLE_SPAN = 0.1


class LostChange(NamedTuple):
    """A column's place, and what float32 does to it in words."""

    column: int
    problem: str


def lost_change(by_column: NDArray[Any]) -> LostChange | None:
    """Of the first column in which float32 loses over a quarter of the changes from one row to the next."""
    values = by_column[:, :_COMPARED_ROWS].astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        changes = np.abs(np.diff(values)) > _NOISE * np.abs(values[:, 1:])
        lost = changes & (np.diff(as_float32(values)) == 0)
        spans = np.fmax.reduce(values, axis=1, initial=-np.inf) - np.fmin.reduce(values, axis=1, initial=np.inf)
        lost &= spans[:, None] < _AMPLE_SPAN * np.abs(values[:, 1:])
    for column in np.flatnonzero(4 * lost.sum(1) > changes.sum(1)).tolist():
        before, after = values[column, lost[column].argmax() :][:2]
        return LostChange(column, f"float32 can't tell {before:.16g} from {after:.16g}")
    return None


def lost_change_at_start(records: Records) -> LostChange | None:
    """In the first rows of the first record. Whoever reads them all reports their faults."""
    if records[0].codec.byte_layout == ByteLayout.NONE:
        with suppress(DataError, StopIteration), FileSession() as session:
            return lost_change(next(pieces_of(session, records, range(1)))[2].T)
    return None
