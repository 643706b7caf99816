"""Where a loader's samples come from: one array for good, or chunk after chunk."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from streamer.config import LoaderOptions
from streamer.distributed.ranks import resolve_ranks
from streamer.errors import ConfigError, format_bytes
from streamer.kernels import GatherSpec, Sources
from streamer.loader import plan
from streamer.loader.chunks import Chunks, Order
from streamer.loader.maker import Source
from streamer.sampling import Anchors, Schedule, ShareSchedule
from streamer.sampling.chunks import Geometry, Share, least_rows, piece_order
from streamer.store import Store


class Pass(NamedTuple):
    epoch: int
    rank: int
    world_size: int


class FixedSupply:
    """A resident store, or one chunk of a streamed one."""

    def __init__(
        self,
        store: Store,
        spec: GatherSpec,
        anchors: Anchors,
        arrays: Callable[[], Sources],
        in_corpus: Anchors | None = None,
    ) -> None:
        """`in_corpus` is given for a chunk: its samples with the corpus's frame numbers."""
        self.samples, self._in_corpus = anchors.count, in_corpus
        with store._device.activate():
            self.source = Source(store._kernels.gather(spec, anchors), anchors, arrays)

    def ranks(self, options: LoaderOptions) -> tuple[int, int]:
        """A chunk is one rank's already."""
        return (0, 1) if self._in_corpus else resolve_ranks(options.rank, options.world_size)

    def schedule(self, options: LoaderOptions, start: int = 0) -> Schedule:
        origin = self.source.anchors.origin
        return Schedule(self.samples, options.batch_size, options.drop_last, *self.ranks(options), start, origin)

    def order(self, options: LoaderOptions) -> dict[str, object] | None:
        """What the order depends on, beside the data and the sampling options."""
        if self._in_corpus is None:
            return None
        return {"chunk": [self._in_corpus.origin, self.samples, int(self._in_corpus.sequences[:, 1].sum())]}

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def serve(self, _: Pass, place: int) -> Source:
        return self.source

    peek = serve

    def anchors_at(self, _: Pass, place: int) -> Anchors:
        return self._in_corpus or self.source.anchors

    def loaded(self, _: Pass, position: int) -> "FixedSupply":
        return self


class StreamedSupply:
    def __init__(self, store: Store, spec: GatherSpec, anchors: Anchors, chunks: Chunks) -> None:
        self.samples, self._store, self._spec, self.chunks = anchors.count, store, spec, chunks
        stream = store._stream()
        self._budget, self._budget_given = stream.budget, stream.budget_given
        margin = sum(plan.reach(spec)) + 2 * stream.recipe.reach
        margin = min(margin, int(stream.recipe.readable.rows.max()) * 2 - 2)  # margins stop at a sequence's ends
        if stream.chunk_rows < (rows := least_rows(margin)):
            raise ConfigError(
                f"a budget of {format_bytes(stream.budget)} can't hold two well-mixed chunks of samples that span "
                f"{margin + 1:,} frames. Raise `budget` to at least {stream.budget_for(rows):,} bytes, or use a "
                "smaller window."
            )
        self._fit = partial(Geometry.fit, anchors, margin, stream.chunk_rows, stream.row_bytes, store.num_frames)
        self._geometries: dict[int, Geometry] = {}
        self._latest: tuple[Pass, Share] | None = None

    def ranks(self, options: LoaderOptions) -> tuple[int, int]:
        rank, world_size = resolve_ranks(options.rank, options.world_size)
        if world_size > 1 and not self._budget_given:
            raise ConfigError(
                "streaming on several ranks needs an explicit `budget`: the order depends on it, and the default "
                "may differ from one device to the next. Give corpus.load the same one on every rank."
            )
        return rank, world_size

    def schedule(self, options: LoaderOptions, start: int = 0) -> Schedule:
        return ShareSchedule(self.samples, options.batch_size, options.drop_last, *self.ranks(options), start)

    def order(self, options: LoaderOptions) -> dict[str, object] | None:
        world_size = self.ranks(options)[1]
        if world_size == 1 and not options.shuffle:
            return None
        return {"budget": self._budget, "dtype": self._store.dtype, "world_size": world_size}

    def in_use(self) -> AbstractContextManager[None]:
        return self.chunks.in_use()

    def serve(self, when: Pass, place: int) -> Source:
        share = self._share(when)
        number = share.chunk_at(place)
        following = self._order(when, number + 1) if number + 1 < len(share) else None
        return self.chunks.serve(self._order(when, number), following).source

    def peek(self, when: Pass, place: int) -> Source:
        return self.chunks.peek(self._order(when, self._share(when).chunk_at(place))).source

    def anchors_at(self, when: Pass, place: int) -> Anchors:
        share = self._share(when)
        return share.anchors(share.chunk_at(place))

    def loaded(self, when: Pass, position: int) -> FixedSupply:
        """The chunk being served, or if none has been yet, the one at this position in the epoch."""
        share = self._share(when)
        number = min(share.chunk_at(int(share.places[0]) + position // when.world_size), len(share) - 1)
        with self.in_use():
            chunk = self.chunks.serving or self.chunks.peek(self._order(when, number))
        chunk.buffer.lent = True
        return FixedSupply(self._store, self._spec, chunk.source.anchors, chunk.buffer.arrays, chunk.order.anchors())

    def _order(self, when: Pass, number: int) -> Order:
        anchors = partial(self._share(when).anchors, number)
        return Order((id(self), when, number), self._spec, anchors)

    def _share(self, when: Pass) -> Share:
        if self._latest is None or self._latest[0] != when:
            if when.world_size not in self._geometries:
                self._geometries[when.world_size] = self._fit(when.world_size)
            geometry = self._geometries[when.world_size]
            pieces = len(geometry.bounds) - 1
            order = piece_order(pieces, self._spec.seed, when.epoch) if self._spec.shuffle else np.arange(pieces)
            self._latest = when, Share(geometry, order, when.rank, when.world_size)
        return self._latest[1]


Supply = FixedSupply | StreamedSupply


def supply_for(store: Store, spec: GatherSpec, anchors: Anchors, beside: Supply | None = None) -> Supply:
    """`beside` is another of the same loader's, whose memory this one shares."""
    if store.resident:
        return FixedSupply(store, spec, anchors, store._arrays)
    return StreamedSupply(store, spec, anchors, beside.chunks if isinstance(beside, StreamedSupply) else Chunks(store))
