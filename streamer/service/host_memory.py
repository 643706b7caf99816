"""Host memory that one process fills and seals, and others then map."""

import ctypes
import fcntl
import math
import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamer.device import Array
from streamer.device.cpu import CpuDevice
from streamer.errors import DeviceError, format_bytes

HUGE_PAGE_BYTES = 2 << 20

# A Python built for old systems, as conda's is, lacks these names and `os.memfd_create`.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_GET_SEALS = 1, 2, 1033, 1034
_SEALS = 0b1111  # against writing, growing, shrinking and further seals
_MAP_FIXED, _MAP_NORESERVE, _MADV_COLLAPSE = 0x10, 0x4000, 25

# Python's own `mmap` can't choose an address.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def whole_pages(size: int) -> int:
    """At least one, since memory of no size can't be shared."""
    return max(-(-size // HUGE_PAGE_BYTES), 1) * HUGE_PAGE_BYTES


def as_array(memory: NDArray[np.uint8], shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    return memory[: math.prod(shape) * np.dtype(dtype).itemsize].view(dtype).reshape(shape)


class MappedFile:
    """A whole file, at an address that suits huge pages. It lasts as long as `owner`, which every view holds.

    Unless it is `shared`, a write would change only this process's copy of a page. That is as safe as a read-only
    mapping, for whose arrays Numba would compile every kernel a second time.
    """

    def __init__(self, descriptor: int, shared: bool = False) -> None:
        size = os.fstat(descriptor).st_size
        try:
            self.owner = mmap.mmap(-1, size + HUGE_PAGE_BYTES, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        except OSError as error:
            raise _cannot_map(size, error.errno or 0) from None
        reserved = np.frombuffer(self.owner, np.uint8)
        self.memory: NDArray[np.uint8] = reserved[-reserved.ctypes.data % HUGE_PAGE_BYTES :][:size]
        self._map(descriptor, shared)

    def _map(self, descriptor: int, shared: bool) -> None:
        address, size = self.memory.ctypes.data, len(self.memory)
        flags = _MAP_FIXED | _MAP_NORESERVE | (mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE)
        if _libc.mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, 0) != address:
            raise _cannot_map(size, ctypes.get_errno())
        _libc.madvise(address, size, mmap.MADV_HUGEPAGE)


def _cannot_map(size: int, code: int) -> DeviceError:
    return DeviceError(f"can't map {format_bytes(size)} of shared memory: {os.strerror(code)}.")


class SharedFile(MappedFile):
    """A file in memory, with no name in any directory. It is freed with its last descriptor and mapping."""

    def __init__(self, size: int) -> None:
        self.descriptor: int = _libc.memfd_create(b"streamer", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
        if self.descriptor < 0:
            raise _cannot_map(size, ctypes.get_errno())
        weakref.finalize(self, os.close, self.descriptor)
        try:
            os.ftruncate(self.descriptor, whole_pages(size))
        except OSError as error:
            raise _cannot_map(size, error.errno or 0) from None
        super().__init__(self.descriptor, shared=True)
        # A random gather is much slower on small pages, and by default Linux gives these files no others unless
        # it is told to collapse them. That takes a page that is in use, and does nothing before Linux 6.1.
        for start in range(0, len(self.memory), HUGE_PAGE_BYTES):
            self.memory[start] = 0
            _libc.madvise(self.memory.ctypes.data + start, HUGE_PAGE_BYTES, _MADV_COLLAPSE)

    def seal(self) -> None:
        """From now on, no process can change or cut it."""
        self._map(self.descriptor, shared=False)
        try:
            fcntl.fcntl(self.descriptor, _F_ADD_SEALS, _SEALS)
        except OSError as error:
            raise DeviceError(f"can't seal the shared memory: {error.strerror}.") from None


def is_sealed(descriptor: int) -> bool:
    with suppress(OSError):
        return fcntl.fcntl(descriptor, _F_GET_SEALS) & _SEALS == _SEALS
    return False


class SharingCpu(CpuDevice):
    """The host, with each long-lived array in a `SharedFile`."""

    def __init__(self) -> None:
        self._files: dict[int, SharedFile] = {}

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        file = SharedFile(math.prod(shape) * np.dtype(dtype).itemsize)
        array = as_array(file.memory, shape, dtype)
        self._files[id(array)] = file
        weakref.finalize(array, self._files.pop, id(array))
        return array

    def file_of(self, array: Array) -> SharedFile:
        return self._files[id(array)]
