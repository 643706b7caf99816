"""Chunks: some rows of every track, on the device. A resident store is one chunk that holds them all."""

import threading
from typing import Any

from numpy.typing import NDArray

from streamer.device import Array, Device, Fence, numpy_type
from streamer.errors import StreamerError
from streamer.store.plan import LoadPlan

CLOSED = "the store is closed. Load the corpus again, and make a new Loader."


class Chunk:
    """An array for each track, until the store is closed."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays: dict[str, Array] | None = arrays

    def arrays(self) -> dict[str, Array]:
        if (arrays := self._arrays) is None:
            raise StreamerError(CLOSED)
        return arrays

    def release(self) -> None:
        self._arrays = None

    def note_launch(self, stream: object) -> None:
        """A kernel that reads the arrays has been queued on the current stream."""


class ChunkBuffer(Chunk):
    """A chunk that is filled again and again, each time behind the kernels that still read it."""

    def __init__(self, device: Device, workspace: Array | None) -> None:
        super().__init__({})
        self._device = device
        # Float32 values, for tracks that aren't transformed in place.
        self.workspace = workspace
        # A cancelled read may go on for a while.
        self.filling = threading.Lock()
        # For each stream that has read from this buffer, the end of its last launch.
        self._fences: dict[object, Fence] = {}
        # What else those launches use.
        self.in_flight: object = None
        # Whether another loader has been given it, so that it is never filled again.
        self.lent = False

    def release(self) -> None:
        super().release()
        self.workspace = None

    def note_launch(self, stream: object) -> None:
        if stream in self._fences:
            self._fences[stream].move_up()
        else:
            self._fences[stream] = self._device.fence(for_host=False)

    def follow_readers(self) -> None:
        """Put the current stream behind them."""
        while self._fences:
            self._fences.popitem()[1].hold_stream()


def allocate(plan: LoadPlan, device: Device, name: str, rows: int) -> Array:
    return device.empty((rows, plan.forms[name].width), numpy_type(plan.forms[name].dtype))


def upload(device: Device, rows: NDArray[Any], array: Array) -> None:
    """Put rows of a host track at the start of its array."""
    device.write(array[: len(rows)], rows.reshape(len(rows), array.shape[1]))
