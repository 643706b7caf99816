"""Moves frames from local files to a GPU with no Python on the way, so that no thread waits for the GIL."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import TYPE_CHECKING

import numpy as np

from streamer.device import Array, Device
from streamer.formats import ByteLayout, Records
from streamer.kernels import Kernels
from streamer.kernels.foreign_calls import libc
from streamer.store.blocks import MAX_GAP, TABLE_ROW_BYTES, BlockPlan
from streamer.store.file_calls import LocalFiles
from streamer.store.pieces import Pieces, group
from streamer.store.reader import BLOCK_BYTES, Advance, FrameReader, Report, Runs, is_remote
from streamer.store.transfer import Transfer
from streamer.store.workbench import Recipe
from streamer.threads import Pool

if TYPE_CHECKING:
    from streamer.device.cuda import PinnedStaging
    from streamer.kernels.cuda import CudaKernels

# Buffers this small stay in the processor's caches, and fill nearly twice as fast as large ones.
CACHED_BLOCK_BYTES = 2 << 20
BUFFERS_A_CORE = 1.5
# Roughly what the calls for one file take, and the most that they may take at a time.
FILE_CALL_BYTES, MAX_CALL_BYTES = 2 << 10, 32 << 20
PROGRESS_SECONDS = 0.1


def reader_for(recipe: Recipe, memory: int | None, count: Callable[[int], None]) -> FrameReader:
    records, device = recipe.readable, recipe.device
    is_direct = (
        device.index is not None
        and sys.platform == "linux"
        and hasattr(libc(), "statx")
        and not is_remote(records)
        and (records.byte_layouts() != ByteLayout.NONE).all()
    )
    return (DirectReader if is_direct else FrameReader)(records, device, recipe.kernels, memory, count)


class DirectReader(FrameReader):
    """For records that the kernels decode. What it can't move goes the usual way, which also tells why."""

    _kernels: "CudaKernels"
    _stagings: Sequence["PinnedStaging"]

    def __init__(
        self, records: Records, device: Device, kernels: Kernels, memory: int | None, count: Callable[[int], None]
    ) -> None:
        super().__init__(records, device, kernels, memory, count)
        self._files = LocalFiles(records.files)
        self._files_at_a_time = min(memory or MAX_CALL_BYTES, MAX_CALL_BYTES) // FILE_CALL_BYTES
        # The kernels decode a compressed matrix only if a block has room for its values.
        compressed = records.table[records.byte_layouts() > ByteLayout.FLOAT32]
        largest = 4 * int((compressed["stored_rows"] * compressed["stored_width"]).max(initial=0))
        widest = 4 * int(records.table["stored_width"].max())
        needed = max(largest, widest) + MAX_GAP + TABLE_ROW_BYTES
        self._block_bytes = min(self._block_bytes, max(CACHED_BLOCK_BYTES, needed))
        affordable = (memory or self._threads * BLOCK_BYTES) // self._block_bytes
        self._buffers = max(min(int(self._threads * BUFFERS_A_CORE), affordable), self._threads)

    def read(
        self, wanted: Pieces, work: Array, pool: Pool, report: Report, advance: Advance, labels: Runs | None = None
    ) -> None:
        is_new_file = np.diff(self._records.table["file"][wanted.sequence], prepend=-1) != 0
        for chosen in group(is_new_file.astype(np.int64), self._files_at_a_time):
            some = wanted.part(chosen)
            self._move_directly(self._plan(some), work, pool, report, advance, labels)
            work, labels = work[int(some.rows.sum()) :], None

    def _move_directly(
        self, plan: BlockPlan, work: Array, pool: Pool, report: Report, advance: Advance, labels: Runs | None
    ) -> None:
        self._provide_stagings(min(self._buffers, len(plan.sizes)), int(plan.sizes.max()))
        transfer, told = Transfer(plan, work, labels, self._files, self._kernels, self._stagings), 0
        ready = self._device.fence()  # the lanes are about to write what this stream may still be reading
        advance(0)

        def run() -> None:
            with self._device.aside():
                transfer.run(ready, pool.stop_flag)

        if pool.owns_this_thread:
            run()
        else:  # the caller's thread stays free for progress and Ctrl-C
            job = pool.submit(run)
            while not wait([job], PROGRESS_SECONDS).done:
                rows = int(plan.rows[transfer.arrived()[: len(plan.rows)]].sum())
                advance(rows - told)
                told = rows
            job.result()

        frames_arrived, labels_arrived = np.split(transfer.arrived(), [len(plan.rows)])
        self._count(int(plan.reads[frames_arrived[plan.block_of_read], 3].sum()))
        advance(int(plan.rows[frames_arrived].sum()) - told)
        if not (frames_arrived.all() and labels_arrived.all()):
            plan.blocks = [plan.blocks[number] for number in np.flatnonzero(~frames_arrived)]
            self._move_blocks(plan, work, pool, report, advance, None if labels_arrived.all() else labels)
