"""Allocates slabs and has the gather kernel fill them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from streamer.device import ITEM_BYTES
from streamer.device.handover import BatchForm, Handover, Slab
from streamer.kernels import Gather, GatherSpec, Sources, Target
from streamer.sampling import Anchors, Run

# x, or (x, y).
Batch = Any


class Source(NamedTuple):
    """Samples that are on the device: all of them, or a chunk."""

    gather: Gather
    anchors: Anchors
    # Called for each launch, so that closing the store frees them.
    arrays: Callable[[], Sources]
    # Told the stream of each launch, if the arrays will be overwritten.
    launched: Callable[[object], None] | None = None

    @property
    def stop(self) -> int:
        """The place after its last."""
        return self.anchors.origin + self.anchors.count


class BatchMaker:
    def __init__(self, spec: GatherSpec, forms: list[BatchForm], handover: Handover) -> None:
        self.spec, self.forms, self.handover = spec, forms, handover
        self.sample_bytes = sum(form.nbytes for form in forms)

    def sources(self, source: Source) -> Sources:
        frames, labels = source.arrays()
        return Sources(frames, frames if self.spec.targets == "frames" else labels)

    def allocate(self, rows: int, batches: int) -> list[Slab]:
        return [self.handover.allocate(form, rows, batches) for form in self.forms]

    def targets(self, slabs: Sequence[Slab], batch: int = 0, row: int = 0) -> tuple[Target, Target | None]:
        """Where x and y go, from this batch and row on."""
        x, *y = (
            Target(slab.memory, slab.pitch).skip(batch * slab.pitch + row * form.size, ITEM_BYTES[form.dtype])
            for slab, form in zip(slabs, self.forms, strict=True)
        )
        return x, y[0] if y else None

    def fill(self, source: Source, epoch: int, run: Run, x: Target, y: Target | None) -> None:
        with self.handover.launching():
            source.gather.fill(self.sources(source), epoch, run, x, y)
            if source.launched:
                source.launched(self.handover.current_stream())

    def make_one(self, source_at: Callable[[int], Source], epoch: int, run: Run) -> Batch:
        """The first batch of a run. It may draw on several chunks."""
        slabs, done = self.allocate(run.rows, 1), 0
        while done < run.rows:
            source = source_at(place := run.place + done)
            rows = min(run.rows - done, source.stop - place)
            self.fill(source, epoch, Run(place, 0, rows, 1), *self.targets(slabs, 0, done))
            done += rows
        return next(iter(batches_of(slabs)))


def batches_of(slabs: Sequence[Slab]) -> Iterable[Batch]:
    views = [slab.batches() for slab in slabs]
    return zip(*views, strict=True) if len(views) > 1 else views[0]
