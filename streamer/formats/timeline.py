"""The times of a table's rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass
class Timeline:
    """When each row of a table was recorded, with the rows sorted by sequence and then by time."""

    # Dates as datetime64, in UTC where a zone is given; or numbers.
    instants: NDArray[Any]
    # Of dates: what the local clock showed.
    clock: NDArray[np.datetime64] | None
    # Whether a row has a time, and comes after another of its sequence.
    follows: NDArray[np.bool_]
    # Where each row lies in the file, as `row_noun` counts.
    places: NDArray[np.int64]
    row_noun: str

    @cached_property
    def intervals(self) -> NDArray[np.float64]:
        """The seconds from the row before to each row, or NaN at a sequence's start."""
        differences = np.diff(self.instants, prepend=self.instants[:1])
        seconds = differences if self.clock is None else differences / np.timedelta64(1, "s")
        return np.where(self.follows, seconds.astype(np.float64), np.nan)

    @property
    def rounding(self) -> float:
        """How far an interval may be off because the times are floats."""
        return 2 * float(np.spacing(np.abs(self.instants).max())) if self.instants.dtype.kind == "f" else 0.0

    @property
    def is_reordered(self) -> bool:
        return bool((np.diff(self.places) < 0)[self.follows[1:]].any())

    def describe(self, row: int) -> str:
        time = self.instants[row] if self.clock is None else self.clock[row].astype("M8[us]").item()
        return f"{time} at {self.row_noun} {self.places[row]:,}"
