"""Moves a chunk from local files to a GPU with no Python on the way, so that serving it isn't held up.

Each lane is a table of calls: read a block into one of its two pinned buffers, queue its upload and unpacking,
and go on with the other. So no thread spins waiting for the GPU, which would slow a consumer on the same core.
This needs Linux, and imports Numba.
"""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array, Device
from streamer.errors import DataError
from streamer.formats import Records, Session
from streamer.formats.files import File
from streamer.formats.remote import is_url
from streamer.kernels import Kernels
from streamer.kernels.cuda import CudaKernels
from streamer.kernels.foreign_calls import ANY_RESULT, INT_RESULT, SIZE_RESULT, Calls, calls, row_addresses, run_lanes
from streamer.store.blocks import TABLE_ROW_BYTES, BlockPlan
from streamer.store.pieces import Integers, starts_of
from streamer.store.reader import Advance, FrameReader, Report, Runs
from streamer.threads import Pool

if TYPE_CHECKING:
    from streamer.device.cuda import PinnedStaging

# They are all open at once.
MAX_FILES = 256
BUFFERS_A_LANE = 2
# Buffers this small stay in the processor's caches, and fill nearly twice as fast as large ones.
CACHED_BLOCK_BYTES = 2 << 20


class Step(NamedTuple):
    """Calls of one function, and the block that each is for. A block takes its steps in order."""

    calls: Calls
    blocks: Integers


