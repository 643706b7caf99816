"""The one loop that reads, checks and transforms: for a resident load, a first pass, and each chunk of a stream."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array, numpy_type
from streamer.formats import Fault
from streamer.io.files import FileSession
from streamer.kernels.tiles import Integers, RowRanges, TileSet, group, starts_of, tile_sets
from streamer.store.plan import FLOAT16_FLOOR, OVERFLOW, Segment, TrackPlan, describe_value
from streamer.store.reading.reader import Advance, DeviceReader
from streamer.threads import Pool
from streamer.transforms import Conversion, Stage
from streamer.transforms.normalize import Sums

Checksums = NDArray[np.uint64]

# A conversion's kernel gets runs of at most this many frames, which threads can share evenly.
RUN_FRAMES = 1024


class Matrices(NamedTuple):
    """The float32 matrices that a track's rows pass through."""

    work: Array
    # Of the plan's `source_shapes`.
    sources: Sequence[Array]

    @property
    def of_source(self) -> "Matrices":
        return Matrices(self.sources[0], self.sources[1:])


class PassResult(NamedTuple):
    """What one pass found in some ranges of rows."""

    # For each range. The checksums of a sequence's ranges add up to the same however it is cut, on every device.
    sequences: Integers
    checksums: Checksums
    # The largest stored magnitude, if the pass went through every stage.
    peak: float
    # If asked for, that of each column. One that reaches FLOAT16_FLOOR may be understated.
    column_peaks: list[float]
    # The first of each sequence.
    faults: list[Fault]
    # Of the normalisation that the pass stopped at.
    sums: Sums | None


class _FirstFaultError(Exception):
    """Ends a pass that is not to go on after a fault."""


