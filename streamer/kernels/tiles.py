"""Ranges of rows, and the tiles that the loading kernels cut them into, with no Python loop over sequences."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.kernels.interface import Tiles

Integers = NDArray[np.int64]

# Bounds the tables that go to the device with one launch.
MAX_TILES_A_LAUNCH = 1 << 16
MAX_TABLE_VALUES = 1 << 21


class RowRanges(NamedTuple):
    """Parts of sequences: `rows` rows from row `start` of each `sequence`."""

    sequence: Integers
    start: Integers
    rows: Integers

    @classmethod
    def whole(cls, lengths: Integers) -> "RowRanges":
        return cls(np.arange(len(lengths)), np.zeros(len(lengths), np.int64), lengths)

    def part(self, chosen: slice | Integers) -> "RowRanges":
        return RowRanges(self.sequence[chosen], self.start[chosen], self.rows[chosen])

    def cut(self, most_rows: Integers | int) -> tuple["RowRanges", Integers]:
        """Smaller ranges, and the number of the range that each came from."""
        most = np.broadcast_to(most_rows, self.rows.shape)
        counts = -(-self.rows // most)
        parent = np.repeat(np.arange(len(counts)), counts)
        offset = (np.arange(len(parent)) - starts_of(counts)[parent]) * most[parent]
        rows = np.minimum(self.rows[parent] - offset, most[parent])
        return RowRanges(self.sequence[parent], self.start[parent] + offset, rows), parent

    def within(self, other: "RowRanges") -> "RowRanges":
        """What each range has in common with the same range of `other`."""
        start = np.clip(other.start, self.start, self.start + self.rows)
        return RowRanges(self.sequence, start, np.clip(other.start + other.rows, start, self.start + self.rows) - start)

    def widened(self, margin: int, lengths: Integers) -> "RowRanges":
        start = np.maximum(self.start - margin, 0)
        return RowRanges(
            self.sequence, start, np.minimum(self.start + self.rows + margin, lengths[self.sequence]) - start
        )


def starts_of(sizes: Integers) -> Integers:
    """Where each begins when they are laid end to end."""
    return np.cumsum(sizes) - sizes


def group_bounds(sizes: Integers, capacity: int) -> list[int]:
    """Of consecutive groups that each fill at most `capacity`, or hold a single item: their firsts, then their end."""
    starts, bounds = np.append(0, np.cumsum(sizes)).data, [0]
    while (first := bounds[-1]) < len(sizes):
        bounds.append(bisect_right(starts, starts[first] + capacity, first + 2) - 1)
    return bounds


def group(sizes: Integers, capacity: int) -> list[slice]:
    return list(starmap(slice, pairwise(group_bounds(sizes, capacity))))


class TileSet(NamedTuple):
    """The tiles of one launch, and where they lie in the working matrix."""

    ranges: RowRanges
    # The number of the range that each tile was cut from.
    owner: Integers
    row: Integers
    first_row: Integers
    last_row: Integers

    def table(self, argument: Integers | int = 0) -> Tiles:
        columns = np.broadcast_arrays(self.row, self.ranges.rows, self.first_row, self.last_row, argument)
        return np.stack(columns, axis=1)


def tile_sets(wanted: RowRanges, held: RowRanges, tile_rows: int, width: int) -> Iterator[TileSet]:
    """Tiles over `wanted`, each range of which lies inside the same range of `held`, the matrix's contents."""
    tiles, parent = wanted.cut(tile_rows)
    first_rows = starts_of(held.rows)
    most = max(min(MAX_TILES_A_LAUNCH, MAX_TABLE_VALUES // width), 1)
    for first in range(0, len(parent), most):
        some, owner = tiles.part(slice(first, first + most)), parent[first : first + most]
        first_row = first_rows[owner]
        yield TileSet(
            some, owner, first_row + some.start - held.start[owner], first_row, first_row + held.rows[owner] - 1
        )
