"""Allocates slabs and has the gather kernel fill them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from streamer.device import ITEM_BYTES
from streamer.device.handover import BatchForm, Handover, Slab
from streamer.kernels import Destination, Gather
from streamer.sampling import Anchors, BatchRun
from streamer.store.chunks import Chunk

# x, or (x, y).
Batch = Any


class LoadedChunk(NamedTuple):
    """A chunk on the device, with one loader's samples in it and the kernel that gathers them."""

    chunk: Chunk
    anchors: Anchors
    gather: Gather

    @property
    def stop(self) -> int:
        """The place after its last sample."""
        return self.anchors.origin + self.anchors.count


class BatchMaker:
    """Makes runs of batches, with a slab for each output."""

    def __init__(self, forms: list[BatchForm], handover: Handover) -> None:
        self.forms, self.handover = forms, handover
        self.sample_bytes = sum(form.nbytes for form in forms)

    def allocate(self, rows: int, batches: int) -> list[Slab]:
        return [self.handover.allocate(form, rows, batches) for form in self.forms]

    def destinations(self, slabs: Sequence[Slab], batch: int = 0, row: int = 0) -> list[Destination]:
        """Where the outputs go, from this batch and row on."""
        return [
            Destination(slab.memory, slab.pitch).skip(batch * slab.pitch + row * form.size, ITEM_BYTES[form.dtype])
            for slab, form in zip(slabs, self.forms, strict=True)
        ]

    def fill(self, loaded: LoadedChunk, epoch: int, run: BatchRun, destinations: Sequence[Destination]) -> None:
        with self.handover.launching():
            loaded.gather.fill(loaded.chunk.arrays(), epoch, run, destinations)
            loaded.chunk.note_launch(self.handover.current_stream())

    def make_one(self, chunk_at: Callable[[int], LoadedChunk], epoch: int, run: BatchRun) -> Batch:
        """The first batch of a run. It may draw on several chunks."""
        slabs, done = self.allocate(run.rows, 1), 0
        while done < run.rows:
            loaded = chunk_at(place := run.place + done)
            rows = min(run.rows - done, loaded.stop - place)
            self.fill(loaded, epoch, BatchRun(place, 0, rows, 1), self.destinations(slabs, 0, done))
            done += rows
        return next(iter(batches_of(slabs)))


def batches_of(slabs: Sequence[Slab]) -> Iterable[Batch]:
    views = [slab.batches() for slab in slabs]
    return zip(*views, strict=True) if len(views) > 1 else views[0]
