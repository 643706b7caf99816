"""Picks the memory and the kernels of a device."""

from typing import Any, NamedTuple

import numpy as np

from streamer.device import Device
from streamer.engine.checks import ArrayChecks
from streamer.engine.interface import EngineKernels, EngineMemory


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
