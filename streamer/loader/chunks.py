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


class _Slot:
    def __init__(self) -> None:
        self.buffer: ChunkBuffer | None = None
        self.key: Hashable = None
        self.job: Future[Chunk] | None = None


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
        self._slots = [_Slot(), _Slot()]
        self._filler: ChunkFiller | None = None
        self._pool: Pool | None = None
        self._process = os.getpid()

    def release(self) -> None:
        self._stop()
        self._forget()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        if self._process != os.getpid():
            self._forget()
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._stop()

    def _stop(self) -> None:
        """Cancel the reads, and forget those that failed."""
        for slot in self._slots:
            if slot.job and (not slot.job.done() or slot.job.cancelled() or slot.job.exception()):
                slot.key = slot.job = None
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def peek(self, order: Order) -> Chunk:
        """A chunk that stays whole until another is asked for. The one being served is left alone."""
        try:
            return result_of(self._request(order, sparing=self.serving and self.serving.order))
        except BaseException:
            self._stop()
            raise

    def serve(self, order: Order, following: Order | None) -> Chunk:
        """Give up the chunk being served for another, and read ahead."""
        self.serving = None
        if following and any(slot.key == order.key for slot in self._slots):
            self._request(following, sparing=order)  # now, so that the files never wait for its planning
        self.serving = self.peek(order)
        if following:
            self._request(following, sparing=order)
        return self.serving

    def _request(self, order: Order, sparing: Order | None) -> Future[Chunk]:
        """Begin to read a chunk, unless that has been done."""
        if self._process != os.getpid():
            self._forget()
        for slot in self._slots:
            if slot.job and slot.key == order.key:
                return slot.job
        slot = self._slots[sparing is not None and self._slots[0].key == sparing.key]
        if slot.job and not slot.job.done():
            self._stop()
        stream = self._store._stream()
        stream.holders.add(self)
        self._filler, self._pool = self._filler or ChunkFiller(stream), self._pool or Pool("read")
        if slot.buffer is None or slot.buffer.lent:
            slot.buffer = ChunkBuffer(stream)
        under_way = threading.Event()
        job = self._pool.submit(self._read, order, self._filler, slot.buffer, self._pool, under_way.set)
        slot.key, slot.job = order.key, job
        if self._store._device.index is not None:
            under_way.wait(HEAD_START_SECONDS)
        return job

    def _read(
        self, order: Order, filler: ChunkFiller, buffer: ChunkBuffer, pool: Pool, under_way: Callable[[], object]
    ) -> Chunk:
        store, anchors = self._store, order.anchors()
        first, last = anchors.frames_needed(*plan.reach(order.spec))
        with buffer.filling, store._device.aside():
            if pool.closed:
                raise CancelledError
            rows, peak = filler.fill(buffer, first, last, pool, under_way)
            plan.refuse_overflow(peak * order.spec.dropout_scale, order.spec)
            anchors = anchors.shifted(rows - first)
            gather = buffer.in_flight = store._kernels.gather(order.spec, anchors, transient=True)
            store._device.fence().wait()
        return Chunk(order, Source(gather, anchors, buffer.arrays, buffer.note_launch), buffer)
