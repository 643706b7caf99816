"""A CUDA device, through CuPy. Importing this module imports CuPy."""

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamer.device.base import Array
from streamer.errors import DeviceError, format_bytes

_CUDA_OUT_OF_MEMORY = 2

# Called when memory runs out, to give what they hold back to CuPy's pool.
CACHE_EMPTIERS: list[Callable[[], None]] = []


class PinnedStaging:
    """Pinned memory with a twin on the device and a stream of its own, so that several overlap."""

    def __init__(self, twin: Array) -> None:
        size = len(twin)
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._twin = twin
        self.in_use = threading.Lock()
        self.host: NDArray[np.uint8] = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def send(self, size: int, consume: Callable[[Array], None]) -> None:
        # Not undone: going back to a new thread's default would make a context on GPU 0.
        self._twin.device.use()
        with self._stream:
            self._twin.data.copy_from_host_async(self.host.ctypes.data, size, self._stream)
            consume(self._twin)
            self._stream.synchronize()


class EventFence:
    """A fence that is a CUDA event."""

    def __init__(self, for_host: bool) -> None:
        self._event = cupy.cuda.Event(block=for_host, disable_timing=True)
        self.move_up()

    def move_up(self) -> None:
        self._event.record()

    def wait(self) -> None:
        self._event.synchronize()

    def hold_stream(self) -> None:
        cupy.cuda.get_current_stream().wait_event(self._event)


class CudaDevice:
    """One GPU, by its CUDA number."""

    def __init__(self, index: int) -> None:
        self.index: int | None = index
        self.name = f"cuda:{index}"

    def total_memory(self) -> int:
        return int(cupy.cuda.Device(self.index).mem_info[1])

    @contextmanager
    def activate(self) -> Iterator[None]:
        with cupy.cuda.Device(self.index):
            try:
                yield
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise self.out_of_memory(str(error)) from None

    def out_of_memory(self, need: str) -> DeviceError:
        free, total = cupy.cuda.Device(self.index).mem_info
        return DeviceError(
            f"{self.name} is out of memory, with {format_bytes(free)} free of {format_bytes(total)}. {need} "
            "Lower `budget` to stream the frames, store them as float16, or use smaller batches."
        )

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        # Not from CuPy's pool: freeing this waits for kernels on every stream, and lets torch use the memory.
        size = math.prod(shape) * np.dtype(dtype).itemsize
        with self.activate():
            memory = self._try_allocation(size)
            if memory is None:
                _empty_caches()
                memory = self._try_allocation(size)
            if memory is None:
                raise self.out_of_memory(f"An array needs {format_bytes(size)}.")
            return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))

    @staticmethod
    def _try_allocation(size: int) -> Any:
        try:
            return cupy.cuda.Memory(size)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            if error.status != _CUDA_OUT_OF_MEMORY:
                raise
            return None

    def upload(self, array: NDArray[Any]) -> Array:
        result = self.empty(array.shape, array.dtype)
        with self.activate():
            result.set(np.ascontiguousarray(array))
            cupy.cuda.get_current_stream().synchronize()
        return result

    def write(self, destination: Array, array: NDArray[Any]) -> None:
        destination.set(array)

    @contextmanager
    def aside(self) -> Iterator[None]:
        cupy.cuda.Device(self.index).use()  # not undone, as in `PinnedStaging.send`
        with self.activate(), _side_stream(self.index):
            yield

    def fence(self, for_host: bool = True) -> EventFence:
        return EventFence(for_host)

    def stagings(self, count: int, size: int) -> list[PinnedStaging]:
        with self.activate():
            return [PinnedStaging(twin) for twin in self.empty((count, -(-size // 256) * 256), np.uint8)]

    def synchronize(self) -> None:
        cupy.cuda.Device(self.index).synchronize()


@cache
def _side_stream(index: int | None) -> Any:
    """One for all loaders, since CuPy's pool keeps freed memory apart for each stream."""
    return cupy.cuda.Stream(non_blocking=True)


def _empty_caches() -> None:
    for empty in CACHE_EMPTIERS:
        empty()
    cupy.get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
