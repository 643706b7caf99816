"""The two chunks that a loader of a streamed store holds: the one being served, and the one being read."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any, NamedTuple

from streamer.kernels import GatherSpec
from streamer.loader import plan
from streamer.loader.maker import Source
from streamer.sampling import Anchors
from streamer.store import Store
from streamer.store.filling import ChunkFiller
from streamer.store.streaming import ChunkBuffer
from streamer.threads import Pool, result_of

# A consumer that never lets go of the GIL would keep a read from getting under way, so it waits, this long at most.
HEAD_START_SECONDS = 0.02


class Order(NamedTuple):
    """Which chunk is wanted. Equal keys mean equal chunks."""

    key: Hashable
    spec: GatherSpec
    # Its samples, with frames numbered through the corpus.
    anchors: Callable[[], Anchors]


class Chunk(NamedTuple):
    order: Order
    source: Source
    buffer: ChunkBuffer


class Chunks:
    """It has threads only while it is `in_use`. A pickled or forked one starts empty."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._users = 0
        self._forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunks, (self._store,)

    def _forget(self) -> None:
        self.serving: Chunk | None = None
        self._other: tuple[Hashable, Future[Chunk]] | None = None
        self._spare: ChunkBuffer | None = None
        self._filler: ChunkFiller | None = None
        self._pool: Pool | None = None
        # A cancelled read may go on for a while, and the next uses the same buffers.
        self._reading = threading.Lock()
        self._process = os.getpid()

    def release(self) -> None:
        self._stop()
        self._forget()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._stop()

    def _stop(self) -> None:
        if self._other and not self._other[1].done():
            self._other = None
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def peek(self, order: Order) -> Chunk:
        """A chunk that stays whole until another is asked for. The one being served is left alone."""
        if self.serving and self.serving.order.key == order.key:
            return self.serving
        try:
            return result_of(self.request(order))
        except BaseException:
            self._stop()
            self._other = None
            raise

    def serve(self, order: Order) -> Chunk:
        if (chunk := self.peek(order)) is not (served := self.serving):
            self._spare = served.buffer if served and not served.buffer.lent else None
            self.serving, self._other = chunk, None
        return chunk

    def request(self, order: Order) -> Future[Chunk]:
        """Begin to read a chunk, unless that has been done."""
        if self._process != os.getpid():
            self._forget()
        if self._other is None or self._other[0] != order.key:
            if self._other and not self._other[1].done():
                self._stop()
            stream = self._store._stream()
            stream.holders.add(self)
            self._filler = self._filler or ChunkFiller(stream)
            self._spare = self._spare or ChunkBuffer(stream)
            self._pool = self._pool or Pool("read")
            under_way = threading.Event()
            job = self._pool.submit(self._read, order, self._filler, self._spare, self._pool, under_way.set)
            self._other = order.key, job
            under_way.wait(HEAD_START_SECONDS * (self._store._device.index is not None))
        return self._other[1]

    def _read(
        self, order: Order, filler: ChunkFiller, buffer: ChunkBuffer, pool: Pool, under_way: Callable[[], object]
    ) -> Chunk:
        store, anchors = self._store, order.anchors()
        first, last = anchors.frames_needed(*plan.reach(order.spec))
        with self._reading, store._device.aside():
            if pool.closed:
                raise CancelledError
            rows, peak = filler.fill(buffer, first, last, pool, under_way)
            plan.refuse_overflow(peak * order.spec.dropout_scale, order.spec)
            anchors = anchors.shifted(rows - first)
            gather = buffer.in_flight = store._kernels.gather(order.spec, anchors, transient=True)
            store._device.fence()()
        return Chunk(order, Source(gather, anchors, buffer.arrays, buffer.note_launch), buffer)
