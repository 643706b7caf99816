"""The engine on a GPU. Kernels run on the current stream."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.engine.cuda import elementwise
from streamer.engine.cuda.lattice import CudaLattice
from streamer.engine.cuda.launching import THREADS, KernelLauncher, KernelVariant, ceil_divide, steps
from streamer.engine.cuda.products import Gemm, multiply
from streamer.engine.cuda.rows import MAX_THREADS, SCRATCH_ELEMENTS, CudaRowKernels
from streamer.engine.interface import IGNORED_LABEL, EngineMemory
from streamer.kernels.cuda.source import Runtime

# The shared memory in which a block rearranges whole rows.
STAGE_BYTES = 32 << 10
COPIES_A_THREAD = 8
# Rows of over half of it pass through in pieces, once for every MAX_THREADS * PICKED_BYTES written, up to a point.
PICKED_BYTES = 64
MAX_PIECES = 4
# A block takes many long rows, to spread the cost of reading the indices, once there are more rows than this.
BANDS = 1024


class CudaEngineKernels(CudaRowKernels):
    """The engine's arithmetic in CUDA kernels and cuBLAS."""

    def __init__(self, runtime: Runtime, memory: EngineMemory, gemm: Gemm, dtype: np.dtype[Any]) -> None:
        self._integers = memory.empty((SCRATCH_ELEMENTS,), np.int64, "C")
        super().__init__(KernelLauncher(runtime, memory), self._integers.view(dtype))
        self._memory, self._dtype = memory, dtype
        self.elementwise = partial(elementwise.run, self._launch, self._real)
        self.gemm = partial(multiply, gemm, memory)
        constants = {"STAGE": STAGE_BYTES // dtype.itemsize, "COPIES": COPIES_A_THREAD, "IGNORED": IGNORED_LABEL}
        self._indexing = KernelVariant("indexing.cu", self._real, tuple(constants.items()))
        constants = {"STAGE": constants["STAGE"], "HELD": PICKED_BYTES // dtype.itemsize}
        self._long_rows = KernelVariant("long_rows.cu", self._real, tuple(constants.items()), MAX_THREADS)

    def copy_columns(self, source: Array, out: Array, pairs: NDArray[np.int64]) -> None:
        address, (rows, width), stage = self._memory.address, source.shape, STAGE_BYTES // source.itemsize
        down_columns = abs(out.strides[0]) < abs(out.strides[1])
        is_long = stage // 2 < width <= 8 * len(pairs) and max(width, out.shape[1]) <= MAX_PIECES * stage
        if is_long and not down_columns:
            self._shuffle_long_rows(source, out, pairs)
            return
        for start in range(0, len(pairs), SCRATCH_ELEMENTS // 2):
            part = pairs[start : start + SCRATCH_ELEMENTS // 2]
            self._memory.upload(part.ravel(), self._integers[: part.size])
            matrices = (address(source), *steps(source), address(out), *steps(out), self._integers, len(part), rows)
            # Staging reads whole rows. A direct copy does too, once it takes a column from most 32-byte sectors.
            if not down_columns and width <= min(stage, 8 * len(part)):
                self._launch(self._indexing, "shuffle_rows", ceil_divide(rows, stage // width), *matrices, width)
            else:
                blocks = ceil_divide(rows * len(part), THREADS * COPIES_A_THREAD)
                self._launch(self._indexing, "copy_columns", blocks, *matrices, int(down_columns))

    def _shuffle_long_rows(self, source: Array, out: Array, pairs: NDArray[np.int64]) -> None:
        address, (rows, out_width) = self._memory.address, out.shape
        origins, table = np.full(out_width, -1, np.int32), self._integers.view(np.int32)[:out_width]
        origins[pairs[:, 1]] = pairs[:, 0]
        self._memory.upload(origins, table)
        bands, tiles = min(rows, BANDS), ceil_divide(out_width * out.itemsize, MAX_THREADS * PICKED_BYTES)
        matrices = (address(source), *steps(source), address(out), *steps(out), table, *source.shape, out_width)
        self._launch(self._long_rows, "shuffle_long_rows", bands * tiles, *matrices, bands)

    def labels_are_valid(self, labels: Array, classes: int) -> bool:
        flag, found = self._integers[:1], np.empty(1, np.int64)
        with self._memory.selected():
            flag.fill(0)
        matrix = (self._memory.address(labels), *steps(labels), *labels.shape)
        blocks = ceil_divide(labels.size, THREADS * COPIES_A_THREAD)
        self._launch(self._indexing, "check_labels", blocks, *matrix, classes, flag)
        self._memory.download(flag, found)
        return not found[0]

    def lattice(self, points: Array) -> CudaLattice:
        return CudaLattice(self._launch, points, self._dtype)
