"""Compiles and launches kernels with CuPy, on the current device and stream."""

from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
from numpy.typing import NDArray

from streamer.device.base import Array
from streamer.device.cuda import CudaDevice
from streamer.device.selection import WHICH_EXTRA
from streamer.errors import DeviceError


@cache
def _module(source: str, options: tuple[str, ...]) -> Any:
    return cupy.RawModule(code=source, options=options)


class CupyRuntime:
    """What the CUDA kernels need from CuPy: compiling, launching and small copies."""

    temporary = staticmethod(cupy.asarray)
    scratch = staticmethod(cupy.empty)
    download = staticmethod(cupy.asnumpy)

    def kernel(self, source: str, options: tuple[str, ...], name: str) -> Callable[..., None]:
        try:
            kernel: Callable[..., None] = _module(source, options).get_function(name)
        except (RuntimeError, ImportError, OSError, cupy.cuda.compiler.CompileException) as error:
            raise DeviceError(
                f"can't compile the CUDA kernel {name!r}: {error}\nTo fix that, {WHICH_EXTRA}."
            ) from error
        return kernel

    def handle(self, kernel: Any) -> int:
        return int(kernel.kernel.ptr)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def current_stream(self) -> int:
        return int(cupy.cuda.get_current_stream().ptr)

    def resident(self, array: NDArray[Any]) -> Array:
        return CudaDevice(cupy.cuda.runtime.getDevice()).upload(array)
