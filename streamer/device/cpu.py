"""The host as a device."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamer.device.base import Array, Fence, MemoryInfo, Staging
from streamer.errors import DeviceError

# Memory bandwidth is used up well before this many threads.
MAX_THREADS = 16

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MAX_THREADS)


def available_memory() -> int | None:
    """What the host could still give out. Only Linux tells."""
    with suppress(OSError):
        if match := re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text()):
            return int(match[1]) << 10
    return None


class CpuDevice:
    """The host's memory, behind the interface of a device."""

    name = "cpu"
    index: int | None = None

    def total_memory(self) -> int:
        sizes = [1 << 62]
        with suppress(AttributeError, ValueError):  # Windows has no sysconf
            sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        for limit in _CONTAINER_LIMITS:
            with suppress(OSError, ValueError):
                sizes.append(int(Path(limit).read_text()))
        return min(sizes)

    def memory_info(self) -> MemoryInfo:
        free, total = available_memory(), self.total_memory()
        return MemoryInfo(total if free is None else min(free, total), total)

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

    def write(self, destination: Array, array: NDArray[Any]) -> None:
        destination[...] = array

    aside = activate

    def fence(self, for_host: bool = True) -> Fence:
        return Fence()

    def stagings(self, count: int, size: int) -> list[Staging]:
        return [Staging(np.empty(size, np.uint8)) for _ in range(count)]

    def synchronize(self) -> None:
        pass
