"""Moves a chunk from local files to a GPU with no Python on the way, so that serving it isn't held up.

Each thread runs a table of calls: read a block into one of its two pinned buffers, queue its upload and unpacking,
and go on with the other. So no thread spins waiting for the GPU, which would slow a consumer on the same core.
This needs Linux, and imports CuPy and Numba.
"""

import ctypes
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import cache
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.device.cuda import PinnedStaging
from streamer.errors import DataError, DeviceError
from streamer.formats import Session
from streamer.formats.files import File
from streamer.formats.remote import is_url
from streamer.kernels.cuda import CudaKernels
from streamer.kernels.foreign_calls import ANY_RESULT, INT_RESULT, SIZE_RESULT, Calls, calls, run_calls
from streamer.store.blocks import TABLE_ROW_BYTES, BlockPlan
from streamer.store.pieces import Integers, starts_of
from streamer.store.reader import Advance, FrameReader, Report
from streamer.threads import Pool

# They are all open at once.
MAX_FILES = 256


class DirectReader(FrameReader):
    """It advances by 0 rows once its threads are at work."""

    _kernels: CudaKernels
    _stagings: Sequence[PinnedStaging]

    def _move_blocks(
        self, plan: BlockPlan, work: Array, threads: int, pool: Pool, report: Report, advance: Advance
    ) -> None:
        if len(np.unique(plan.reads[:, 4])) <= MAX_FILES:
            # The usual way moves the rest, or tells why it can't be moved.
            left = self._move_directly(plan, work, pool, advance)
            plan.blocks = [plan.blocks[number] for number in left]
        if plan.blocks:
            advance(0)
            super()._move_blocks(plan, work, threads, pool, report, advance)

    def _move_directly(self, plan: BlockPlan, work: Array, pool: Pool, advance: Advance) -> list[int]:
        """Returns the numbers of the blocks that need decoding on the host, or that failed."""
        stagings = self._stagings[: len(plan.sizes)]
        lanes = -(-len(stagings) // 2)
        staging_of, block_of_read = np.arange(len(plan.sizes)) % len(stagings), plan.block_of_read
        with ExitStack() as sessions:
            places = np.full((len(self._records.files), 2), -1)
            for number in np.unique(plan.reads[:, 4]).tolist():
                places[number] = _locate(sessions.enter_context(Session()), self._records.files[number])
            descriptors, starts = places[plan.reads[:, 4]].T
            lane_of = staging_of % lanes
            lane_of[block_of_read[(descriptors < 0) | (plan.reads[:, 5] < 0)]] = -1
            addresses = np.array([staging.addresses for staging in stagings])
            table, blocks, _pointed_to = self._calls(plan, work, addresses[staging_of], descriptors, starts)
            order = np.lexsort((blocks, lane_of[blocks]))
            table, cuts = table[order], np.searchsorted(lane_of[blocks[order]], range(lanes + 1))
            waits = calls(_libraries()[1].cuStreamSynchronize, INT_RESULT, 0, addresses[:, 2])

            def run_lane(lane: int) -> bool:
                if lane == lanes - 1:
                    advance(0)
                with self._device.aside(), ExitStack() as held:
                    for staging in stagings[lane::lanes]:
                        held.enter_context(staging.in_use)
                    done = run_calls(table[cuts[lane] : cuts[lane + 1]], pool.stop_flag)
                    return bool(run_calls(waits[lane::lanes].copy(), np.zeros(1, bool)) and done)

            moved = np.array([*pool.map(run_lane, range(lanes)), False])[lane_of]
        self._count(int(plan.reads[moved[block_of_read], 3].sum()))
        left: list[int] = np.flatnonzero(~moved).tolist()
        return left

    def _calls(
        self, plan: BlockPlan, work: Array, addresses: Integers, descriptors: Integers, starts: Integers
    ) -> tuple[Calls, Integers, object]:
        """The calls, in order within each block; the block of each; and arrays that must outlive them."""
        (libc, driver), (host, twin, stream) = _libraries(), addresses.T
        kernel, grids, threads, arguments = self._kernels.unpack_launches(
            twin, plan.counts, plan.rows, work, plan.width
        )
        pointers = arguments.ctypes.data + 8 * np.arange(arguments.size).reshape(arguments.shape)
        into, sizes = host[plan.block_of_read] + plan.reads[:, 2], plan.reads[:, 3]
        table_bytes, as_is = plan.counts * TABLE_ROW_BYTES, plan.finished_blocks(work.shape[1])
        in_work = work.data.ptr + starts_of(plan.rows) * 4 * work.shape[1]
        to, skipped, each = np.where(as_is, in_work, twin), as_is * table_bytes, np.arange(len(host))
        launch = (kernel, grids, 1, 1, threads, 1, 1, 0, stream, _row_addresses(pointers))
        steps = [
            calls(driver.cuStreamSynchronize, INT_RESULT, 0, stream),
            calls(libc.pread, SIZE_RESULT, sizes, descriptors, into, sizes, starts + plan.reads[:, 5]),
            calls(libc.memcpy, ANY_RESULT, 0, host, _row_addresses(plan.table)[plan.firsts], table_bytes),
            calls(driver.cuMemcpyHtoDAsync_v2, INT_RESULT, 0, to, host + skipped, plan.sizes - skipped, stream),
            calls(driver.cuLaunchKernel, INT_RESULT, 0, *launch)[~as_is],
        ]
        blocks = np.concatenate([each, plan.block_of_read, each, each, each[~as_is]])
        return np.concatenate(steps), blocks, (arguments, pointers)


def copy_runs(source: NDArray[Any], first: Integers, stop: Integers, destination: Array, pool: Pool) -> None:
    """Put runs of a contiguous host array's rows one after another, on the current stream."""
    row_bytes = source[0:1].nbytes
    stream, sizes = cupy.cuda.get_current_stream().ptr, (stop - first) * row_bytes
    to, of = destination.data.ptr + starts_of(sizes), source.ctypes.data + first * row_bytes
    table = calls(_libraries()[1].cuMemcpyHtoDAsync_v2, INT_RESULT, 0, to, of, sizes, stream)
    if not run_calls(table, pool.stop_flag):
        raise CancelledError if pool.closed else DeviceError("CUDA failed to copy labels to the device.")


@cache
def _libraries() -> tuple[ctypes.CDLL, ctypes.CDLL]:
    return ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1")


def _locate(session: Session, file: File) -> tuple[int, int]:
    """A descriptor and where the file's bytes start in it, if there is one and the file hasn't changed."""
    if is_url(file.path) and not file.converted:
        return -1, 0
    try:
        session.read(file, 0, 0)
        return file.converted.extent()[:2] if file.converted else (session.stream(file).fileno(), 0)
    except DataError:
        return -1, 0


def _row_addresses(matrix: NDArray[np.int64]) -> Integers:
    addresses: Integers = matrix.ctypes.data + np.arange(len(matrix)) * matrix.strides[0]
    return addresses
