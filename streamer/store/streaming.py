"""Reads the chunks of a store that is larger than its budget."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamer.device import Array, Device
from streamer.errors import DataError
from streamer.kernels import Kernels
from streamer.kernels.tiles import Integers, RowRanges, starts_of
from streamer.store.chunks import ChunkBuffer, allocate, upload
from streamer.store.fitting import TrackChecks
from streamer.store.plan import LoadPlan, TrackPlan
from streamer.store.reading.reader import Advance, ByteCount, DeviceReader
from streamer.store.runner import Matrices, TransformRunner
from streamer.threads import Pool

# The budget holds two chunks, each with a float32 workspace if the store is half precision, and the staging buffers.
CHUNK_TWENTIETHS, WORKSPACE_TWENTIETHS, STAGING_TWENTIETHS = 8, 1, 2
# If a track has a conversion, each chunk gives up this much to the source's rows.
SOURCE_TWENTIETHS = 1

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
    def _chunk_twentieths(self) -> int:
        return CHUNK_TWENTIETHS - SOURCE_TWENTIETHS * any(track.converted for track in self.plan.from_files.values())

    @property
    def chunk_rows(self) -> int:
        return self.budget * self._chunk_twentieths // 20 // max(self.plan.row_bytes, self._planning_bytes)

    def release(self) -> None:
        """Let go of the spooled copies."""
        for track in self.plan.from_files.values():
            track.readable = track.records

    def budget_for(self, chunk_rows: int) -> int:
        return -(-chunk_rows * max(self.plan.row_bytes, self._planning_bytes) * 20 // self._chunk_twentieths)

    def first_pass_shape(self, track: TrackPlan) -> tuple[int, int]:
        row_bytes = 4 * track.widths[-1]
        return track.workspace_shape(self.budget // 2 // max(row_bytes, self._planning_bytes) * row_bytes)

    def workspace_shapes(self, track: TrackPlan) -> list[tuple[int, int]]:
        """Of the float32 matrices that lie in a chunk's workspace: one for half precision, and then the sources."""
        narrow = [track.workspace_shape(self.budget * WORKSPACE_TWENTIETHS // 20)] * (not track.is_in_place)
        return narrow + track.source_shapes(self.budget * SOURCE_TWENTIETHS // 20)


class ChunkLayout(NamedTuple):
    """Where some ranges of frames lie in a chunk."""

    # For each range: the number that its sequence's frame 0 would have there, and each track's row 0.
    origins: Integers
    first_rows: dict[str, Integers]
    # Each track's rows, without and with the margins that its transforms need.
    wanted: dict[str, RowRanges]
    held: dict[str, RowRanges]


class ChunkReader:
    """Makes one loader's buffers and fills them with the tracks that it uses, on the calling thread's stream."""

    def __init__(
        self, stream: StreamPlan, tracks: Collection[str], device: Device, kernels: Kernels, bytes_read: ByteCount
    ) -> None:
        self._stream, self._plan, self._tracks, self._device = stream, stream.plan, tracks, device
        self._from_files = {name: track for name, track in self._plan.from_files.items() if name in tracks}
        memory = stream.budget * STAGING_TWENTIETHS // 20 // max(len(self._from_files), 1)
        self._readers = {
            name: DeviceReader(track.readable, device, kernels, memory, bytes_read)
            for name, track in self._from_files.items()
        }

    def new_buffer(self) -> ChunkBuffer:
        shapes = map(self._stream.workspace_shapes, self._from_files.values())
        size = max((sum(map(math.prod, its_shapes)) for its_shapes in shapes), default=0)
        return ChunkBuffer(self._device, self._device.empty((size,), np.float32) if size else None)

    def lay_out(self, frames: RowRanges) -> ChunkLayout:
        """Of the rows that go with these frames."""
        plan = self._plan
        layout = ChunkLayout(_first_rows(frames.widened(plan.reach, plan.contents.records.rows)), {}, {}, {})
        for name in self._tracks:
            track, ranges = plan.contents.tracks[name], frames
            shared: Integers | slice = slice(None)
            if track.per != "frame":  # its rows are held once, however many ranges their sequence has
                _, distinct, shared = np.unique(frames.sequence, return_index=True, return_inverse=True)
                ranges = frames.part(distinct)
            wanted = RowRanges(ranges.sequence, *track.rows_for(*ranges))
            if name in self._from_files:
                held = wanted.widened(self._from_files[name].reach, self._from_files[name].lengths)
            else:
                held = wanted.widened(plan.reach, plan.contents.records.rows) if track.is_aligned else wanted
            layout.first_rows[name], layout.wanted[name], layout.held[name] = _first_rows(held)[shared], wanted, held
        return layout

    def fill(self, buffer: ChunkBuffer, layout: ChunkLayout, pool: Pool, advance: Advance) -> dict[str, float]:
        """Returns the largest magnitude of each track that is read from files."""
        plan, workspace, arrays, peaks = self._plan, buffer.workspace, buffer.arrays(), {}
        for name, held in layout.held.items():
            # The rows of a track with a rate of its own vary from chunk to chunk, and the kernels check no bounds.
            if (rows := int(held.rows.sum())) > len(arrays.get(name, ())) or name not in arrays:
                is_usual = plan.contents.tracks[name].is_aligned and rows <= self._stream.chunk_rows
                arrays.pop(name, None)  # freed before the next is made
                room = self._stream.chunk_rows if is_usual else rows * 5 // 4
                arrays[name] = allocate(plan, self._device, name, room)
            if name in self._from_files:
                wanted = layout.wanted[name]
                destinations = _first_rows(held) + wanted.start
                peaks[name] = self._read(name, wanted, arrays[name], destinations, workspace, pool, advance)
            else:
                upload(self._device, plan.from_host[name].rows_in(*held), arrays[name])
        return peaks

    def _read(
        self,
        name: str,
        wanted: RowRanges,
        stored: Array,
        destinations: Integers,
        workspace: Array,
        pool: Pool,
        advance: Advance,
    ) -> float:
        """Returns the peak."""
        track, checks = self._from_files[name], self._stream.checks[name]
        arrays = [stored] * track.is_in_place
        for shape in self._stream.workspace_shapes(track):
            arrays.append(workspace[: math.prod(shape)].reshape(shape))
            workspace = workspace[math.prod(shape) :]
        is_whole, matrices = wanted.rows == track.lengths[wanted.sequence], Matrices(arrays[0], arrays[1:])
        summed = wanted._replace(rows=wanted.rows * is_whole) if checks.is_complete else None
        runner = TransformRunner(
            track, self._readers[name], pool, wanted, matrices, stored, destinations, summed, checks.is_complete
        )
        result = runner.run(len(track.stages), advance, ends_at_fault=True)
        changed = wanted.sequence[is_whole & (result.checksums != checks.checksums[wanted.sequence])].tolist()
        rows = "frames" if name == "frames" else f"rows of {name!r}"
        problem = f"its {rows} have changed since they were checked or packed"
        # An epoch's samples are counted already, so it is too late to skip a sequence.
        for fault in result.faults or [track.records.fault(sequence, problem) for sequence in changed[:1]]:
            raise DataError(f"{fault.message.rstrip('.')}.")
        return result.peak


def _first_rows(held: RowRanges) -> Integers:
    return starts_of(held.rows) - held.start
