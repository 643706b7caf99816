"""Runs the passes that read, check and transform a corpus's frames.

Float32 frames are transformed in place, in the store itself. Half-precision frames pass through a float32
workspace of bounded size, a segment at a time; a corpus of several segments is read again for each
normalisation that has to be fitted.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamer.corpus import Contents, Ledger
from streamer.device import Array, Device, numpy_type
from streamer.formats import Session
from streamer.kernels import Kernels
from streamer.store.pieces import Pieces, TileSet, group, tile_sets
from streamer.store.reader import FrameReader
from streamer.store.stages import NormalizeStage, Stage

WORKSPACE_BYTES = 256 << 20
TILE_VALUES = 1 << 15

# The smallest magnitude that rounds to infinity in each type.
OVERFLOW = {"float32": np.inf, "float16": 65520.0, "bfloat16": (2 - 2**-8) * 2.0**127}


class Segment(NamedTuple):
    """What the workspace holds at once: `core`, with the margins that filters need."""

    core: Pieces
    held: Pieces


class FrameBuilder:
    def __init__(
        self,
        contents: Contents,
        stages: list[Stage],
        dtype: str,
        device: Device,
        kernels: Kernels,
        ledger: Ledger,
    ) -> None:
        self._contents, self._stages, self._dtype = contents, stages, dtype
        self._device, self._kernels, self._ledger = device, kernels, ledger
        self._widths = [contents.records[0].width, *(stage.width for stage in stages)]
        self._tile_rows = min(max(TILE_VALUES // self._widths[-1], 8), 2048)
        self._segments = self._plan_segments()
        self._reader = FrameReader(contents.records, device, kernels)
        self._checksums = np.zeros(len(contents.records), np.uint64)
        self._peak_bits = 0

    def _plan_segments(self) -> list[Segment]:
        lengths = self._contents.records.rows
        whole = Pieces.whole(lengths)
        margin = sum(stage.reach for stage in self._stages)
        capacity = max(WORKSPACE_BYTES // (4 * self._widths[-1]), 2 * margin + self._tile_rows)
        if self._dtype == "float32" or lengths.sum() <= capacity:
            return [Segment(whole, whole)]
        # Cutting between tiles keeps the statistics independent of the workspace's size.
        core = whole.cut((capacity - 2 * margin) // self._tile_rows * self._tile_rows)[0]
        held = core.widened(margin, lengths)
        return [Segment(core.part(chosen), held.part(chosen)) for chosen in group(held.rows, capacity)]

    @property
    def bytes_read(self) -> int:
        return self._reader.bytes_read

    @property
    def checksum(self) -> str:
        """Of the frames as read, and so the same on every device."""
        return hashlib.sha256(self._checksums.tobytes()).hexdigest()[:16]

    @property
    def peak(self) -> float:
        """The largest stored magnitude."""
        return float(np.uint32(self._peak_bits).view(np.float32).astype(numpy_type(self._dtype)))

    def build(self, progress: Callable[[int, int], object]) -> Array | None:
        """The stored frames, or None if the ledger has gained faults."""
        shape = (int(self._contents.starts[-1]), self._widths[-1])
        work = frames = self._device.empty(shape, numpy_type(self._dtype))
        held_rows = [int(segment.held.rows.sum()) for segment in self._segments]
        if self._dtype != "float32":
            work = self._device.empty((max(held_rows), shape[1]), np.float32)

        # Each pass stops before a stage that needs fitting, and the last goes to the end.
        unfitted = {i: s for i, s in enumerate(self._stages) if isinstance(s, NormalizeStage) and not s.moments}
        stops = [*unfitted, len(self._stages)]
        stays_loaded = len(self._segments) == 1
        total, done = sum(held_rows) * (1 if stays_loaded else len(stops)), 0

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            progress(done, total)

        known_faults, applied = len(self._ledger.reasons), 0
        for stop in stops:
            for segment in self._segments:
                core = self._tiles(segment.core, segment)
                if stop == stops[0] or not stays_loaded:
                    self._reader.read(segment.held, work, self._ledger.report, advance)
                    self._survey(work, core, 0, first_pass=stop == stops[0])
                    applied = 0
                held = core if stays_loaded else self._tiles(segment.held, segment)
                for stage in self._stages[applied:stop]:
                    stage.apply(self._kernels, work, held)
                    applied += 1
                    self._survey(work, core, applied)
                if stop in unfitted:
                    unfitted[stop].accumulate(self._kernels, work, core)
                elif work is not frames:
                    for tiles in core:
                        destination = self._contents.starts[tiles.pieces.sequence] + tiles.pieces.start
                        self._kernels.cast(work, tiles.table(destination), frames)
            if len(self._ledger.reasons) > known_faults:
                return None
            if stop in unfitted:
                unfitted[stop].finish_fitting()
        self._device.synchronize()
        return frames

    def _tiles(self, wanted: Pieces, segment: Segment) -> list[TileSet]:
        return list(tile_sets(wanted, segment.held, self._tile_rows, self._widths[-1]))

    def _survey(self, work: Array, core: list[TileSet], applied: int, first_pass: bool = False) -> None:
        final = applied == len(self._stages)
        width, limit = self._widths[applied], OVERFLOW[self._dtype if final else "float32"]
        for tiles in core:
            sequences, frames, rows = tiles.pieces
            checksums, peaks, faults = self._kernels.survey(work, tiles.table(frames), width, limit).T
            if first_pass:
                np.add.at(self._checksums, sequences, checksums)
            if final:
                self._peak_bits = max(self._peak_bits, int(peaks.max()))
            for tile in np.flatnonzero(faults < (rows * width).astype(np.uint64)):
                if self._contents.records.ids[sequences[tile]] not in self._ledger.reasons:
                    row, column = divmod(int(faults[tile]), width)
                    value = float(work[int(tiles.row[tile]) + row, column])
                    self._report_value(int(sequences[tile]), int(frames[tile]) + row, column, value, applied)

    def _report_value(self, sequence: int, frame: int, column: int, value: float, applied: int) -> None:
        records = self._contents.records
        place = f"at frame {frame}, column {column}"
        if applied:
            place += f" after {self._stages[applied - 1].describe()}"
        else:
            with Session() as session:  # the value as stored, which may have been too large for float32
                value = float(records[sequence].read(session, frame, frame + 1)[0, column])
        if np.isfinite(value):
            narrow = self._dtype if abs(value) <= float(np.finfo(np.float32).max) else "float32"
            problem = f"{value:g} {place} overflows {narrow}. Scale or normalize the frames, or use a wider dtype"
        else:
            problem = f"expected finite values, found {'NaN' if np.isnan(value) else 'infinity'} {place}"
        self._ledger.report(records.fault(sequence, problem))
