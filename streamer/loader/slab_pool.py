"""Takes slabs back for another use once nothing refers to their batches."""

from collections import deque
from typing import Any, NamedTuple

from streamer.device.handover import Slab
from streamer.loader.maker import BatchMaker
from streamer.sampling import BatchRun

# Enough for every size of slab that a pass uses.
MAX_SPARES = 8


class SlabSet(NamedTuple):
    """The slab of each output for one run of batches."""

    rows: int
    batches: int
    slabs: list[Slab]


class SlabPool:
    """One loader's slabs, both lent and spare. A pickled one has none."""

    def __init__(self, maker: BatchMaker) -> None:
        self.maker = maker
        self._spares: list[SlabSet] = []
        self._lent: deque[SlabSet] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return SlabPool, (self.maker,)

    def take(self, run: BatchRun) -> list[Slab]:
        for place, spare in enumerate(self._spares):
            if (spare.rows, spare.batches) == (run.rows, run.batches):
                del self._spares[place]
                for slab in spare.slabs:
                    slab.revive()
                break
        else:
            spare = SlabSet(run.rows, run.batches, self.maker.allocate(run.rows, run.batches))
        self._lent.append(spare)
        return spare.slabs

    def take_back(self, keep: int) -> None:
        """Of all but the last `keep`, those still in use are left to whoever uses them."""
        while len(self._lent) > keep:
            oldest = self._lent.popleft()
            if all(slab.retire() for slab in oldest.slabs):
                self._spares.append(oldest)
        del self._spares[:-MAX_SPARES]
