"""What the two kinds of table have in common."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamer.io.files import FileSession

# A pyarrow array, with a cell for each row.
Cells = Any


class RowBlock(NamedTuple):
    """Some consecutive rows of a table."""

    columns: dict[int, Cells]
    # Where each lies in the file, as `Table.row_noun` counts.
    places: NDArray[np.int64]
    # The rows that have nothing at all, if there are any.
    blank: NDArray[np.bool_] | None = None

    def without(self, rows: NDArray[np.bool_]) -> "RowBlock":
        """`rows` include the blank ones."""
        return RowBlock({number: cells.filter(~rows) for number, cells in self.columns.items()}, self.places[~rows])


class Table(Protocol):
    """A text table or a Parquet file. It is small and pickles, since a corpus keeps it to parse the file again."""

    @property
    def names(self) -> tuple[str, ...]:
        """Of the columns. Those without one have the empty name."""

    @property
    def has_rows(self) -> bool: ...

    @property
    def row_noun(self) -> str: ...

    @property
    def decimal_mark(self) -> str | None:
        """What the table's numbers mostly use, if they tell."""

    @property
    def lists(self) -> frozenset[int]:
        """The columns that have a list in each cell."""

    @property
    def dated(self) -> frozenset[int]:
        """The columns that may hold dates."""

    def blocks(self, session: FileSession, wanted: Sequence[int], notes: dict[str, str]) -> Iterator[RowBlock]: ...

    def reasons_to_skip(self, session: FileSession, candidates: Sequence[int]) -> dict[int, str]:
        """For the columns that aren't features by default. The reason is empty if nothing is lost."""
