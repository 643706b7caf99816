"""What the rest of the library needs from a device."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

# A NumPy, CuPy or torch array; they have no static type in common.
Array: TypeAlias = Any

ITEM_BYTES = {"bool": 1, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8, "int16": 2, "int32": 4, "int64": 8}


def numpy_type(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # takes longer to import than all the rest

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


class MemoryInfo(NamedTuple):
    """A device's free and total memory, in bytes."""

    free: int
    total: int


class Staging:
    """A host buffer that one thread at a time fills and sends to the device. The CPU's kernels read it in place."""

    def __init__(self, host: NDArray[np.uint8]) -> None:
        self.host, self.in_use = host, threading.Lock()

    def send(self, size: int, consume: Callable[[Array], None]) -> None:
        """Run `consume` on the device's copy of the first `size` bytes, and wait for it."""
        consume(self.host)


class Fence:
    """A point in a stream's work. The CPU's work is done when its call returns, so its fences do nothing."""

    def move_up(self) -> None:
        """To the end of what the current stream has been given so far."""

    def wait(self) -> None:
        """Make the host wait."""

    def hold_stream(self) -> None:
        """Make the current stream wait, and not the host."""


class Device(Protocol):
    """The CPU or one GPU: its memory and its streams."""

    name: str
    # The CUDA device number, or None for the CPU.
    index: int | None

    def total_memory(self) -> int: ...

    def memory_info(self) -> MemoryInfo: ...

    def free_caches(self) -> None:
        """Give back the memory that is held for reuse."""

    def activate(self) -> AbstractContextManager[object]:
        """Make this the calling thread's device, and report a lack of memory as a DeviceError."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """A long-lived array, whose memory goes back to the system when it is dropped."""

    def upload(self, array: NDArray[Any]) -> Array:
        """The array as a long-lived one on the device, ready on every stream. It may share memory."""

    def write(self, destination: Array, array: NDArray[Any]) -> None:
        """Copy from the host to a contiguous array of the same shape, on the current stream."""

    def download(self, array: Array) -> NDArray[Any]:
        """A copy on the host, once the current stream's work is done."""

    def aside(self) -> AbstractContextManager[object]:
        """Like `activate`, for the library's own threads. They share a stream, which waits for no other."""

    def fence(self, for_host: bool = True) -> Fence:
        """After what the current stream has been given so far. One that only streams wait for is cheaper."""

    def stagings(self, count: int, size: int) -> Sequence[Staging]: ...

    def synchronize(self) -> None: ...
