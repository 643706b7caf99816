"""Moves frames from files to the device. Each thread has a staging buffer, so reads and uploads overlap."""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from streamer.device import Array, Device, Staging, usable_cores
from streamer.errors import DataError
from streamer.formats import ByteLayout, Fault, Records, as_float32
from streamer.io.bulk import REMOTE_THREADS, BulkReader, can_read_in_bulk
from streamer.io.files import FileSession
from streamer.io.remote import is_url
from streamer.kernels import Kernels
from streamer.kernels.tiles import RowRanges
from streamer.store.reading.blocks import BlockPlan, StagedBlock, least_block_bytes
from streamer.store.reading.direct import BUFFERS_A_LANE, DirectTransfer
from streamer.threads import Pool

BLOCK_BYTES = 16 << 20
# A further thread pays off for each of these in the average read. With less, threads only fight over the GIL.
READ_BYTES_A_THREAD = 128 << 10
# Each block takes the GIL a few times, so when memory is short there are fewer threads rather than blocks below this.
LEAST_BLOCK_BYTES = 8 << 20
# A direct transfer's blocks need no GIL. This small, they stay in the processor's caches, and fill twice as fast.
DIRECT_BLOCK_BYTES = 2 << 20
# It leaves some cores to the consumer and the driver.
DIRECT_LANES_A_CORE = 0.75
# Of the memory that each thread may use, this part bounds what is read in vain for one piece.
SURPLUS_PARTS = 64
LEAST_REMOTE_BLOCK_BYTES = 32 << 10

# Told of 0 rows once the reads are under way, and of more as they arrive.
Advance = Callable[[int], object]


class ByteCount:
    """The file bytes that a store has read, which many threads add to."""

    _lock = threading.Lock()

    def __init__(self) -> None:
        self.value = 0

    def add(self, count: int) -> None:
        with self._lock:
            self.value += count


