"""The C calls that take planned blocks from local files to a GPU.

Each lane reads a block into one of its two pinned buffers, queues its upload and unpacking, and goes on with the
other. So a lane seldom spins waiting for the GPU, which would slow a consumer on the same core.
"""

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamer.device import Array, Fence
from streamer.errors import DeviceError
from streamer.kernels.foreign_calls import (
    ANY_RESULT,
    INT_RESULT,
    Calls,
    Flag,
    calls,
    libc,
    row_addresses,
    run_lanes,
    succeeded,
)
from streamer.store.blocks import TABLE_ROW_BYTES, BlockPlan
from streamer.store.file_calls import LocalFiles
from streamer.store.pieces import Integers, starts_of
from streamer.store.reader import Runs

if TYPE_CHECKING:
    from streamer.device.cuda import PinnedStaging
    from streamer.kernels.cuda import CudaKernels

BUFFERS_A_LANE = 2


class Step(NamedTuple):
    """Calls, and the block that each is for. A block takes its steps in order."""

    calls: Calls
    blocks: Integers


class Transfer:
    """It holds everything that its calls point at. Blocks of labels are numbered after those of frames."""

    def __init__(
        self,
        plan: BlockPlan,
        work: Array,
        labels: Runs | None,
        files: LocalFiles,
        kernels: "CudaKernels",
        stagings: Sequence["PinnedStaging"],
    ) -> None:
        self._plan, self._stagings, self._pointed_to = plan, stagings, [work, labels, files]
        self._addresses = np.array([staging.addresses for staging in stagings])
        steps = self._frame_steps(work, files, kernels) + (self._label_steps(labels) if labels else [])
        table, blocks = map(np.concatenate, zip(*steps, strict=True))

        self._count, lanes = int(blocks.max()) + 1, -(-len(stagings) // BUFFERS_A_LANE)
        lane_of = np.arange(self._count) % len(stagings) % lanes
        lane_of[plan.block_of_read[plan.reads[:, 5] < 0]] = -1  # the host has to decode these
        context, used = ctypes.c_int64(), np.unique(lane_of[lane_of >= 0])
        driver().cuCtxGetCurrent(ctypes.pointer(context))
        entering = _essential(driver().cuCtxSetCurrent, np.full(len(used), context.value))
        # A lane's first call counts for its first block.
        blocks = np.concatenate([np.argmax(lane_of == used[:, None], axis=1), blocks])
        order = np.lexsort((blocks, lane_of[blocks]))
        self._table, self._blocks = np.concatenate([entering, table])[order], blocks[order]
        cuts = np.searchsorted(lane_of[self._blocks], [*used, lanes])
        self._lanes = [self._table[first:stop] for first, stop in pairwise(cuts)]

    def run(self, ready: Fence, stop: NDArray[np.bool_]) -> None:
        if not self._lanes:
            return
        before = calls(driver().cuEventSynchronize, INT_RESULT, 0, ready.address)
        after = calls(driver().cuStreamSynchronize, INT_RESULT, 0, self._addresses[:, 2])
        with ExitStack() as held:
            for staging in self._stagings:
                held.enter_context(staging.in_use)
            if not run_lanes(before, self._lanes, after, stop):
                ready.wait()  # which names the error, if it lasts
                raise DeviceError("CUDA failed while frames were being uploaded.")

    def arrived(self) -> NDArray[np.bool_]:
        """The blocks that have been sent so far, and are sound."""
        arrived = np.ones(self._count, bool)
        arrived[self._blocks[~succeeded(self._table)]] = False
        arrived[self._plan.block_of_read[self._reading.changed()]] = False
        return arrived

    def _claim(self, blocks: Integers) -> tuple[Step, Integers]:
        """Waits until their buffers are free. Also returns each one's host address, device address and stream."""
        addresses = self._addresses[blocks % len(self._addresses)].T
        waits = _essential(driver().cuStreamSynchronize, addresses[2])
        return Step(waits, blocks), addresses

    def _frame_steps(self, work: Array, files: LocalFiles, kernels: "CudaKernels") -> list[Step]:
        plan, each = self._plan, np.arange(len(self._plan.sizes))
        claim, (host, twin, stream) = self._claim(each)
        byte, size, file, offset = plan.reads[:, 2:].T
        self._reading = files.reading(file, offset, size, host[plan.block_of_read] + byte, plan.block_of_read)

        kernel, grids, threads, arguments = kernels.unpack_launches(twin, plan.counts, plan.rows, work, plan.width)
        pointers = arguments.ctypes.data + 8 * np.arange(arguments.size).reshape(arguments.shape)
        self._pointed_to += [arguments, pointers]
        table_bytes, as_is = plan.counts * TABLE_ROW_BYTES, plan.finished_blocks(work.shape[1])
        in_work = work.data.ptr + starts_of(plan.rows) * 4 * work.shape[1]
        to, skipped = np.where(as_is, in_work, twin), as_is * table_bytes
        upload = (to, host + skipped, plan.sizes - skipped, stream)
        launch = (kernel, grids, 1, 1, threads, 1, 1, 0, stream, row_addresses(pointers))
        return [
            claim,
            Step(self._reading.calls, plan.block_of_read[self._reading.reads]),
            Step(calls(libc().memcpy, ANY_RESULT, 0, host, row_addresses(plan.table)[plan.firsts], table_bytes), each),
            Step(_essential(driver().cuMemcpyHtoDAsync_v2, *upload), each),
            Step(_essential(driver().cuLaunchKernel, *launch)[~as_is], each[~as_is]),
        ]

    def _label_steps(self, labels: Runs) -> list[Step]:
        """They go through the pinned buffers too, since many small uploads would hold up the consumer's launches."""
        row_bytes, room = labels.source[0:1].nbytes, len(self._stagings[0].host)
        sizes = (labels.stop - labels.first) * row_bytes
        total, run_starts = int(sizes.sum()), starts_of(sizes)
        block_starts = np.arange(0, total, room)
        each = len(self._plan.sizes) + np.arange(len(block_starts))
        claim, (host, _, stream) = self._claim(each)
        # Runs are cut where blocks end.
        starts = np.union1d(run_starts, block_starts)
        run, block = np.searchsorted(run_starts, starts, side="right") - 1, starts // room
        of = labels.source.ctypes.data + labels.first[run] * row_bytes + starts - run_starts[run]
        copy = (host[block] + starts % room, of, np.diff(starts, append=total))
        upload = (labels.destination.data.ptr + block_starts, host, np.diff(block_starts, append=total), stream)
        return [
            claim,
            Step(calls(libc().memcpy, ANY_RESULT, 0, *copy), each[block]),
            Step(_essential(driver().cuMemcpyHtoDAsync_v2, *upload), each),
        ]


def _essential(function: Any, *arguments: ArrayLike) -> Calls:
    """Calls of the driver. No file is open around them, so a lane may end there."""
    return calls(function, INT_RESULT, 0, *arguments, flags=Flag.ESSENTIAL | Flag.MAY_STOP)


@cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
