"""Moves frames from files to the device. Each thread has a staging buffer, so reads and uploads overlap."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np

from streamer.device import Array, Device, Staging, usable_cores
from streamer.errors import DataError
from streamer.formats import Fault, Records, Session, as_float32
from streamer.kernels import Kernels
from streamer.store.blocks import Block, BlockPlan
from streamer.store.pieces import Pieces

BLOCK_BYTES = 16 << 20
# A further thread pays off for each of these in the average read. With less, threads only fight over the GIL.
READ_BYTES_A_THREAD = 128 << 10


class FrameReader:
    def __init__(self, records: Records, device: Device, kernels: Kernels) -> None:
        self._records, self._device, self._kernels = records, device, kernels
        self._stagings: Sequence[Staging] = ()
        self._width = records[0].width
        self.bytes_read = 0

    def read(
        self, wanted: Pieces, work: Array, report: Callable[[Fault], None], advance: Callable[[int], None]
    ) -> None:
        """Put the pieces into the first columns of `work`, one after another."""
        plan = BlockPlan(self._records, wanted, BLOCK_BYTES)
        useful = 1 if plan.cuts_unseekable else 1 + plan.bytes_a_read // READ_BYTES_A_THREAD
        threads = min(useful, usable_cores(), len(plan.blocks))
        size = max(block.size for block in plan.blocks)
        if len(self._stagings) < threads or len(self._stagings[0].host) < size:
            self._stagings = self._device.stagings(threads, size if threads == 1 else max(size, BLOCK_BYTES))
        sessions = [Session() for _ in range(threads)]
        idle: SimpleQueue[tuple[Session, Staging]] = SimpleQueue()
        for lane in zip(sessions, self._stagings, strict=False):
            idle.put(lane)

        def move(block: Block) -> list[Fault]:
            lane = idle.get()
            try:
                return self._move(plan.pieces, block, work, *lane)
            finally:
                idle.put(lane)

        self._device.synchronize()  # other streams are about to write what this one may still be reading
        pool = ThreadPoolExecutor(threads, "streamer-read")
        try:
            for block, faults in zip(plan.blocks, pool.map(move, plan.blocks), strict=True):
                for fault in faults:
                    report(fault)
                advance(block.rows)
        finally:
            pool.shutdown(cancel_futures=True)
            for session in sessions:
                self.bytes_read += session.bytes_read
                session.close()

    def _move(self, pieces: Pieces, block: Block, work: Array, session: Session, staging: Staging) -> list[Fault]:
        records, buffer = self._records, staging.host.data
        buffer[: block.table.nbytes] = block.table.tobytes()
        faults = []
        for first, stop, byte, size, file, offset in block.reads.tolist():
            try:
                if offset >= 0:
                    session.read_into(records.files[file], offset, buffer[byte : byte + size])
                else:
                    sequence, start, rows = (int(column[first]) for column in pieces)
                    values = as_float32(records[sequence].read(session, start, start + rows))
                    np.ndarray(values.shape, np.float32, buffer, byte)[...] = values
            except DataError as error:
                faults += [records.fault(sequence, error) for sequence in pieces.sequence[first:stop]]
        staging.send(block.size, lambda staged: self._kernels.unpack(staged, block.table, work, self._width))
        return faults
