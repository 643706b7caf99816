"""The frames of a streamed store, and the buffers in which each loader holds two chunks of them."""

import threading
import weakref
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from streamer.device import ITEM_BYTES, Array, Device, Fence, numpy_type
from streamer.errors import StreamerError
from streamer.kernels import Sources
from streamer.store.builder import WORKSPACE_BYTES
from streamer.store.workbench import Recipe

# The budget holds two chunks, each with a float32 workspace if the store is half precision, and the staging buffers.
CHUNK_TWENTIETHS, WORKSPACE_TWENTIETHS, STAGING_TWENTIETHS = 8, 1, 2

# Roughly what planning takes for each sequence in a chunk. Where that is more than its frames, chunks hold fewer.
PLANNING_BYTES = 500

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
        # Whether every stored value has been seen. If not, each chunk's are checked.
        self.is_checked = False
        self.budget, self.budget_given = budget, budget_given
        self.row_bytes = row_bytes(recipe.contents.labels, recipe.widths[-1], recipe.dtype)
        planning = PLANNING_BYTES * len(recipe.readable) // int(recipe.contents.starts[-1])
        self._row_cost, work_row = max(self.row_bytes, planning), 4 * recipe.widths[-1]
        self.chunk_rows = budget * CHUNK_TWENTIETHS // 20 // self._row_cost
        self.first_pass_bytes = budget // 2 // max(work_row, planning) * work_row
        self.holders: weakref.WeakSet[Holder] = weakref.WeakSet()

    def budget_for(self, chunk_rows: int) -> int:
        return -(-chunk_rows * self._row_cost * 20 // CHUNK_TWENTIETHS)

    def close(self) -> None:
        for holder in list(self.holders):
            holder.release()

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.recipe, self.budget, self.budget_given, self.bytes_read)
        return FrameStream, arguments, {"checksums": self.checksums, "is_checked": self.is_checked}


class ChunkBuffer:
    def __init__(self, stream: FrameStream) -> None:
        recipe, labels, rows = stream.recipe, stream.recipe.contents.labels, stream.chunk_rows
        self._device = recipe.device
        self._arrays: Sources | None = Sources(
            recipe.device.empty((rows, recipe.widths[-1]), numpy_type(recipe.dtype)),
            None if labels is None else recipe.device.empty((rows, *labels.shape[1:]), labels.dtype),
        )
        # A cancelled read may go on for a while.
        self.filling = threading.Lock()
        self.workspace: Array | None = None
        if recipe.dtype != "float32":
            capacity = recipe.capacity(min(stream.budget * WORKSPACE_TWENTIETHS // 20, WORKSPACE_BYTES))
            self.workspace = recipe.device.empty((capacity, recipe.widths[-1]), np.float32)
        # For each stream that has read from this buffer, the end of its last launch.
        self._fences: dict[object, Fence] = {}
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
        self._arrays = self.workspace = None

    def note_launch(self, stream: object) -> None:
        if stream in self._fences:
            self._fences[stream].move_up()
        else:
            self._fences[stream] = self._device.fence(for_host=False)

    def follow_readers(self) -> None:
        """Put the current stream behind them."""
        while self._fences:
            self._fences.popitem()[1].hold_stream()
