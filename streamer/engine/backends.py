"""Picks the memory and the kernels of a device."""

from typing import Any

import numpy as np

from streamer.device import Device
from streamer.engine.interface import Kernels, Memory


def backend_for(device: Device, dtype: np.dtype[Any]) -> tuple[Memory, Kernels]:
    # Imported here, so that a GPU run never loads Numba and a CPU run never loads CuPy.
    if device.index is None:
        from streamer.engine.cpu import CpuKernels
        from streamer.engine.cpu.memory import HostMemory

        return HostMemory(), CpuKernels(dtype)

    from streamer.device.cuda_runtime import CupyRuntime
    from streamer.engine.cuda import CudaKernels
    from streamer.engine.cuda.memory import CudaMemory, cublas_gemm

    memory = CudaMemory(device)
    return memory, CudaKernels(CupyRuntime(), memory, cublas_gemm, dtype)
