"""Allocates slabs and has the gather kernel fill them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from streamer.device.handover import BatchForm, Handover, Slab
from streamer.kernels import GatherSpec, Sources, Target
from streamer.sampling import Anchors, Run
from streamer.store import Store

# x, or (x, y).
Batch = Any


class SlabSet(NamedTuple):
    """The slabs of x and y for one run."""

    rows: int
    batches: int
    slabs: list[Slab]


class BatchMaker:
    def __init__(
        self, store: Store, spec: GatherSpec, anchors: Anchors, forms: list[BatchForm], handover: Handover
    ) -> None:
        self.store, self.spec, self.forms, self.handover = store, spec, forms, handover
        self.sample_bytes = sum(form.nbytes for form in forms)
        self.spare_slabs: list[SlabSet] = []
        with store._device.activate():
            self.gather = store._kernels.gather(spec, anchors)

    def sources(self) -> Sources:
        """Fetched for each launch, so that closing the store frees it."""
        frames, labels = self.store._open_arrays()
        return Sources(frames, frames if self.spec.targets == "frames" else labels)

    def allocate(self, rows: int, batches: int) -> list[Slab]:
        return [self.handover.allocate(form, rows, batches) for form in self.forms]

    def fill(self, epoch: int, run: Run, targets: Sequence[Target]) -> None:
        with self.handover.launching():
            self.gather.fill(self.sources(), epoch, run, targets[0], targets[1] if len(targets) > 1 else None)

    def make_one(self, epoch: int, run: Run) -> Batch:
        slabs = self.allocate(run.rows, 1)
        self.fill(epoch, run, targets_of(slabs))
        return next(iter(batches_of(slabs)))


def targets_of(slabs: Sequence[Slab]) -> list[Target]:
    return [Target(slab.memory, slab.pitch) for slab in slabs]


def batches_of(slabs: Sequence[Slab]) -> Iterable[Batch]:
    views = [slab.batches() for slab in slabs]
    return zip(*views, strict=True) if len(views) > 1 else views[0]
