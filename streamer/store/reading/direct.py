"""Takes blocks from local files to a GPU with no Python on the way.

Each lane reads a block into one of its two pinned buffers, queues its upload and unpacking, and goes on with the
other. So it seldom spins waiting for the GPU, which would slow a consumer on the same core.
"""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array, Staging
from streamer.io.bulk import BulkReader
from streamer.io.native import CALL, row_addresses, run_lanes, set_calls
from streamer.kernels import Kernels
from streamer.store.reading.blocks import TABLE_ROW_BYTES, BlockPlan
from streamer.threads import Pool

if TYPE_CHECKING:
    from streamer.device.cuda import PinnedStaging
    from streamer.kernels.cuda import CudaKernels

BUFFERS_A_LANE = 2
# The calls for a block.
_ENTER, _CLAIM, _FILL, _UPLOAD, _UNPACK = _STEPS = range(5)


class DirectTransfer:
    """The C calls that put a plan's blocks into `work`, except those that the host has to decode a part of.

    It holds all that they point to.
    """

    def __init__(
        self,
        plan: BlockPlan,
        bulk: BulkReader,
        stagings: Sequence[Staging],
        kernels: Kernels,
        work: Array,
        width: int,
        ends_at_fault: bool,
    ) -> None:
        byte, size, file, offset = plan.reads[:, 2:].T
        self._blocks = blocks = np.flatnonzero(np.minimum.reduceat(offset, plan.read_bounds[:-1]) >= 0)
        lanes, count, cuda = max(len(stagings) // BUFFERS_A_LANE, 1), len(blocks), _driver()
        self._plan, self._stagings = plan, cast("Sequence[PinnedStaging]", stagings[: lanes * BUFFERS_A_LANE])
        # The lanes take turns. Further places only claim their buffers, and so wait for the last blocks.
        places = np.arange((-(-count // lanes) + BUFFERS_A_LANE) * lanes)
        addresses = np.array([staging.addresses for staging in self._stagings])[places % len(self._stagings)]
        (host, twin, stream), buffers = addresses[:count].T, np.zeros(len(plan), np.int64)
        buffers[blocks] = host

        self._reads = bulk.listed(np.repeat(buffers, np.diff(plan.read_bounds)) + byte, size, file, offset)
        reads = row_addresses(self._reads, plan.read_bounds[blocks + np.array([[0], [1]])])
        tables, ranges = row_addresses(plan.table, plan.table_bounds[blocks]), np.diff(plan.table_bounds)[blocks]
        launches = cast("CudaKernels", kernels).unpack_launches(twin, ranges, plan.rows[blocks], work, width)
        kernel, grids, threads, words = launches
        pointers = row_addresses(words.ravel(), np.arange(words.size)).reshape(words.shape)
        context, arguments = ctypes.c_int64(), row_addresses(pointers, places[:count])
        cuda.cuCtxGetCurrent(ctypes.byref(context))

        calls = np.zeros((len(_STEPS), len(places)), CALL)
        set_calls(calls[_ENTER, :lanes], cuda.cuCtxSetCurrent, context.value)
        set_calls(calls[_CLAIM], cuda.cuStreamSynchronize, addresses[:, 2])
        set_calls(calls[_FILL, :count], bulk.fill, host, tables, ranges * TABLE_ROW_BYTES, *reads, ends_at_fault)
        set_calls(calls[_UPLOAD, :count], cuda.cuMemcpyHtoDAsync_v2, twin, host, plan.sizes[blocks], stream)
        set_calls(calls[_UNPACK, :count], cuda.cuLaunchKernel, kernel, grids, 1, 1, threads, 1, 1, 0, stream, arguments)
        # By lane, round and step.
        self._calls = calls.reshape(len(_STEPS), -1, lanes).T.copy()
        self._pointed_to = bulk, work, words, pointers

    def run(self, pool: Pool, advance: Callable[[int], object]) -> NDArray[np.bool_]:
        """Says which blocks have arrived. The others are left to the way that names the cause of a failure."""
        told = 0

        def tell() -> NDArray[np.bool_]:
            nonlocal told
            rows = int(self._plan.rows[arrived := self._arrived()].sum())
            advance(rows - told)
            told = rows
            return arrived

        pool.map(self._send, [pool], tell)
        return tell()

    def _arrived(self) -> NDArray[np.bool_]:
        arrived = np.minimum.reduceat(self._reads["is_done"], self._plan.read_bounds[:-1]) > 0
        arrived[self._blocks] &= self._calls["is_done"][:, :, _UNPACK].T.ravel()[: len(self._blocks)] > 0
        return arrived

    def _send(self, pool: Pool) -> None:
        with ExitStack() as held:
            for staging in self._stagings:
                held.enter_context(staging.in_use)
            run_lanes(self._calls, pool.is_closed)
            if not self._calls["is_done"][:, -1, -1].all():
                for staging in self._stagings:
                    staging.wait()


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
