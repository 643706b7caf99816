"""The engine on a CPU.

NumPy's vectorised exp and log beat Numba's scalar ones, so most operations are NumPy calls on blocks that stay in
the cache. Numba does what NumPy can't: the random bits, Adam and the lattice.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.engine.cpu import elementwise, rows
from streamer.engine.cpu.lattice import CpuLattice
from streamer.engine.cpu.tiles import scratch_like, tiles
from streamer.engine.interface import IGNORED_LABEL, DrawKey

# Large enough for BLAS to run at full speed on a tile.
SCRATCH_ELEMENTS = 1 << 20


class CpuEngineKernels:
    """The engine's arithmetic in NumPy and Numba."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._scratch = np.empty(SCRATCH_ELEMENTS, dtype)
        self._workspace = elementwise.BlockScratch(dtype)

    def elementwise(
        self, name: str, arrays: Sequence[Array | None], numbers: Sequence[float] = (), draw: DrawKey | None = None
    ) -> None:
        elementwise.run(name, arrays, numbers, draw, self._workspace)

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

    def copy_columns(self, source: Array, out: Array, pairs: NDArray[np.int64]) -> None:
        rows.copy_columns(source, out, pairs)

    def softmax(self, a: Array, out: Array, shape: tuple[int, int, int], log: bool) -> None:
        rows.softmax(a.reshape(shape), out.reshape(shape), log, self._scratch)

    def cross_entropy(
        self, logits: Array, targets: Array, loss: Array, gradient: Array, shape: tuple[int, int, int], scale: float
    ) -> None:
        targets = targets.reshape(shape) if targets.dtype.kind == "f" else targets
        rows.cross_entropy(logits.reshape(shape), targets, loss, gradient.reshape(shape), scale)

    def labels_are_valid(self, labels: Array, classes: int) -> bool:
        parts = (labels[tile] for tile in tiles(labels.shape, rows.BLOCK))
        return not any((((part < 0) | (part >= classes)) & (part != IGNORED_LABEL)).any() for part in parts)

    def row_sums(self, name: str, a: Array, b: Array, out: Array) -> None:
        rows.row_sums(name, a, b, out, self._scratch)

    def clip_rows(self, w: Array, max_norm: float) -> None:
        rows.clip_rows(w, max_norm)

    def lattice(self, points: Array) -> CpuLattice:
        return CpuLattice(points, self._scratch.dtype)
