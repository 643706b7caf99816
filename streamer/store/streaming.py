"""The frames of a streamed store, and the buffers in which each loader holds two chunks of them."""

import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamer.device import ITEM_BYTES, Array, Device, numpy_type
from streamer.errors import DataError, StreamerError
from streamer.formats import Fault
from streamer.kernels import Sources
from streamer.store.builder import WORKSPACE_BYTES
from streamer.store.pieces import Integers, Pieces, starts_of
from streamer.store.reader import FrameReader
from streamer.store.workbench import Recipe, Workbench
from streamer.threads import Pool

# The budget in tenths: two chunks, the staging buffers, and the float32 workspace of a half-precision store.
CHUNK_TENTHS, STAGING_TENTHS, WORKSPACE_TENTHS = 4, 1, 1

CLOSED = "the store is closed. Load the corpus again, and make a new Loader."


def default_budget(device: Device) -> int:
    """Not from the free memory, which would make a streamed order differ from run to run."""
    return device.total_memory() // 2


def row_bytes(labels: NDArray[Any] | None, dim: int, dtype: str) -> int:
    """What a frame and its label take on the device."""
    return dim * ITEM_BYTES[dtype] + (0 if labels is None else labels[0:1].nbytes)


class Tally:
    """A count that many threads add to."""

    _lock = threading.Lock()

    def __init__(self) -> None:
        self.value = 0

    def add(self, count: int) -> None:
        with self._lock:
            self.value += count


class Holder(Protocol):
    def release(self) -> None:
        """Stop reading, and let go of all device memory."""


class FrameStream:
    def __init__(self, recipe: Recipe, budget: int, budget_given: bool, bytes_read: Tally) -> None:
        self.recipe, self.bytes_read = recipe, bytes_read
        # Of each sequence, once they have been checked.
        self.checksums: NDArray[np.uint64] = np.zeros(0, np.uint64)
        self.budget, self.budget_given = budget, budget_given
        self.row_bytes = row_bytes(recipe.contents.labels, recipe.widths[-1], recipe.dtype)
        self.chunk_rows = budget * CHUNK_TENTHS // 10 // self.row_bytes
        self.holders: weakref.WeakSet[Holder] = weakref.WeakSet()

    def budget_for(self, chunk_rows: int) -> int:
        return -(-chunk_rows * self.row_bytes * 10 // CHUNK_TENTHS)

    def close(self) -> None:
        for holder in list(self.holders):
            holder.release()

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.recipe, self.budget, self.budget_given, self.bytes_read)
        return FrameStream, arguments, {"checksums": self.checksums}


class ChunkBuffer:
    def __init__(self, stream: FrameStream) -> None:
        recipe, labels, rows = stream.recipe, stream.recipe.contents.labels, stream.chunk_rows
        self._device = recipe.device
        self._arrays: Sources | None = Sources(
            recipe.device.empty((rows, recipe.widths[-1]), numpy_type(recipe.dtype)),
            None if labels is None else recipe.device.empty((rows, *labels.shape[1:]), labels.dtype),
        )
        # For each stream that has read from this buffer, what waits for its last launch.
        self._fences: dict[object, Callable[[], object]] = {}
        # What else those launches use.
        self.in_flight: object = None
        # Whether another loader has been given it, so that it is never filled again.
        self.lent = False
        stream.holders.add(self)

    def arrays(self) -> Sources:
        if (arrays := self._arrays) is None:
            raise StreamerError(CLOSED)
        return arrays

    def release(self) -> None:
        self._arrays = None

    def note_launch(self, stream: object) -> None:
        self._fences[stream] = self._device.fence()

    def wait_for_readers(self) -> None:
        while self._fences:
            self._fences.popitem()[1]()


class ChunkFiller:
    """Fills one buffer at a time, on the calling thread's current stream."""

    def __init__(self, stream: FrameStream) -> None:
        self._stream, recipe = stream, stream.recipe
        staging = stream.budget * STAGING_TENTHS // 10
        self._reader = FrameReader(recipe.readable, recipe.device, recipe.kernels, staging, stream.bytes_read.add)
        self._capacity, self._workspace = None, None
        if recipe.dtype != "float32":
            self._capacity = recipe.capacity(min(stream.budget * WORKSPACE_TENTHS // 10, WORKSPACE_BYTES))
            self._workspace = recipe.device.empty((self._capacity, recipe.widths[-1]), np.float32)

    def fill(self, buffer: ChunkBuffer, first: Integers, last: Integers, pool: Pool) -> tuple[Integers, float]:
        """Bring in these runs of the corpus's frames. Returns the row at which each begins, and their peak."""
        recipe, (frames, labels) = self._stream.recipe, buffer.arrays()
        starts = recipe.contents.starts
        sequences = np.searchsorted(starts, first, side="right") - 1
        wanted = Pieces(sequences, first - starts[sequences], last + 1 - first)
        held = recipe.widened(wanted)
        rows = starts_of(held.rows) + wanted.start - held.start

        buffer.wait_for_readers()
        if labels is not None:
            self._fill_labels(labels, starts[sequences] + held.start, held.rows)
        bench, checksums = Workbench(recipe, self._reader, pool, _refuse), np.zeros(len(rows), np.uint64)
        for segment in recipe.segments(wanted, rows, self._capacity):
            work = frames if self._workspace is None else self._workspace
            np.add.at(checksums, segment.owner, bench.read(segment, work, lambda rows: None))
            bench.transform(len(recipe.stages))
            if work is not frames:
                bench.cast(frames)
        is_whole = wanted.rows == recipe.readable.rows[sequences]
        for sequence in sequences[is_whole & (checksums != self._stream.checksums[sequences])].tolist():
            _refuse(recipe.readable.fault(sequence, "its frames have changed since they were checked"))
        return rows, bench.peak

    def _fill_labels(self, destination: Array, first: Integers, rows: Integers) -> None:
        recipe, stop = self._stream.recipe, first + rows
        labels, apart = recipe.contents.labels, first[1:] != stop[:-1]
        assert labels is not None
        runs = zip(first[np.append(True, apart)].tolist(), stop[np.append(apart, True)].tolist(), strict=True)
        joined = np.concatenate([labels[a:b] for a, b in runs])
        recipe.device.write(destination[: len(joined)], joined)


def _refuse(fault: Fault) -> None:
    """An epoch's samples are counted already, so it is too late to skip a sequence."""
    raise DataError(f"{fault.message.rstrip('.')}.")
