"""A CUDA device, through CuPy. Importing this module imports CuPy."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamer.device.base import Array, Fence, MemoryInfo, Staging
from streamer.errors import DeviceError, format_bytes

_CUDA_OUT_OF_MEMORY = 2

# Called when memory runs out, to give what they hold back to CuPy's pool.
CACHE_EMPTIERS: list[Callable[[], None]] = []


class PinnedStaging(Staging):
    """Pinned memory with a twin on the device and a stream of its own, so that several overlap."""

    def __init__(self, twin: Array) -> None:
        super().__init__(np.frombuffer(cupy.cuda.alloc_pinned_memory(len(twin)), np.uint8, len(twin)))
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._twin = twin
        # For the driver's own calls.
        self.addresses: tuple[int, int, int] = (self.host.ctypes.data, twin.data.ptr, self._stream.ptr)

    def send(self, size: int, consume: Callable[[Array], None]) -> None:
        # Not undone: going back to a new thread's default would make a context on GPU 0.
        self._twin.device.use()
        with self._stream:
            self._twin.data.copy_from_host_async(self.host.ctypes.data, size, self._stream)
            consume(self._twin)
            self.wait()

    def wait(self) -> None:
        self._stream.synchronize()


class EventFence(Fence):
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
        return self.memory_info().total

    def memory_info(self) -> MemoryInfo:
        return MemoryInfo(*cupy.cuda.Device(self.index).mem_info)

    def free_caches(self) -> None:
        with self.activate():
            cupy.get_default_memory_pool().free_all_blocks()
            cupy.get_default_pinned_memory_pool().free_all_blocks()

    @contextmanager
    def activate(self) -> Iterator[None]:
        with cupy.cuda.Device(self.index):
            try:
                yield
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise self.out_of_memory(str(error)) from None

    def out_of_memory(self, need: str) -> DeviceError:
        free, total = self.memory_info()
        return DeviceError(
            f"{self.name} is out of memory, with {format_bytes(free)} free of {format_bytes(total)}. {need} "
            "Lower `budget` to stream the frames, store them as float16, or use smaller batches."
        )

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        # Not from CuPy's pool: freeing this waits for kernels on every stream, and lets torch use the memory.
        size = math.prod(shape) * np.dtype(dtype).itemsize
        with self.activate():
            for is_second_try in (False, True):
                if is_second_try:
                    _empty_caches()
                try:
                    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0))
                except cupy.cuda.runtime.CUDARuntimeError as error:
                    if error.status != _CUDA_OUT_OF_MEMORY:
                        raise
            raise self.out_of_memory(f"An array needs {format_bytes(size)}.")

    def upload(self, array: NDArray[Any]) -> Array:
        result = self.empty(array.shape, array.dtype)
        with self.activate():
            result.set(np.ascontiguousarray(array))
            cupy.cuda.get_current_stream().synchronize()
        return result

    def write(self, destination: Array, array: NDArray[Any]) -> None:
        destination.set(array)

    def download(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.get())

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
    """All loaders share it, since CuPy's pool keeps freed memory apart for each stream."""
    return cupy.cuda.Stream(non_blocking=True)


def _empty_caches() -> None:
    for empty in CACHE_EMPTIERS:
        empty()
    cupy.get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
