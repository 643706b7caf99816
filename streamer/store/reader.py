"""Moves frames from files to the device. Each thread has a staging buffer, so reads and uploads overlap."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np

from streamer.device import Array, Device, Staging, usable_cores
from streamer.errors import DataError
from streamer.formats import Fault, Records, Session, as_float32
from streamer.kernels import Kernels
from streamer.store.blocks import Block, BlockPlan, Read
from streamer.store.pieces import Pieces

BLOCK_BYTES = 8 << 20
# With smaller reads the time goes to Python, and more threads only fight over the GIL.
PARALLEL_READ_BYTES = 128 << 10


class FrameReader:
    def __init__(self, records: Records, device: Device, kernels: Kernels) -> None:
        self._records, self._device, self._kernels = records, device, kernels
        self._stagings: list[Staging] = []
        self.bytes_read = 0

    def read(
        self, wanted: Pieces, work: Array, report: Callable[[Fault], None], advance: Callable[[int], None]
    ) -> None:
        """Put the pieces into the first columns of `work`, one after another."""
        plan = BlockPlan(self._records, wanted, BLOCK_BYTES)
        serial = plan.cuts_unseekable or plan.bytes_a_read < PARALLEL_READ_BYTES
        threads = 1 if serial else min(usable_cores(), len(plan))
        self._stagings = [staging for staging in self._stagings if len(staging.host) >= plan.largest]
        size = max(plan.largest, BLOCK_BYTES) if len(plan) > 1 else plan.largest
        self._stagings += [self._device.staging(size) for _ in range(threads - len(self._stagings))]
        sessions = [Session() for _ in range(threads)]
        idle: SimpleQueue[tuple[Session, Staging]] = SimpleQueue()
        for lane in zip(sessions, self._stagings, strict=False):
            idle.put(lane)

        def move(number: int) -> tuple[int, list[Fault]]:
            lane = idle.get()
            try:
                return self._move(plan.block(number), work, *lane)
            finally:
                idle.put(lane)

        self._device.synchronize()  # other streams are about to write what this one may still be reading
        pool = ThreadPoolExecutor(threads, "streamer-read")
        try:
            for rows, faults in pool.map(move, range(len(plan))):
                for fault in faults:
                    report(fault)
                advance(rows)
        finally:
            pool.shutdown(cancel_futures=True)
            for session in sessions:
                self.bytes_read += session.bytes_read
                session.close()

    def _move(self, block: Block, work: Array, session: Session, staging: Staging) -> tuple[int, list[Fault]]:
        staging.host[: block.table.nbytes] = block.table.reshape(-1).view(np.uint8)
        buffer = staging.host.data
        faults = []
        for read in block.reads:
            try:
                self._fill(block, read, session, buffer[read.byte : read.byte + read.size])
            except DataError as error:
                faults += [self._records.fault(i, error) for i in block.pieces.sequence[read.first : read.stop]]
        width = self._records[0].width
        staging.send(block.size, lambda staged: self._kernels.unpack(staged, block.table, work, width))
        return int(block.pieces.rows.sum()), faults

    def _fill(self, block: Block, read: Read, session: Session, target: memoryview) -> None:
        if read.offset >= 0:
            session.read_into(self._records.files[read.file], read.offset, target)
            return
        sequence, start, rows = (int(column[read.first]) for column in block.pieces)
        values = self._records[sequence].read(session, start, start + rows)
        np.frombuffer(target, np.float32).reshape(values.shape)[...] = as_float32(values)
