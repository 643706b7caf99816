"""Reads, checks and transforms frames in a float32 matrix, a segment at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.corpus import Contents
from streamer.device import Array, Device, numpy_type
from streamer.formats import Fault, Records
from streamer.io.files import FileSession
from streamer.kernels import Kernels
from streamer.store.pieces import Integers, Pieces, TileSet, group, tile_sets
from streamer.store.reader import Advance, FrameReader, Runs
from streamer.store.stages import NormalizeStage, Stage
from streamer.threads import Pool

TILE_VALUES = 1 << 15

# The smallest magnitude that rounds to infinity in each type.
OVERFLOW = {"float32": np.inf, "float16": 65520.0, "bfloat16": (2 - 2**-8) * 2.0**127}


class Segment(NamedTuple):
    """What the matrix holds at once: `core`, with the margins that filters need."""

    core: Pieces
    held: Pieces
    # For each piece: which of the wanted ones it is a part of, and the row of the result where it belongs.
    owner: Integers
    destination: Integers


@dataclass
class Recipe:
    """How a corpus's files become stored frames."""

    contents: Contents
    # The corpus's records, or spooled copies of them.
    readable: Records
    stages: list[Stage]
    dtype: str
    device: Device
    kernels: Kernels

    @cached_property
    def widths(self) -> list[int]:
        """As read, then after each stage."""
        return [self.readable[0].width, *(stage.width for stage in self.stages)]

    @property
    def reach(self) -> int:
        """The frames on each side that a transformed frame depends on."""
        return sum(stage.reach for stage in self.stages)

    @property
    def tile_rows(self) -> int:
        return min(max(TILE_VALUES // self.widths[-1], 8), 2048)

    @property
    def unfitted(self) -> dict[int, NormalizeStage]:
        return {i: s for i, s in enumerate(self.stages) if isinstance(s, NormalizeStage) and not s.moments}

    def capacity(self, memory: int) -> int:
        """The rows of a matrix of about this many bytes."""
        return max(memory // (4 * self.widths[-1]), 2 * self.reach + self.tile_rows)

    def widened(self, pieces: Pieces) -> Pieces:
        return pieces.widened(self.reach, self.readable.rows)

    def segments(self, wanted: Pieces, destinations: Integers, capacity: int | None) -> Iterator[Segment]:
        """Of at most `capacity` rows each."""
        if capacity is None or self.widened(wanted).rows.sum() <= capacity:
            yield Segment(wanted, self.widened(wanted), np.arange(len(destinations)), destinations)
            return
        # Cutting between tiles keeps the statistics independent of the capacity.
        core, owner = wanted.cut((capacity - 2 * self.reach) // self.tile_rows * self.tile_rows)
        for chosen in group(self.widened(core).rows, capacity):
            some, owners = core.part(chosen), owner[chosen]
            yield Segment(some, self.widened(some), owners, destinations[owners] + some.start - wanted.start[owners])


class Workbench:
    """Takes one segment at a time through the stages. Faults go to `report`, each sequence's first only."""

    def __init__(
        self,
        recipe: Recipe,
        reader: FrameReader,
        pool: Pool,
        report: Callable[[Fault], None],
        only_checksums: NDArray[np.bool_] | None = None,
    ) -> None:
        """For values that have been checked before, `only_checksums` says which wanted pieces still need theirs."""
        self._only_checksums = only_checksums
        self._recipe, self._reader, self._pool, self._report = recipe, reader, pool, report
        self._kernels = recipe.kernels
        self._reported: set[str] = set()
        self._peak_bits = 0

    @property
    def peak(self) -> float:
        """The largest stored magnitude so far."""
        with np.errstate(over="ignore"):  # which has been reported
            return float(np.uint32(self._peak_bits).view(np.float32).astype(numpy_type(self._recipe.dtype)))

    def read(self, segment: Segment, work: Array, advance: Advance, labels: Runs | None = None) -> NDArray[np.uint64]:
        """Returns a checksum for each piece. Those of a sequence's pieces add up to the same however it is cut."""
        self._segment, self._work, self._applied = segment, work, 0
        vars(self).pop("_core", None)
        self._reader.read(segment.held, work, self._pool, self._report_once, advance, labels)
        if self._only_checksums is None:
            return self._survey(self._core)
        if not (chosen := self._only_checksums[segment.owner]).any():
            return np.zeros(len(chosen), np.uint64)
        return self._survey(self._tiles(segment.core._replace(rows=segment.core.rows * chosen)))

    @cached_property
    def _core(self) -> list[TileSet]:
        return self._tiles(self._segment.core)

    def transform(self, stop: int) -> None:
        """Apply the stages before `stop` that haven't been yet."""
        segment = self._segment
        has_margins = segment.held.rows.sum() > segment.core.rows.sum()
        for stage in self._recipe.stages[self._applied : stop]:
            stage.apply(self._kernels, self._work, self._tiles(segment.held) if has_margins else self._core)
            self._applied += 1
            if self._only_checksums is None:
                self._survey(self._core)

    def accumulate(self, stage: NormalizeStage) -> None:
        stage.accumulate(self._kernels, self._work, self._core)

    def cast(self, frames: Array) -> None:
        shift = self._segment.destination - self._segment.core.start
        for tiles in self._core:
            self._kernels.cast(self._work, tiles.table(shift[tiles.owner] + tiles.pieces.start), frames)

    def _tiles(self, wanted: Pieces) -> list[TileSet]:
        return list(tile_sets(wanted, self._segment.held, self._recipe.tile_rows, self._recipe.widths[-1]))

    def _survey(self, tile_sets: list[TileSet]) -> NDArray[np.uint64]:
        recipe, final = self._recipe, self._applied == len(self._recipe.stages)
        width, limit = recipe.widths[self._applied], OVERFLOW[recipe.dtype if final else "float32"]
        sums = np.zeros(len(self._segment.owner), np.uint64)
        for tiles in tile_sets:
            sequences, frames, rows = tiles.pieces
            checksums, peaks, faults = self._kernels.survey(self._work, tiles.table(frames), width, limit).T
            np.add.at(sums, tiles.owner, checksums)
            if final:
                self._peak_bits = max(self._peak_bits, int(peaks.max()))
            for tile in np.flatnonzero(faults < (rows * width).astype(np.uint64)):
                if recipe.readable.ids[sequences[tile]] not in self._reported:
                    row, column = divmod(int(faults[tile]), width)
                    value = float(self._work[int(tiles.row[tile]) + row, column])
                    self._report_value(int(sequences[tile]), int(frames[tile]) + row, column, value)
        return sums

    def _report_value(self, sequence: int, frame: int, column: int, value: float) -> None:
        records = self._recipe.contents.records
        place = f"at frame {frame}, column {column}"
        if self._applied:
            place += f" after {self._recipe.stages[self._applied - 1].describe()}"
        else:
            with FileSession() as session:  # the value as stored, which may have been too large for float32
                value = float(records[sequence].read(session, frame, frame + 1)[0, column])
        self._report_once(records.fault(sequence, describe_value(value, place, self._recipe.dtype)))

    def _report_once(self, fault: Fault) -> None:
        if fault.id not in self._reported:
            self._reported.add(fault.id)
            self._report(fault)


def describe_value(value: float, place: str, dtype: str) -> str:
    """Why it can't be stored."""
    if not np.isfinite(value):
        return f"expected finite values, found {'NaN' if np.isnan(value) else 'infinity'} {place}"
    narrow = dtype if abs(value) <= float(np.finfo(np.float32).max) else "float32"
    return f"{value:g} {place} overflows {narrow}. Scale or normalize the frames, or use a wider dtype"
