"""Reads, checks and transforms one chunk of a streamed store."""

from collections.abc import Callable

import numpy as np

from streamer.errors import DataError
from streamer.formats import Fault
from streamer.store.direct import reader_for
from streamer.store.pieces import Integers, Pieces, starts_of
from streamer.store.reader import Runs
from streamer.store.streaming import STAGING_TWENTIETHS, ChunkBuffer, FrameStream
from streamer.store.workbench import Workbench
from streamer.threads import Pool


class ChunkFiller:
    """Fills buffers, on the device's side stream."""

    def __init__(self, stream: FrameStream) -> None:
        self._stream = stream
        self._reader = reader_for(stream.recipe, stream.budget * STAGING_TWENTIETHS // 20, stream.bytes_read.add)

    def fill(
        self, buffer: ChunkBuffer, first: Integers, last: Integers, pool: Pool, under_way: Callable[[], object]
    ) -> tuple[Integers, float]:
        """Bring in these runs of the corpus's frames. Returns the row at which each begins, and their peak."""
        recipe, (frames, labels) = self._stream.recipe, buffer.arrays()
        starts, work = recipe.contents.starts, frames if recipe.dtype == "float32" else buffer.workspace
        assert work is not None
        sequences = np.searchsorted(starts, first, side="right") - 1
        wanted = Pieces(sequences, first - starts[sequences], last + 1 - first)
        held = recipe.widened(wanted)
        if held.rows.sum() > len(frames):  # the kernels check no bounds
            raise AssertionError(f"a chunk of {held.rows.sum():,} rows was planned for a buffer of {len(frames):,}")
        rows = starts_of(held.rows) + wanted.start - held.start
        is_whole, checksums = wanted.rows == recipe.readable.rows[sequences], np.zeros(len(rows), np.uint64)
        bench = Workbench(recipe, self._reader, pool, _refuse, is_whole if self._stream.is_checked else None)

        label_runs = None
        if recipe.contents.labels is not None:
            begin = starts[sequences] + held.start
            apart = begin[1:] != (begin + held.rows)[:-1]
            runs = begin[np.append(True, apart)], (begin + held.rows)[np.append(apart, True)]
            label_runs = Runs(np.ascontiguousarray(recipe.contents.labels), *runs, labels)

        buffer.follow_readers()
        for segment in recipe.segments(wanted, rows, None if work is frames else len(work)):
            np.add.at(checksums, segment.owner, bench.read(segment, work, lambda _: under_way(), label_runs))
            label_runs = None
            bench.transform(len(recipe.stages))
            if work is not frames:
                bench.cast(frames)
        for sequence in sequences[is_whole & (checksums != self._stream.checksums[sequences])].tolist():
            _refuse(recipe.readable.fault(sequence, "its frames have changed since they were checked or packed"))
        return rows, bench.peak


def _refuse(fault: Fault) -> None:
    """An epoch's samples are counted already, so it is too late to skip a sequence."""
    raise DataError(f"{fault.message.rstrip('.')}.")
