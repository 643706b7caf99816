"""Builds a lattice and filters on it with lattice.cu and filter.cu."""

from typing import Any

import numpy as np

from streamer.device import Array
from streamer.engine.cuda.launching import THREADS, KernelLauncher, KernelVariant, ceil_divide, power_of_two

# Sorted corners that a thread sums. Equal shares keep a crowded vertex from holding up the rest.
PIECE = 32


class CudaLattice:
    """The tables of one lattice in GPU memory, and the filter that runs on them."""

    def __init__(self, launch: KernelLauncher, points: Array, dtype: np.dtype[Any]) -> None:
        self._launch, xp = launch, launch.memory.xp
        count, features = points.shape
        corners = count * (features + 1)
        variant = KernelVariant("lattice.cu", dtype.name, (("FEATURES", features),))

        origins, ranks = xp.empty(points.shape, np.int32), xp.empty(points.shape, np.uint8)
        self._weights = xp.empty((count, features + 1), dtype)
        self._run(variant, "locate", count, points, origins, ranks, self._weights)

        table, slots = xp.full(power_of_two(corners * 3 // 2), -1, np.int32), xp.empty(corners, np.int32)
        lookup = (origins, ranks, table, len(table))
        self._run(variant, "insert", corners, *lookup, slots)
        is_first = xp.empty(corners, np.int32)
        self._run(variant, "mark_firsts", corners, table, slots, is_first)
        counts = xp.cumsum(is_first, dtype=np.int32)
        self.vertex_count = int(counts[-1])  # waits for the device
        self._vertices, firsts = xp.empty(corners, np.int32), xp.empty(self.vertex_count, np.int32)
        self._run(variant, "number", corners, table, slots, counts, self._vertices, firsts)

        self._neighbours = xp.full((features + 1, self.vertex_count, 2), -1, np.int32)
        self._run(
            variant, "link", self.vertex_count * (features + 1), *lookup, firsts, self._vertices, self._neighbours
        )

        self._starts = xp.empty(self.vertex_count + 1, np.int32)
        self._sorted = (xp.empty(corners, np.int32), xp.empty(corners, np.int32), xp.empty(corners, dtype))
        order = xp.argsort(self._vertices, kind="stable")
        self._run(variant, "arrange", corners, order, self._vertices, self._weights, *self._sorted, self._starts)

    def filter(self, values: Array, scales: Array, transposed: bool) -> Array:
        xp, (count, channels), corners = self._launch.memory.xp, values.shape, len(self._vertices)
        constants = {
            "WEIGHT": self._weights.dtype.name,
            "CORNERS": corners // count,
            "CHANNELS": channels,
            "PIECE": PIECE,
        }
        variant = KernelVariant("filter.cu", values.dtype.name, tuple(constants.items()))
        pieces = ceil_divide(corners, PIECE)
        partial = xp.empty((self.vertex_count + pieces, channels), values.dtype)
        self._run(variant, "splat", pieces * channels, corners, *self._sorted, values, partial)
        grid = xp.empty((self.vertex_count, channels), values.dtype)
        self._run(variant, "join_pieces", grid.size, self._starts, partial, grid)
        spare = partial[: self.vertex_count]
        for axis in range(len(self._neighbours))[:: -1 if transposed else 1]:
            self._run(variant, "blur", grid.size, self._neighbours[axis], grid, spare)
            grid, spare = spare, grid
        out = xp.empty_like(values)
        self._run(variant, "slice", out.size, self._vertices, self._weights, grid, scales, out)
        return out

    def _run(self, variant: KernelVariant, name: str, threads: int, *arguments: Any) -> None:
        self._launch(variant, name, ceil_divide(threads, THREADS), threads, *arguments)
