"""The engine on a CPU.

NumPy's vectorised exp and log beat Numba's scalar ones, so most operations are NumPy calls on blocks that stay in
the cache. Numba does what NumPy can't: the random bits, Adam and the lattice.
"""

from typing import Any

import numpy as np

from streamer.device import Array
from streamer.engine.cpu.elementwise import BlockOperations
from streamer.engine.cpu.lattice import CpuLattice
from streamer.engine.cpu.rows import CpuRowKernels, scratch_like, tiles

# Large enough for BLAS to run at full speed on a tile.
SCRATCH_ELEMENTS = 1 << 20


class CpuEngineKernels(CpuRowKernels):
    """The engine's arithmetic in NumPy and Numba."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(np.empty(SCRATCH_ELEMENTS, dtype))
        self.elementwise = BlockOperations(dtype).run

    def gemm(self, a: Array, b: Array, out: Array, alpha: float, beta: float) -> None:
        with np.errstate(all="ignore"):
            if not beta:
                np.matmul(a, b, out=out)
                if alpha != 1:
                    out *= alpha
                return
            for tile in tiles(out.shape, SCRATCH_ELEMENTS):  # NumPy doesn't pass beta to BLAS
                part = out[tile]
                product = np.matmul(a[tile[0]], b[:, tile[1]], out=scratch_like(part, self._scratch))
                product *= alpha
                part *= beta
                part += product

    def lattice(self, points: Array) -> CpuLattice:
        return CpuLattice(points, self._scratch.dtype)
