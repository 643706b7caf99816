"""Reads the chunks of a store that is larger than its budget."""

import math
from dataclasses import dataclass, field

import numpy as np

from streamer.device import Device
from streamer.errors import DataError
from streamer.kernels import Kernels
from streamer.kernels.tiles import Integers, RowRanges, starts_of
from streamer.store.chunks import ChunkBuffer, allocate, upload_host_tracks
from streamer.store.fitting import TrackChecks
from streamer.store.plan import LoadPlan, TrackPlan
from streamer.store.reading.reader import Advance, ByteCount, DeviceReader
from streamer.store.runner import TransformRunner
from streamer.threads import Pool

# The budget holds two chunks, each with a float32 workspace if the store is half precision, and the staging buffers.
CHUNK_TWENTIETHS, WORKSPACE_TWENTIETHS, STAGING_TWENTIETHS = 8, 1, 2

# Roughly what planning takes for each sequence in a chunk. Where that is more than its frames, chunks hold fewer.
# Like CHUNK_TWENTIETHS it decides the streamed order, so it never changes.
PLANNING_BYTES = 500


@dataclass
class StreamPlan:
    """How a streamed store spends its budget, and what its chunks are checked against."""

    plan: LoadPlan
    budget: int
    # Whether the user chose the budget.
    is_given: bool
    checks: dict[str, TrackChecks] = field(default_factory=dict)

    @property
    def _planning_bytes(self) -> int:
        """For each frame."""
        return PLANNING_BYTES * len(self.plan.contents.records) // int(self.plan.contents.starts[-1])

    @property
    def chunk_rows(self) -> int:
        return self.budget * CHUNK_TWENTIETHS // 20 // max(self.plan.row_bytes, self._planning_bytes)

    def release(self) -> None:
        """Let go of the spooled copies."""
        for track in self.plan.from_files.values():
            track.readable = track.records

    def budget_for(self, chunk_rows: int) -> int:
        return -(-chunk_rows * max(self.plan.row_bytes, self._planning_bytes) * 20 // CHUNK_TWENTIETHS)

    def first_pass_shape(self, track: TrackPlan) -> tuple[int, int]:
        row_bytes = 4 * track.widths[-1]
        return track.workspace_shape(self.budget // 2 // max(row_bytes, self._planning_bytes) * row_bytes)

    def workspace_shape(self, track: TrackPlan) -> tuple[int, int]:
        return track.workspace_shape(self.budget * WORKSPACE_TWENTIETHS // 20)


class ChunkReader:
    """Makes and fills one loader's buffers, on the calling thread's stream."""

    def __init__(self, stream: StreamPlan, device: Device, kernels: Kernels, bytes_read: ByteCount) -> None:
        self._stream, self._plan, self._device = stream, stream.plan, device
        memory = stream.budget * STAGING_TWENTIETHS // 20 // len(self._plan.from_files)
        self._readers = {
            name: DeviceReader(track.readable, device, kernels, memory, bytes_read)
            for name, track in self._plan.from_files.items()
        }

    def new_buffer(self) -> ChunkBuffer:
        narrow = [track for track in self._plan.from_files.values() if track.dtype != "float32"]
        size = max((math.prod(self._stream.workspace_shape(track)) for track in narrow), default=0)
        workspace = self._device.empty((size,), np.float32) if size else None
        return ChunkBuffer(self._device, allocate(self._plan, self._device, self._stream.chunk_rows), workspace)

    def fill(
        self, buffer: ChunkBuffer, first: Integers, last: Integers, pool: Pool, advance: Advance
    ) -> tuple[Integers, dict[str, float]]:
        """Bring in these runs of the corpus's frames. Returns the row at which each begins, and each track's peak."""
        plan, workspace, arrays = self._plan, buffer.workspace, buffer.arrays()
        starts, lengths = plan.contents.starts, plan.contents.records.rows
        sequences = np.searchsorted(starts, first, side="right") - 1
        wanted = RowRanges(sequences, first - starts[sequences], last + 1 - first)
        held = wanted.widened(plan.reach, lengths)
        if held.rows.sum() > self._stream.chunk_rows:  # the kernels check no bounds
            raise AssertionError(f"a chunk of {held.rows.sum():,} rows was planned, which is more than a buffer holds")
        rows, is_whole, peaks = starts_of(held.rows) + wanted.start - held.start, wanted.rows == lengths[sequences], {}

        buffer.follow_readers()
        for name, track in plan.from_files.items():
            checks, work = self._stream.checks[name], arrays[name]
            if workspace is not None and track.dtype != "float32":
                shape = self._stream.workspace_shape(track)
                work = workspace[: math.prod(shape)].reshape(shape)
            needs_checksum = is_whole if checks.is_complete else None
            runner = TransformRunner(track, self._readers[name], pool, wanted, work, arrays[name], rows, needs_checksum)
            result = runner.run(len(track.stages), advance, ends_at_fault=True)
            changed = sequences[is_whole & (result.checksums != checks.checksums[sequences])].tolist()
            problem = "its frames have changed since they were checked or packed"
            # An epoch's samples are counted already, so it is too late to skip a sequence.
            for fault in result.faults or [track.records.fault(sequence, problem) for sequence in changed[:1]]:
                raise DataError(f"{fault.message.rstrip('.')}.")
            peaks[name] = result.peak
        upload_host_tracks(plan, self._device, held, arrays)
        return rows, peaks