class DeviceReader:
    """Reads rows of a track into a matrix on the device. `memory` bounds its buffers together. Reads may overlap."""

    def __init__(
        self, records: Records, device: Device, kernels: Kernels, memory: int | None, count: ByteCount
    ) -> None:
        self._records, self.device, self.kernels, self._count = records, device, kernels, count
        self._stagings: Sequence[Staging] = ()
        self._providing = threading.Lock()
        self._width = records[0].width
        self._remote = any(is_url(file.path) and not file.converted for file in records.files)
        is_raw = (records.byte_layouts() != ByteLayout.NONE).all()
        self._bulk = BulkReader(records.files) if is_raw and can_read_in_bulk(records.files) else None
        self._decodes = any(records.codecs[codec].decodes_in_parallel for codec in np.unique(records.table["codec"]))
        self._threads = REMOTE_THREADS if self._remote else usable_cores()
        self._block_bytes, self._is_bounded = BLOCK_BYTES, memory is not None
        if memory is not None:
            least = LEAST_REMOTE_BLOCK_BYTES if self._remote else LEAST_BLOCK_BYTES
            self._threads = min(self._threads, max(memory // least, 1))
            self._block_bytes = min(max(memory // self._threads, LEAST_REMOTE_BLOCK_BYTES), BLOCK_BYTES)
        self._surplus, self._buffers = self._block_bytes // SURPLUS_PARTS, self._threads
        self._is_direct = bool(self._bulk) and device.index is not None
        if self._is_direct:
            usual_bytes = self._threads * self._block_bytes
            self._block_bytes = min(self._block_bytes, max(DIRECT_BLOCK_BYTES, least_block_bytes(records)))
            affordable = usual_bytes // self._block_bytes
            self._buffers = max(min(BUFFERS_A_LANE * math.ceil(DIRECT_LANES_A_CORE * usable_cores()), affordable), 1)

    def read(self, wanted: RowRanges, work: Array, pool: Pool, advance: Advance, ends_at_fault: bool) -> list[Fault]:
        """Put the ranges into the first columns of `work`, one after another, once the current stream is idle."""
        plan = self._plan(wanted)
        # Other streams are about to write what this one may still be reading.
        ready, left = self.device.fence(), np.ones(len(plan), bool)
        if self._bulk and self._is_direct:
            stagings = self._provide_stagings(min(self._buffers, len(plan)), int(plan.sizes.max()))
            transfer = DirectTransfer(plan, self._bulk, stagings, self.kernels, work, self._width, ends_at_fault)
            advance(0)
            ready.wait()
            left = ~transfer.run(pool, advance)
            self._count.add(int(plan.reads[np.repeat(~left, np.diff(plan.read_bounds)), 3].sum()))
        else:
            ready.wait()
        blocks = np.flatnonzero(left).tolist()
        return self._move(plan, blocks, work, pool, advance, ends_at_fault) if blocks else []

    def _move(
        self, plan: BlockPlan, blocks: list[int], work: Array, pool: Pool, advance: Advance, ends_at_fault: bool
    ) -> list[Fault]:
        is_parallel = self._remote or self._bulk or self._decodes
        useful = self._threads if is_parallel else 1 + plan.bytes_a_read // READ_BYTES_A_THREAD
        threads = 1 if plan.cuts_unseekable else min(useful, self._threads, self._buffers, len(blocks))
        stagings = self._provide_stagings(threads, int(plan.sizes.max()))
        waiting, arrived = deque(map(plan.block, blocks)), deque([0])
        problems: list[tuple[int, str]] = []

        def move_blocks(staging: Staging) -> None:
            with staging.in_use, FileSession() as session:
                try:
                    while not (problems and ends_at_fault) and (block := _next(waiting)):
                        problems.extend(self._stage(plan.ranges, block, session, staging, pool))
                        unpack = partial(self.kernels.unpack, table=block.table, work=work, width=self._width)
                        staging.send(block.size, unpack)
                        arrived.append(block.rows)
                finally:
                    waiting.clear()  # so that the other threads end soon after an error
                    self._count.add(session.bytes_read)

        def tell() -> None:
            while arrived:
                advance(arrived.popleft())

        pool.map(move_blocks, stagings, tell)
        tell()
        return [self._records.fault(sequence, cause) for sequence, cause in sorted(problems)]

    def _plan(self, wanted: RowRanges) -> BlockPlan:
        block_bytes = self._block_bytes
        if self._remote or self._decodes:
            even_share = 4 * self._width * int(wanted.rows.sum()) // self._threads
            block_bytes = min(block_bytes, max(even_share, LEAST_REMOTE_BLOCK_BYTES))
        return BlockPlan(self._records, wanted, block_bytes, self._surplus)

    def _provide_stagings(self, wanted: int, size: int) -> Sequence[Staging]:
        count = wanted
        if self._is_bounded:  # all at once, since freeing device memory waits for the consumer's kernels
            count, size = self._buffers, max(size, self._block_bytes)
        with self._providing:
            if len(self._stagings) < count or len(self._stagings[0].host) < size:
                self._stagings = ()  # freed before the next are made
                self._stagings = self.device.stagings(count, size if count == 1 else max(size, self._block_bytes))
            return self._stagings[:wanted]

    def _stage(
        self, ranges: RowRanges, block: StagedBlock, session: FileSession, staging: Staging, pool: Pool
    ) -> list[tuple[int, str]]:
        """Fill the buffer. Returns the sequences that can't be read, each with the cause."""
        pool.require_open()
        records, buffer, reads, problems = self._records, staging.host.data, block.reads, []
        buffer[: block.table.nbytes] = block.table.tobytes()
        if self._bulk:
            done = self._bulk.read(staging.host, *reads[:, 2:].T)
            self._count.add(int(reads[done, 3].sum()))
            reads = reads[~done]
        for first, stop, byte, size, file, offset in reads.tolist():
            pool.require_open()
            try:
                if offset >= 0:
                    session.read_into(records.files[file], offset, buffer[byte : byte + size])
                else:
                    sequence, start, rows = (int(column[first]) for column in ranges)
                    values = as_float32(records[sequence].read(session, start, start + rows))
                    np.ndarray(values.shape, np.float32, buffer, byte)[...] = values
            except DataError as error:
                if self._remote:  # every further read would go through all its retries
                    raise DataError(records.fault(ranges.sequence[first], error).message) from None
                problems += [(sequence, str(error)) for sequence in ranges.sequence[first:stop].tolist()]
        return problems


def _next(waiting: deque[StagedBlock]) -> StagedBlock | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