class DirectReader(FrameReader):
    """It advances by 0 rows once it needs the GIL no more."""

    _kernels: CudaKernels
    _stagings: Sequence["PinnedStaging"]

    def __init__(
        self, records: Records, device: Device, kernels: Kernels, memory: int | None, count: Callable[[int], None]
    ) -> None:
        super().__init__(records, device, kernels, memory, count)
        if not self._remote:
            self._block_bytes = min(self._block_bytes, CACHED_BLOCK_BYTES)

    def _move_blocks(
        self,
        plan: BlockPlan,
        work: Array,
        threads: int,
        pool: Pool,
        report: Report,
        advance: Advance,
        labels: Runs | None,
    ) -> None:
        moved = self._move_directly(plan, work, labels, pool, advance)
        frames_moved, labels_moved = np.split(moved, [len(plan.sizes)])
        self._count(int(plan.reads[frames_moved[plan.block_of_read], 3].sum()))
        if not moved.all():  # the usual way moves the rest, or tells why it can't be moved
            plan.blocks = [plan.blocks[number] for number in np.flatnonzero(~frames_moved)]
            super()._move_blocks(plan, work, threads, pool, report, advance, None if labels_moved.all() else labels)

    def _move_directly(
        self, plan: BlockPlan, work: Array, labels: Runs | None, pool: Pool, advance: Advance
    ) -> NDArray[np.bool_]:
        """Which blocks arrived, those of frames first. The others need decoding on the host, or failed."""
        driver, stagings = _libraries()[1], self._stagings
        addresses, lanes = np.array([staging.addresses for staging in stagings]), -(-len(stagings) // BUFFERS_A_LANE)
        with ExitStack() as held:
            descriptors, starts = self._locate(plan.reads[:, 4], held)
            steps, _pointed_to = self._frame_steps(plan, work, addresses, descriptors, starts)
            if labels:
                steps += _label_steps(labels, len(plan.sizes), addresses, len(stagings[0].host))
            table, blocks = map(np.concatenate, zip(*steps, strict=True))
            lane_of = np.arange(blocks.max() + 1) % len(stagings) % lanes
            lane_of[plan.block_of_read[(descriptors < 0) | (plan.reads[:, 5] < 0)]] = -1
            order = np.lexsort((blocks, lane_of[blocks]))
            table, cuts = table[order], np.searchsorted(lane_of[blocks[order]], range(lanes + 1))
            entering = calls(driver.cuCtxSetCurrent, INT_RESULT, 0, self._context)
            tables = [np.concatenate([entering, table[first:stop]]) for first, stop in pairwise(cuts)]

            fence = self._device.fence()
            before = calls(driver.cuEventSynchronize, INT_RESULT, 0, fence.address)
            after = calls(driver.cuStreamSynchronize, INT_RESULT, 0, addresses[:, 2])
            advance(0)
            for staging in stagings:
                held.enter_context(staging.in_use)
            moved: NDArray[np.bool_] = np.append(run_lanes(before, tables, after, pool.stop_flag), False)[lane_of]
        return moved

    @cached_property
    def _context(self) -> int:
        context = ctypes.c_int64()
        _libraries()[1].cuCtxGetCurrent(ctypes.pointer(context))
        return context.value

    def _locate(self, files: Integers, held: ExitStack) -> Integers:
        """For each of these files, a descriptor or -1, and where its bytes start."""
        numbers, inverse = np.unique(files, return_inverse=True)
        places = np.full((len(numbers), 2), -1)
        if len(numbers) <= MAX_FILES:
            places[:] = [_locate(held.enter_context(Session()), self._records.files[n]) for n in numbers.tolist()]
        return places[inverse].T

    def _frame_steps(
        self, plan: BlockPlan, work: Array, addresses: Integers, descriptors: Integers, starts: Integers
    ) -> tuple[list[Step], object]:
        """Also returns arrays that must outlive the calls."""
        (libc, driver), each = _libraries(), np.arange(len(plan.sizes))
        host, twin, stream = addresses[each % len(addresses)].T
        kernel, grids, threads, arguments = self._kernels.unpack_launches(
            twin, plan.counts, plan.rows, work, plan.width
        )
        pointers = arguments.ctypes.data + 8 * np.arange(arguments.size).reshape(arguments.shape)
        into, sizes = host[plan.block_of_read] + plan.reads[:, 2], plan.reads[:, 3]
        read = (descriptors, into, sizes, starts + plan.reads[:, 5])
        table_bytes, as_is = plan.counts * TABLE_ROW_BYTES, plan.finished_blocks(work.shape[1])
        in_work = work.data.ptr + starts_of(plan.rows) * 4 * work.shape[1]
        to, skipped = np.where(as_is, in_work, twin), as_is * table_bytes
        upload = (to, host + skipped, plan.sizes - skipped, stream)
        launch = (kernel, grids, 1, 1, threads, 1, 1, 0, stream, row_addresses(pointers))
        steps = [
            Step(calls(driver.cuStreamSynchronize, INT_RESULT, 0, stream), each),
            Step(calls(libc.pread, SIZE_RESULT, sizes, *read), plan.block_of_read),
            Step(calls(libc.memcpy, ANY_RESULT, 0, host, row_addresses(plan.table)[plan.firsts], table_bytes), each),
            Step(calls(driver.cuMemcpyHtoDAsync_v2, INT_RESULT, 0, *upload), each),
            Step(calls(driver.cuLaunchKernel, INT_RESULT, 0, *launch)[~as_is], each[~as_is]),
        ]
        return steps, (arguments, pointers)


def _label_steps(labels: Runs, first_block: int, addresses: Integers, room: int) -> list[Step]:
    """They go through the pinned buffers too, since many small uploads would hold up the consumer's launches."""
    (libc, driver), row_bytes = _libraries(), labels.source[0:1].nbytes
    sizes = (labels.stop - labels.first) * row_bytes
    total, run_starts = int(sizes.sum()), starts_of(sizes)
    block_starts = np.arange(0, total, room)
    each = first_block + np.arange(len(block_starts))
    host, _, stream = addresses[each % len(addresses)].T
    # Runs are cut where blocks end.
    starts = np.union1d(run_starts, block_starts)
    run, block = np.searchsorted(run_starts, starts, side="right") - 1, starts // room
    of = labels.source.ctypes.data + labels.first[run] * row_bytes + starts - run_starts[run]
    copy = (host[block] + starts % room, of, np.diff(starts, append=total))
    upload = (labels.destination.data.ptr + block_starts, host, np.diff(block_starts, append=total), stream)
    return [
        Step(calls(driver.cuStreamSynchronize, INT_RESULT, 0, stream), each),
        Step(calls(libc.memcpy, ANY_RESULT, 0, *copy), each[block]),
        Step(calls(driver.cuMemcpyHtoDAsync_v2, INT_RESULT, 0, *upload), each),
    ]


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