class TransformRunner:
    """Takes the `wanted` rows of a track through its stages in `matrices.work`, a segment at a time.

    The results go to `stored`, from row `destinations[i]` for range i. That may be that matrix itself, or None to keep
    nothing. With `summed`, only that part of each range is checked and summed as it is read. Values that `were_checked`
    aren't checked after the stages.
    """

    def __init__(
        self,
        plan: TrackPlan,
        reader: DeviceReader,
        pool: Pool,
        wanted: RowRanges,
        matrices: Matrices,
        stored: Array | None = None,
        destinations: Integers | None = None,
        summed: RowRanges | None = None,
        were_checked: bool = False,
    ) -> None:
        self._plan, self._reader, self._kernels, self._pool = plan, reader, reader.kernels, pool
        self._wanted, self._summed, self._were_checked = wanted, summed, were_checked
        self._matrices, self._work, self._stored = matrices, matrices.work, stored
        self._segments = list(
            plan.segments(wanted, wanted.start if destinations is None else destinations, len(self._work))
        )
        self._segment, self._is_read = self._segments[0], False
        self._faults: dict[str, Fault] = {}
        self._peak_bits = 0

    def run(self, stop: int, advance: Advance, ends_at_fault: bool, measures_columns: bool = False) -> PassResult:
        """One pass through the stages before `stop`. A lone segment isn't read again, but goes on where it was."""
        self._ends_at_fault, fitting = ends_at_fault, self._plan.unfitted.get(stop)
        checksums = np.zeros(len(self._wanted.rows), np.uint64)
        column_peaks = np.zeros(self._plan.widths[-1] if measures_columns else 0)
        with suppress(_FirstFaultError):
            for segment in self._segments:
                if segment is not self._segment or not self._is_read:
                    self._read(segment, advance)
                np.add.at(checksums, segment.owner, self._checksums)
                self._transform(stop)
                if measures_columns:
                    self._measure(column_peaks)
                if fitting:
                    fitting.accumulate(self._kernels, self._work, self._core)
                elif self._stored is not None and self._stored is not self._work:
                    self._cast()
        with np.errstate(over="ignore"):  # which is among the faults
            rounding = numpy_type("float32" if self._plan.dtype == "int16" else self._plan.dtype)
            peak = float(np.uint32(self._peak_bits).view(np.float32).astype(rounding))
        sums = fitting.take_sums() if fitting else None
        return PassResult(
            self._wanted.sequence, checksums, peak, column_peaks.tolist(), list(self._faults.values()), sums
        )

    def _read(self, segment: Segment, advance: Advance) -> None:
        self._segment, self._is_read, self._applied = segment, True, 0
        vars(self).pop("_core", None)
        summed = segment.core if self._summed is None else segment.core.within(self._summed.part(segment.owner))
        if conversion := self._plan.conversion:
            self._checksums, self._applied = self._convert(conversion, summed, advance), self._plan.converted
            if not self._were_checked:
                self._check(self._core)
            return
        tiles = self._core if self._summed is None else self._tiles(summed)
        for fault in self._reader.read(segment.held, self._work, self._pool, advance, self._ends_at_fault):
            self._report(fault)
        self._checksums = self._check(tiles)

    def _convert(self, conversion: Conversion, summed: RowRanges, advance: Advance) -> Checksums:
        """Compute the segment's rows from their source, as much at a time as its matrix holds.

        The checksums are those of the files' values, which are the same on every device.
        """
        source, matrices = self._plan.source, self._matrices.of_source
        lengths, capacity = source.lengths, len(matrices.work)
        parts, owner = self._segment.held.cut(
            (capacity - conversion.surplus - 2 * source.reach) // conversion.framing.hop
        )
        needed = conversion.shares(parts, lengths).widened(conversion.margin, lengths)
        shares = conversion.shares(parts.within(summed.part(owner)), lengths)
        held, destinations = needed.widened(source.reach, lengths), starts_of(parts.rows) - parts.start
        checksums = np.zeros(len(summed.rows), np.uint64)
        for chosen in group(held.rows, capacity):
            runner = TransformRunner(
                source,
                self._reader,
                self._pool,
                needed.part(chosen),
                matrices,
                summed=shares.part(chosen),
                were_checked=self._were_checked,
            )
            result = runner.run(len(source.stages), advance, self._ends_at_fault)
            for fault in result.faults:
                self._report(fault)
            np.add.at(checksums, owner[chosen], result.checksums)
            (sequences, first, frames), part = parts.part(chosen).cut(RUN_FRAMES)
            origins = starts_of(held.rows[chosen]) - held.start[chosen]
            runs = np.stack([origins[part], lengths[sequences], first, frames, destinations[chosen][part] + first], 1)
            conversion.convert(self._kernels, matrices.work, runs, sequences, self._work)
        return checksums

    @cached_property
    def _core(self) -> list[TileSet]:
        return self._tiles(self._segment.core)

    def _tiles(self, wanted: RowRanges) -> list[TileSet]:
        return list(tile_sets(wanted, self._segment.held, self._plan.tile_rows, self._plan.widths[-1]))

    def _transform(self, stop: int) -> None:
        segment = self._segment
        has_margins = segment.held.rows.sum() > segment.core.rows.sum()
        for stage in self._plan.stages[self._applied : stop]:
            cast(Stage, stage).apply(
                self._kernels, self._work, self._tiles(segment.held) if has_margins else self._core
            )
            self._applied += 1
            if not self._were_checked:
                self._check(self._core)

    def _measure(self, peaks: NDArray[np.float64]) -> None:
        """Stops once every column is large enough, which the first tile usually shows."""
        for tiles in self._core:
            for table in np.split(tiles.table(), [1]):
                if len(table) and peaks.min() < FLOAT16_FLOOR:
                    extremes = self._kernels.moments(self._work, table, len(peaks), True)[:, 2:]
                    np.fmax(peaks, np.abs(extremes).max(axis=(0, 1)), out=peaks)

    def _cast(self) -> None:
        shift = self._segment.destination - self._segment.core.start
        for tiles in self._core:
            self._kernels.cast(self._work, tiles.table(shift[tiles.owner] + tiles.ranges.start), self._stored)

    def _check(self, tile_sets: list[TileSet]) -> Checksums:
        """Report the values that can't be stored. Returns a checksum for each range of the segment."""
        plan, final = self._plan, self._applied == len(self._plan.stages)
        width, limit = plan.widths[self._applied], OVERFLOW[plan.dtype if final else "float32"]
        sums = np.zeros(len(self._segment.owner), np.uint64)
        for tiles in tile_sets:
            sequences, frames, rows = tiles.ranges
            checksums, peaks, faults = self._kernels.survey(self._work, tiles.table(frames), width, limit).T
            np.add.at(sums, tiles.owner, checksums)
            if final:
                self._peak_bits = max(self._peak_bits, int(peaks.max()))
            for tile in np.flatnonzero(faults < (rows * width).astype(np.uint64)):
                if plan.records.ids[sequences[tile]] not in self._faults:
                    row, column = divmod(int(faults[tile]), width)
                    value = float(self._work[int(tiles.row[tile]) + row, column])
                    self._report_value(int(sequences[tile]), int(frames[tile]) + row, column, value)
        return sums

    def _report_value(self, sequence: int, frame: int, column: int, value: float) -> None:
        records, place = self._plan.records, f"at {self._plan.row_noun} {frame}, column {column}"
        if self._applied:
            place += f" after {self._plan.stages[self._applied - 1].describe()}"
        else:
            with FileSession() as session:  # the value as stored, which may have been too large for float32
                value = float(records[sequence].read(session, frame, frame + 1)[0, column])
        self._report(records.fault(sequence, describe_value(value, place, self._plan.dtype)))

    def _report(self, fault: Fault) -> None:
        self._faults.setdefault(fault.id, fault)
        if self._ends_at_fault:
            raise _FirstFaultError
