"""A GPU's memory and cuBLAS, through CuPy. Importing this module imports CuPy."""

from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamer.device import Array, Device
from streamer.errors import DeviceError

_ALREADY_SELECTED = nullcontext()


class CudaMemory:
    """Allocates and copies an engine's CuPy arrays on one GPU."""

    xp: Any = cupy
    is_host = False

    def __init__(self, device: Device) -> None:
        self.device = device

    def selected(self) -> AbstractContextManager[object]:
        index = self.device.index
        return _ALREADY_SELECTED if cupy.cuda.runtime.getDevice() == index else cupy.cuda.Device(index)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, order: str) -> Array:
        try:
            with self.selected():
                return cupy.empty(shape, dtype, order)
        except MemoryError as error:
            raise DeviceError(f"{self.device.name} is out of memory for an array of shape {shape}: {error}") from None

    def owns(self, array: Any) -> bool:
        return isinstance(array, cupy.ndarray) and array.data.device_id == self.device.index

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def upload(self, source: NDArray[Any], out: Array) -> None:
        with self.device.activate():
            if not (out.flags.c_contiguous or out.flags.f_contiguous):
                out[...] = cupy.asarray(source.astype(out.dtype))
            elif out.size:
                out.set(np.asarray(source, out.dtype, "C" if out.flags.c_contiguous else "F"))
                cupy.cuda.get_current_stream().synchronize()  # or a pinned source would still be being read

    def download(self, source: Array, out: NDArray[Any]) -> None:
        with self.device.activate():
            if source.size and source.dtype == out.dtype and source.flags.c_contiguous and out.flags.c_contiguous:
                source.get(out=out)
            else:
                out[...] = source.get(order="A")


@lru_cache(maxsize=256)
def _on_host(number: float, dtype: np.dtype[Any]) -> tuple[int, NDArray[Any]]:
    """An address that holds the number for as long as the array lives."""
    array = np.array(number, dtype)
    return array.ctypes.data, array


def cublas_gemm(dtype: np.dtype[Any], sizes: tuple[int, ...], alpha: float, beta: float, *matrices: int) -> None:
    """`cupy.cublas.gemm` would copy a block of columns, which cuBLAS takes as it is."""
    try:
        cublas = cupy.cuda.cublas
    except ImportError as error:
        raise DeviceError(f"can't load cuBLAS: {error}\nInstall streamer's extra cuda12 or cuda13.") from None
    handle, first, second = cupy.cuda.get_cublas_handle(), _on_host(alpha, dtype), _on_host(beta, dtype)
    cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
    gemm = cublas.sgemm if dtype.itemsize == 4 else cublas.dgemm
    gemm(handle, *sizes, first[0], *matrices[:4], second[0], *matrices[4:])
