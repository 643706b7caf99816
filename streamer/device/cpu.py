"""The host as a device."""

import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from streamer.device import cgroups
from streamer.device.base import Array, Fence, MemoryInfo, Staging
from streamer.errors import DeviceError

# Memory bandwidth is used up well before this many threads.
MAX_THREADS = 16


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cgroups.cpu_quota(), MAX_THREADS))


def available_memory() -> int:
    """What the host could still give out."""
    return int(psutil.virtual_memory().available)


class CpuDevice:
    """The host's memory, behind the interface of a device."""

    name = "cpu"
    index: int | None = None

    def total_memory(self) -> int:
        return int(min(psutil.virtual_memory().total, cgroups.memory_limit()))

    def memory_info(self) -> MemoryInfo:
        total = self.total_memory()
        return MemoryInfo(min(available_memory(), total), total)

    def free_caches(self) -> None:
        pass

    @contextmanager
    def activate(self) -> Iterator[None]:
        try:
            yield
        except MemoryError as error:
            raise DeviceError(
                f"the host is out of memory: {error}. Lower `budget` to stream the frames, store them as float16, "
                "or use smaller batches."
            ) from None

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.empty(shape, dtype)

    def upload(self, array: NDArray[Any]) -> Array:
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> NDArray[Any]:
        return np.array(array)

    def write(self, destination: Array, array: NDArray[Any]) -> None:
        destination[...] = array

    def aside(self) -> AbstractContextManager[object]:
        return self.activate()

    def fence(self, for_host: bool = True) -> Fence:
        return Fence()

    def stagings(self, count: int, size: int) -> list[Staging]:
        return [Staging(np.empty(size, np.uint8)) for _ in range(count)]

    def synchronize(self) -> None:
        pass
