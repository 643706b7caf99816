"""The part of `Engine` that the others build on: its device, and moving arrays to and from it."""

import re
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamer.config.options import DEVICE_NAME
from streamer.device import Array, Device, select_device
from streamer.device.base import MemoryInfo
from streamer.engine.checks import ArrayChecks, Shape, advice, describe, writable
from streamer.engine.interface import EngineKernels, EngineMemory
from streamer.errors import ConfigError, DataError

_DLPACK_CUDA = 2


class EngineBackend(NamedTuple):
    """The internals that an engine shares with its blobs and lattices."""

    memory: EngineMemory
    kernels: EngineKernels
    check: ArrayChecks


def backend_for(device: Device, dtype: np.dtype[Any]) -> tuple[EngineMemory, EngineKernels]:
    # Imported here, so that a GPU run never loads Numba and a CPU run never loads CuPy.
    if device.index is None:
        from streamer.engine.cpu import CpuEngineKernels
        from streamer.engine.cpu.memory import HostMemory

        return HostMemory(), CpuEngineKernels(dtype)

    from streamer.device.cuda_runtime import CupyRuntime
    from streamer.engine.cuda import CudaEngineKernels
    from streamer.engine.cuda.memory import CudaMemory, cublas_gemm

    memory = CudaMemory(device)
    return memory, CudaEngineKernels(CupyRuntime(), memory, cublas_gemm, dtype)


class ArrayOperations:
    """Holds an engine's device and dtype, and moves arrays to and from that device."""

    def __init__(self, device: str, dtype: DTypeLike) -> None:
        if not re.fullmatch(DEVICE_NAME, str(device)):
            raise ConfigError(f"device: expected 'auto', 'cpu', 'cuda' or 'cuda:N', found {device!r}.")
        type_name = getattr(dtype, "__name__", str(dtype))
        if type_name not in ("float32", "float64"):
            raise ConfigError(f"dtype: expected 'float32' or 'float64', found {dtype!r}.")
        self.dtype: np.dtype[Any] = np.dtype(type_name)
        self._memory, self._kernels = backend_for(select_device(str(device)), self.dtype)
        self._check = ArrayChecks(self._memory, self.dtype)
        self.backend = EngineBackend(self._memory, self._kernels, self._check)
        self.device: str = self._memory.device.name
        self.xp: Any = self._memory.xp

    def activate(self) -> AbstractContextManager[object]:
        """A block in which `xp` works on this engine's GPU. The engine's own operations don't need it."""
        return self._memory.device.activate()

    def synchronize(self) -> None:
        """Wait for all work on the device."""
        self._memory.device.synchronize()

    def memory_info(self) -> MemoryInfo:
        """The device's free and total bytes. What CuPy holds for reuse is not free until `free_cache`."""
        return self._memory.device.memory_info()

    def free_cache(self) -> None:
        """Give back the GPU memory that CuPy holds for reuse."""
        self._memory.device.free_caches()

    def asarray(self, value: Any, dtype: DTypeLike | None = None, *, out: Array | None = None) -> Array:
        """`value` on the device, copied only if it must be. Integers become int64 and the rest the engine's dtype."""
        source = as_array(value)
        if out is None:
            usual = np.int64 if source.dtype.kind in "iu" else self.dtype
            dtype = usual if dtype is None else _real_type(dtype)
            if self._memory.owns(source) and source.dtype == dtype:
                return source
            out = self._empty(source.shape, dtype, _order(source))
        else:
            self._check.on_device("out", out)
            _check_copy(source, out)
            if dtype is not None and _real_type(dtype) != out.dtype:
                raise DataError(f"out: expected dtype {_real_type(dtype)}, found {out.dtype}.")
        if isinstance(source, np.ndarray):
            self._memory.upload(source, out)
        elif self._memory.owns(source):
            with self.activate():
                out[...] = source
        else:
            self._memory.upload(source.get(), out)
        return out

    def to_numpy(self, array: Any, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """A copy on the host, with the same dtype. Waits for the device."""
        source = as_array(array)
        if out is None:
            out = np.empty(source.shape, source.dtype, "F" if _order(source) == "F" else "C")
        elif not isinstance(out, np.ndarray):
            raise DataError(f"out: expected a numpy array, found {describe(out)}.")
        else:
            _check_copy(source, out)
        if self._memory.owns(source):
            self._memory.download(source, out)
        else:
            out[...] = source if isinstance(source, np.ndarray) else source.get()
        return out

    def _empty(self, shape: Shape, dtype: DTypeLike | None = None, order: str = "C") -> Array:
        return self._memory.empty(shape, self.dtype if dtype is None else dtype, order)

    def _result(self, out: Array | None, shape: Shape, **inputs: Array) -> Array:
        """`out`, which shares no memory with the inputs, or a new array."""
        if out is None:
            return self._empty(shape)
        self._check.output("out", out, shape)
        self._check.apart("out", out, **inputs)
        return out

    def _result_like(self, out: Array | None, model: Array, **inputs: Array | None) -> Array:
        """`out`, which may be one of the inputs, or a new array laid out as `model` is."""
        if out is None:
            return self._empty(model.shape, order=_order(model))
        self._check.output("out", out, model.shape)
        self._check.apart_or_same("out", out, **inputs)
        return out


def as_array(value: Any) -> Array:
    """A NumPy or CuPy array of real numbers, wherever `value` is, sharing its memory if it can."""
    try:
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            array = np.asarray(value)
        elif type(value).__module__.startswith("cupy"):
            array = value
        else:
            array = from_dlpack(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise DataError(f"can't make an array of {describe(value)}: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise DataError(f"expected real numbers, found {describe(value)} with dtype {array.dtype}.{advice(value)}")
    return array


def from_dlpack(value: Any) -> Array:
    if hasattr(value, "detach"):  # torch won't export what autograd tracks
        value = value.detach()
    kind, index = value.__dlpack_device__()
    if kind != _DLPACK_CUDA:
        return np.from_dlpack(value)
    try:
        import cupy
    except ImportError:
        raise BufferError("it is on a GPU, which needs streamer's extra cuda12 or cuda13") from None
    with cupy.cuda.Device(index):
        return cupy.from_dlpack(value)


def _real_type(dtype: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError):
        if (found := np.dtype(dtype)).kind in "biuf":
            return found
    raise ConfigError(f"dtype: expected a NumPy type of real numbers, found {dtype!r}.")


def _order(array: Array) -> str:
    return "F" if array.ndim > 1 and array.strides[0] < array.strides[-1] and array.flags.f_contiguous else "C"


def _check_copy(source: Array, out: Array) -> None:
    writable("out", out)
    if out.shape != source.shape:
        raise DataError(f"out: expected shape {source.shape}, found {out.shape}.")
    if out.dtype.kind != "f" and not np.can_cast(source.dtype, out.dtype):
        raise DataError(f"out: dtype {out.dtype} can't hold {source.dtype}.")
