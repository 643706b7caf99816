"""Takes slabs back for another use once nothing refers to their batches."""

from collections import deque

from streamer.device.handover import Slab
from streamer.loader.maker import BatchMaker, SlabSet
from streamer.sampling import Run

# Enough for every size of slab that a pass uses.
MAX_SPARES = 8


class Rotation:
    """The slabs of one pass. `depth` is how many may be in use even though the consumer keeps no batch."""

    def __init__(self, maker: BatchMaker, depth: int, spares: list[SlabSet]) -> None:
        self._maker, self._depth, self._spares = maker, depth, spares
        self._lent: deque[SlabSet] = deque()

    def take(self, run: Run) -> list[Slab]:
        self.take_back(self._depth - 1)
        for place, spare in enumerate(self._spares):
            if (spare.rows, spare.batches) == (run.rows, run.batches):
                del self._spares[place]
                for slab in spare.slabs:
                    slab.revive()
                break
        else:
            spare = SlabSet(run.rows, run.batches, self._maker.allocate(run.rows, run.batches))
        self._lent.append(spare)
        return spare.slabs

    def take_back(self, keep: int) -> None:
        """Of all but the last `keep`, those still in use are left to whoever uses them."""
        while len(self._lent) > keep:
            oldest = self._lent.popleft()
            if all(slab.retire() for slab in oldest.slabs):
                self._spares.append(oldest)
        del self._spares[:-MAX_SPARES]
