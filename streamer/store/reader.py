"""Moves frames from files to the device. Each thread has a staging buffer, so reads and uploads overlap."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array, Device, Staging, usable_cores
from streamer.errors import DataError
from streamer.formats import Fault, Records, as_float32
from streamer.io.files import FileSession
from streamer.io.remote import is_url
from streamer.kernels import Kernels
from streamer.store.blocks import Block, BlockPlan
from streamer.store.pieces import Integers, Pieces
from streamer.threads import Pool, result_of

BLOCK_BYTES = 16 << 20
# A further thread pays off for each of these in the average read. With less, threads only fight over the GIL.
READ_BYTES_A_THREAD = 128 << 10
# When memory is short, there are fewer threads rather than blocks below this.
LEAST_BLOCK_BYTES = 1 << 20
# Of the memory that each thread may use, this part bounds what is read in vain for one piece.
SURPLUS_PARTS = 64
# Requests spend their time waiting, so many go at once, whatever their size.
REMOTE_THREADS = 16
LEAST_REMOTE_BLOCK_BYTES = 32 << 10

Jobs = deque[tuple[Block, Future[list[Fault]]]]
Report = Callable[[Fault], None]
# Told of 0 rows once the reads are planned, and of more as they arrive.
Advance = Callable[[int], object]


class Runs(NamedTuple):
    """Runs of a contiguous host array's rows, which are to lie one after another in `destination`."""

    source: NDArray[Any]
    first: Integers
    stop: Integers
    destination: Array


def is_remote(records: Records) -> bool:
    return any(is_url(file.path) and not file.converted for file in records.files)


class FrameReader:
    """`memory` bounds its buffers together. `count` is told of the file bytes read. Reads may overlap."""

    def __init__(
        self, records: Records, device: Device, kernels: Kernels, memory: int | None, count: Callable[[int], None]
    ) -> None:
        self._records, self._device, self._kernels, self._count = records, device, kernels, count
        self._stagings: Sequence[Staging] = ()
        self._providing = threading.Lock()
        self._width = records[0].width
        self._remote = is_remote(records)
        self._threads = REMOTE_THREADS if self._remote else usable_cores()
        self._block_bytes, self._is_bounded = BLOCK_BYTES, memory is not None
        if memory is not None:
            least = LEAST_REMOTE_BLOCK_BYTES if self._remote else LEAST_BLOCK_BYTES
            self._threads = min(self._threads, max(memory // least, 1))
            self._block_bytes = min(max(memory // self._threads, LEAST_REMOTE_BLOCK_BYTES), BLOCK_BYTES)
        self._buffers, self._surplus = self._threads, self._block_bytes // SURPLUS_PARTS

    def read(
        self, wanted: Pieces, work: Array, pool: Pool, report: Report, advance: Advance, labels: Runs | None = None
    ) -> None:
        """Put the pieces into the first columns of `work`, one after another, once the current stream is idle."""
        self._move_blocks(self._plan(wanted), work, pool, report, advance, labels)

    def _plan(self, wanted: Pieces) -> BlockPlan:
        block_bytes = self._block_bytes
        if self._remote:
            even_share = 4 * self._width * int(wanted.rows.sum()) // self._threads
            block_bytes = min(block_bytes, max(even_share, LEAST_REMOTE_BLOCK_BYTES))
        return BlockPlan(self._records, wanted, block_bytes, self._surplus)

    def _provide_stagings(self, count: int, size: int) -> None:
        if self._is_bounded:  # all at once, since freeing device memory waits for the consumer's kernels
            count, size = self._buffers, max(size, self._block_bytes)
        with self._providing:
            if len(self._stagings) < count or len(self._stagings[0].host) < size:
                self._stagings = ()  # freed before the next are made
                self._stagings = self._device.stagings(count, size if count == 1 else max(size, self._block_bytes))

    def _move_blocks(
        self, plan: BlockPlan, work: Array, pool: Pool, report: Report, advance: Advance, labels: Runs | None
    ) -> None:
        useful = self._threads if self._remote else 1 + plan.bytes_a_read // READ_BYTES_A_THREAD
        threads = 1 if plan.cuts_unseekable else min(useful, self._threads, len(plan.sizes))
        self._provide_stagings(threads, int(plan.sizes.max()))
        advance(0)
        self._device.fence().wait()  # other streams are about to write what this one may still be reading
        jobs: Jobs = deque((block, Future()) for block in plan.blocks)
        in_order = list(jobs)
        lanes = []
        try:
            for staging in self._stagings[:threads]:
                lanes.append(pool.submit(self._run_lane, plan.pieces, jobs, work, staging, pool))
                lanes[-1].add_done_callback(partial(_cancel_with, jobs))
            if labels:
                self._copy(labels)
            for block, job in in_order:
                for fault in result_of(job):
                    report(fault)
                advance(block.rows)
        except Exception:  # but Ctrl-C waits for nothing
            jobs.clear()
            wait([lane for lane in lanes if not lane.cancel()])
            raise
        wait([lane for lane in lanes if not lane.cancel()])

    def _copy(self, runs: Runs) -> None:
        joined = np.concatenate([runs.source[a:b] for a, b in zip(runs.first, runs.stop, strict=True)])
        self._device.write(runs.destination[: len(joined)], joined)

    def _run_lane(self, pieces: Pieces, jobs: Jobs, work: Array, staging: Staging, pool: Pool) -> None:
        with staging.in_use, FileSession() as session, suppress(IndexError):
            while True:
                block, job = jobs.popleft()
                try:
                    job.set_result(self._move(pieces, block, work, session, staging, pool))
                except BaseException as error:
                    job.set_exception(error)
                self._count(session.bytes_read)
                session.bytes_read = 0

    def _move(
        self, pieces: Pieces, block: Block, work: Array, session: FileSession, staging: Staging, pool: Pool
    ) -> list[Fault]:
        records, buffer = self._records, staging.host.data
        buffer[: block.table.nbytes] = block.table.tobytes()
        faults = []
        for first, stop, byte, size, file, offset in block.reads.tolist():
            if pool.closed:
                raise CancelledError
            try:
                if offset >= 0:
                    session.read_into(records.files[file], offset, buffer[byte : byte + size])
                else:
                    sequence, start, rows = (int(column[first]) for column in pieces)
                    values = as_float32(records[sequence].read(session, start, start + rows))
                    np.ndarray(values.shape, np.float32, buffer, byte)[...] = values
            except DataError as error:
                faults += [records.fault(sequence, error) for sequence in pieces.sequence[first:stop]]
                if self._remote:  # every further read would go through all its retries
                    raise DataError(faults[0].message) from None
        staging.send(block.size, lambda staged: self._kernels.unpack(staged, block.table, work, self._width))
        return faults


def _cancel_with(jobs: Jobs, lane: Future[None]) -> None:
    """A lane that never ran leaves nobody to do the jobs."""
    with suppress(IndexError):
        while lane.cancelled():
            jobs.popleft()[1].cancel()
