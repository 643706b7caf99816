"""Builds a lattice and filters on it with Numba kernels, on threads."""

from itertools import pairwise
from typing import Any

import numpy as np

from streamer.device import Array, usable_cores
from streamer.engine.cpu import lattice_kernels as kernels
from streamer.kernels.cpu.jit import Kernel
from streamer.threads import Pool

# Fewer aren't worth starting a thread for.
MIN_ROWS_A_THREAD = 1 << 14


def _on_threads(kernel: Kernel, count: int, *arguments: Any, starts: Array | None = None) -> None:
    """Call `kernel(start, stop, *arguments)` on shares of `count` rows. `starts` is the work before each row."""
    work = count if starts is None else int(starts[-1])
    threads = min(usable_cores(), work // MIN_ROWS_A_THREAD)
    if threads < 2:
        kernel(0, count, *arguments)
        return
    cuts = np.arange(threads + 1) * work // threads
    bounds = (cuts if starts is None else np.searchsorted(starts, cuts.astype(starts.dtype))).tolist()
    with Pool("lattice") as pool:
        pool.map(lambda share: kernel(*share, *arguments), pairwise(bounds))


class CpuLattice:
    """The tables of one lattice in host memory, and the filter that runs on them."""

    def __init__(self, points: Array, dtype: np.dtype[Any]) -> None:
        count, features = points.shape
        origins, ranks = np.empty(points.shape, np.int32), np.empty(points.shape, np.uint8)
        self._weights = np.empty((count, features + 1), dtype)
        _on_threads(kernels.locate, count, points, origins, ranks, self._weights)

        self._vertices = np.empty(self._weights.shape, np.int32)
        # Room for the worst case. Only the pages that are used take memory.
        keys = np.empty((self._vertices.size + 1, features), np.int32)
        table, done, self.vertex_count = np.full(1 << 12, -1, np.int32), 0, 0
        while True:
            done, self.vertex_count = kernels.insert(
                done, self.vertex_count, origins, ranks, table, keys, self._vertices
            )
            if done == count:
                break
            table = np.full(4 * len(table), -1, np.int32)
            kernels.rehash(self.vertex_count, table, keys)

        self._neighbours = np.full((features + 1, self.vertex_count, 2), -1, np.int32)
        _on_threads(kernels.link, self.vertex_count, table, keys, self._neighbours)
        self._starts, self._corners = np.zeros(self.vertex_count + 1, np.int32), np.empty(self._vertices.size, np.int32)
        kernels.sort_corners(self._vertices.ravel(), self._starts, self._corners)

    def filter(self, values: Array, scales: Array, transposed: bool) -> Array:
        # Neighbours that are absent are numbered -1, and find the last row, of zeros.
        grid, spare = np.zeros((2, self.vertex_count + 1, values.shape[1]), values.dtype)
        tables = (self._starts, self._corners, self._weights)
        _on_threads(kernels.splat, self.vertex_count, *tables, values, grid, starts=self._starts)
        for neighbours in self._neighbours[:: -1 if transposed else 1]:
            _on_threads(kernels.blur, self.vertex_count, neighbours, grid, spare)
            grid, spare = spare, grid
        out = np.empty_like(values)
        _on_threads(kernels.slice_grid, len(out), self._vertices, self._weights, grid, scales, out)
        return out
