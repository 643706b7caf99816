"""Reads, checks and transforms one chunk of a streamed store."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array, Device
from streamer.errors import DataError
from streamer.formats import Fault
from streamer.store.pieces import Integers, Pieces, starts_of
from streamer.store.reader import FrameReader
from streamer.store.streaming import STAGING_TWENTIETHS, ChunkBuffer, FrameStream
from streamer.store.workbench import Workbench
from streamer.threads import Pool


class ChunkFiller:
    """Fills buffers, on the device's side stream."""

    def __init__(self, stream: FrameStream) -> None:
        self._stream, recipe = stream, stream.recipe
        reader: type[FrameReader] = FrameReader
        self._copy_runs: Callable[..., None] = partial(_join_and_copy, recipe.device)
        if recipe.device.index is not None and sys.platform == "linux":
            from streamer.store import direct

            reader, self._copy_runs = direct.DirectReader, direct.copy_runs
        staging = stream.budget * STAGING_TWENTIETHS // 20
        self._reader = reader(recipe.readable, recipe.device, recipe.kernels, staging, stream.bytes_read.add)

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

        def fill_frames() -> None:
            for segment in recipe.segments(wanted, rows, None if work is frames else len(work)):
                np.add.at(checksums, segment.owner, bench.read(segment, work, lambda _: under_way()))
                bench.transform(len(recipe.stages))
                if work is not frames:
                    bench.cast(frames)

        def fill_labels() -> None:
            if recipe.contents.labels is not None:
                begin = starts[sequences] + held.start
                apart = begin[1:] != (begin + held.rows)[:-1]
                runs = begin[np.append(True, apart)], (begin + held.rows)[np.append(apart, True)]
                self._copy_runs(np.ascontiguousarray(recipe.contents.labels), *runs, labels, pool)

        def aside(job: Callable[[], None]) -> None:
            with recipe.device.aside():
                job()

        buffer.wait_for_readers()
        pool.map(aside, [fill_frames, fill_labels])
        for sequence in sequences[is_whole & (checksums != self._stream.checksums[sequences])].tolist():
            _refuse(recipe.readable.fault(sequence, "its frames have changed since they were checked or packed"))
        return rows, bench.peak


def _join_and_copy(
    device: Device, source: NDArray[Any], first: Integers, stop: Integers, destination: Array, pool: Pool
) -> None:
    joined = np.concatenate([source[a:b] for a, b in zip(first.tolist(), stop.tolist(), strict=True)])
    device.write(destination[: len(joined)], joined)


def _refuse(fault: Fault) -> None:
    """An epoch's samples are counted already, so it is too late to skip a sequence."""
    raise DataError(f"{fault.message.rstrip('.')}.")
