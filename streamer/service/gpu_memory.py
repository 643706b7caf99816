"""GPU memory that one process allocates and others open, through CUDA IPC. Importing this module imports CuPy."""

import math
import os
import weakref
from collections.abc import Callable
from contextlib import suppress

import cupy
import numpy as np
from numpy.typing import DTypeLike

from streamer.device import Array
from streamer.device.cuda import CudaDevice
from streamer.errors import DeviceError
from streamer.service.host_memory import whole_pages

_runtime = cupy.cuda.runtime


class SharingCuda(CudaDevice):
    """A GPU whose arrays can be shared. A handle exposes whole 2 MiB blocks, so no two arrays lie in one."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        block = super().empty((whole_pages(math.prod(shape) * np.dtype(dtype).itemsize),), np.uint8)
        with self.activate():
            return cupy.ndarray(shape, dtype, block.data)

    @property
    def pci_address(self) -> str:
        return str(cupy.cuda.Device(self.index).pci_bus_id)

    def handle_of(self, array: Array) -> str:
        with self.activate():
            self.synchronize()
            try:
                return bytes(_runtime.ipcGetMemHandle(array.data.ptr)).hex()
            except _runtime.CUDARuntimeError as error:
                raise DeviceError(f"{self.name} can't share its memory ({error}). Serve on device 'cpu'.") from None


def device_at(pci_address: str) -> CudaDevice | None:
    for index in range(_runtime.getDeviceCount()):
        if cupy.cuda.Device(index).pci_bus_id == pci_address:
            return CudaDevice(index)
    return None


class OpenedMemory:
    """Another process's allocations. They are closed after their last array has gone, and then `after` is called."""

    def __init__(self, device: CudaDevice, after: Callable[[], object]) -> None:
        self._device = device
        self._addresses: list[int] = []
        # Not at exit, when other threads may still launch kernels. The driver closes them with the context.
        weakref.finalize(self, _close, device, self._addresses, os.getpid(), after).atexit = False

    def array(self, handle: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        with self._device.activate():
            try:
                address = _runtime.ipcOpenMemHandle(bytes.fromhex(handle))
            except _runtime.CUDARuntimeError as error:
                raise DeviceError(
                    f"can't open the server's memory on {self._device.name} ({error}). The server may have just "
                    "ended, or be in a container with other IPC and process namespaces."
                ) from None
            self._addresses.append(address)
            size = math.prod(shape) * np.dtype(dtype).itemsize
            memory = cupy.cuda.UnownedMemory(address, size, self, self._device.index)
            return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def _close(device: CudaDevice, addresses: list[int], process: int, after: Callable[[], object]) -> None:
    if os.getpid() != process:  # a forked child can't use CUDA
        return
    # If the context is broken, so are its mappings.
    with suppress(_runtime.CUDARuntimeError), device.activate():
        device.synchronize()  # kernels that read them may be queued on any stream
        for address in addresses:
            _runtime.ipcCloseMemHandle(address)
    after()
