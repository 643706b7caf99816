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

from streamer.device import Array, Fence, Staging
from streamer.errors import DeviceError
from streamer.io.bulk import BulkReader
from streamer.io.native import CALL, row_addresses, run_lanes, set_calls
from streamer.kernels import Kernels
from streamer.store.reading.blocks import TABLE_ROW_BYTES, BlockPlan
from streamer.threads import Pool

if TYPE_CHECKING:
    from streamer.device.cuda import EventFence, PinnedStaging
    from streamer.kernels.cuda import CudaKernels

BUFFERS_A_LANE = 2
# The calls for a block.
_ENTER, _CLAIM, _FILL, _UPLOAD, _FOLLOW, _UNPACK = _STEPS = range(6)


class DirectTransfer:
    """The C calls that put a plan's blocks into `work`, behind `ready`. It holds all that they point to."""

    def __init__(
        self,
        plan: BlockPlan,
        bulk: BulkReader,
        stagings: Sequence[Staging],
        kernels: Kernels,
        work: Array,
        width: int,
        ready: Fence,
    ) -> None:
        lanes, count, cuda = max(len(stagings) // BUFFERS_A_LANE, 1), len(plan), _driver()
        self._plan, self._stagings = plan, cast("Sequence[PinnedStaging]", stagings[: lanes * BUFFERS_A_LANE])
        # Block b goes in lane b % lanes. Further places only claim their buffers, and so wait for the last blocks.
        places = np.arange((-(-count // lanes) + BUFFERS_A_LANE) * lanes)
        addresses = np.array([staging.addresses for staging in self._stagings])[places % len(self._stagings)]
        host, twin, stream = addresses[:count].T

        byte, size, file, offset = plan.reads[:, 2:].T
        self._reads = bulk.listed(np.repeat(host, np.diff(plan.read_bounds)) + byte, size, file, offset)
        reads, ranges = row_addresses(self._reads, plan.read_bounds), np.diff(plan.table_bounds)
        tables = row_addresses(plan.table, plan.table_bounds[:-1])
        kernel, grids, threads, words = cast("CudaKernels", kernels).unpack_launches(
            twin, ranges, plan.rows, work, width
        )
        pointers = row_addresses(words.ravel(), np.arange(words.size)).reshape(words.shape)
        context, arguments = ctypes.c_int64(), row_addresses(pointers, places[:count])
        cuda.cuCtxGetCurrent(ctypes.byref(context))

        calls = np.zeros((len(_STEPS), len(places)), CALL)
        set_calls(calls[_ENTER, :lanes], cuda.cuCtxSetCurrent, context.value)
        set_calls(calls[_CLAIM], cuda.cuStreamSynchronize, addresses[:, 2])
        set_calls(calls[_FILL, :count], bulk.fill, host, tables, ranges * TABLE_ROW_BYTES, reads[:-1], reads[1:])
        set_calls(calls[_UPLOAD, :count], cuda.cuMemcpyHtoDAsync_v2, twin, host, plan.sizes, stream)
        set_calls(calls[_FOLLOW, :lanes], cuda.cuEventSynchronize, cast("EventFence", ready).address)
        set_calls(calls[_UNPACK, :count], cuda.cuLaunchKernel, kernel, grids, 1, 1, threads, 1, 1, 0, stream, arguments)
        # By lane, round and step.
        self._calls = calls.reshape(len(_STEPS), -1, lanes).T.copy()
        self._pointed_to = bulk, work, ready, words, pointers

    def run(self, pool: Pool, advance: Callable[[int], object]) -> NDArray[np.bool_]:
        """Says which blocks have arrived. The others have a read that failed, or one that the host must decode."""
        told = 0

        def tell() -> NDArray[np.bool_]:
            nonlocal told
            rows = int(self._plan.rows[arrived := self._arrived()].sum())
            advance(rows - told)
            told = rows
            return arrived

        advance(0)
        pool.run_aside(lambda: self._send(pool), tell)
        return tell()

    def bytes_read(self) -> int:
        """For the blocks that have arrived."""
        return int(np.add.reduceat(self._reads["size"], self._plan.read_bounds[:-1])[self._arrived()].sum())

    def _arrived(self) -> NDArray[np.bool_]:
        return np.minimum.reduceat(self._reads["is_done"], self._plan.read_bounds[:-1]).astype(bool)

    def _send(self, pool: Pool) -> None:
        with ExitStack() as held:
            for staging in self._stagings:
                held.enter_context(staging.in_use)
            run_lanes(self._calls, pool.is_closed)
            if not self._calls["is_done"][:, -1, -1].all():
                for staging in self._stagings:
                    staging.wait()  # which names CUDA's error, if it is one that lasts
                pool.require_open()
                raise DeviceError("CUDA refused a call while frames were being uploaded.")


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
