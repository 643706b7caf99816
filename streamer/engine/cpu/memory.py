"""The host's memory, through NumPy."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamer.device import Array, Device
from streamer.device.cpu import CpuDevice
from streamer.errors import DeviceError


class HostMemory:
    """Allocates and copies an engine's NumPy arrays."""

    xp: Any = np
    is_host = True
    device: Device = CpuDevice()

    def selected(self) -> AbstractContextManager[object]:
        return nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, order: Any) -> Array:
        try:
            return np.empty(shape, dtype, order)
        except (MemoryError, ValueError) as error:
            raise DeviceError(f"the host is out of memory for an array of shape {shape}: {error}") from None

    def owns(self, array: object) -> bool:
        # Other subclasses, such as matrix and masked arrays, change what operators mean.
        return type(array) in (np.ndarray, np.memmap)

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def upload(self, source: NDArray[Any], out: Array) -> None:
        out[...] = source

    download = upload
