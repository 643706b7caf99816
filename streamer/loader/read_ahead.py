"""The two chunks that a loader of a streamed store holds: the one being served, and the one being read."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

from streamer.kernels import GatherSpec
from streamer.kernels.feature_gather import gather_for
from streamer.kernels.interface import Lookups
from streamer.loader.lookups import ChunkFrames, lookups_for
from streamer.loader.maker import LoadedChunk
from streamer.loader.overflow import can_overflow, refuse_overflow
from streamer.sampling import Anchors
from streamer.store.chunks import ChunkBuffer
from streamer.store.data import StoreData
from streamer.store.streaming import ChunkReader, StreamPlan
from streamer.threads import Pool, result_of

# A consumer that never lets go of the GIL would keep a read from getting under way, so it waits, this long at most.
HEAD_START_SECONDS = 0.02
# Threads end with a pass. It waits this long for the next epoch's first chunk, whose read would otherwise start over.
FINISHING_SECONDS = 0.1


class ChunkRequest(NamedTuple):
    """Which chunk is wanted. Equal keys mean equal chunks."""

    key: Hashable
    spec: GatherSpec
    # Its samples, with frames numbered through the corpus.
    anchors: Callable[[], Anchors]


class FilledBuffer(NamedTuple):
    """The answer to a request."""

    request: ChunkRequest
    loaded: LoadedChunk
    buffer: ChunkBuffer
    lookups: Lookups


class _Slot:
    """A buffer, and the job that fills it or has filled it."""

    def __init__(self) -> None:
        self.buffer: ChunkBuffer | None = None
        self.key: Hashable = None
        self.job: Future[FilledBuffer] | None = None


class ReadAhead:
    """Reads the next chunk while one is served. It has threads only while `in_use`; a copy or a fork starts empty."""

    def __init__(self, data: StoreData, stream: StreamPlan, tracks: list[str]) -> None:
        self._data, self._stream, self._tracks = data, stream, tracks
        self._users = 0
        self._forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadAhead, (self._data, self._stream, self._tracks)

    def _forget(self) -> None:
        self.serving: FilledBuffer | None = None
        self._slots = [_Slot(), _Slot()]
        self._reader: ChunkReader | None = None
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
            if self._users == 1:
                wait([slot.job for slot in self._slots if slot.job], FINISHING_SECONDS)
        finally:
            self._users -= 1
            if not self._users:
                self._stop()

    def _stop(self) -> None:
        """Cancel the reads, and forget those that failed."""
        for slot in self._slots:
            if (job := slot.job) and (not job.done() or job.exception()):
                slot.key = slot.job = None
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    @contextmanager
    def _stopping_at_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._stop()
            if isinstance(error, Exception):  # closing from another thread can fail a read in many ways
                self._data.require_open()
            raise

    def peek(self, request: ChunkRequest) -> FilledBuffer:
        """A chunk that stays whole until another is asked for. The one being served is left alone."""
        serving = self.serving
        with self._stopping_at_errors():
            return result_of(self._begin(request, sparing=serving and serving.request))

    def serve(self, request: ChunkRequest, following: ChunkRequest | None) -> FilledBuffer:
        """Give up the chunk being served for another, and read ahead."""
        self.serving = None
        with self._stopping_at_errors():
            filled = self.serving = self.peek(request)
            if following:
                self._begin(following, sparing=request)
        return filled

    def _begin(self, request: ChunkRequest, sparing: ChunkRequest | None) -> Future[FilledBuffer]:
        """Begin to read a chunk, unless that has been done."""
        if self._process != os.getpid():
            self._forget()
        for slot in self._slots:
            if (job := slot.job) and slot.key == request.key:
                return job
        data, slot = self._data, self._slots[sparing is not None and self._slots[0].key == sparing.key]
        if (job := slot.job) and not job.done():
            self._stop()
        data.release_on_close(self)
        reader = self._reader = self._reader or ChunkReader(
            self._stream, self._tracks, data.device, data.kernels, data.bytes_read
        )
        pool = self._pool = self._pool or Pool("read")
        if slot.buffer is None or slot.buffer.lent:
            slot.buffer = reader.new_buffer()
            data.release_on_close(slot.buffer)
        under_way = threading.Event()
        job = pool.submit(self._read, request, reader, slot.buffer, pool, under_way)
        slot.key, slot.job = request.key, job
        if data.device.index is not None:
            under_way.wait(HEAD_START_SECONDS)
        return job

    def _read(
        self,
        request: ChunkRequest,
        reader: ChunkReader,
        buffer: ChunkBuffer,
        pool: Pool,
        under_way: threading.Event,
    ) -> FilledBuffer:
        data, spec, anchors = self._data, request.spec, request.anchors()
        ranges, used = ChunkFrames.of(spec, anchors, data.contents)
        # All that can be is planned before the read, since after it each step has to take the GIL from the consumer.
        layout = reader.lay_out(ranges)
        origins = layout.origins[used[0]]
        lookups = lookups_for(spec, anchors, data.contents, origins, lambda name: layout.first_rows[name][used])
        anchors = anchors.shifted(origins - data.contents.starts[ranges.sequence[used[0]]])
        with buffer.filling, data.device.aside():
            pool.require_open()
            buffer.follow_readers()
            gather = buffer.in_flight = gather_for(data.kernels, spec, anchors, lookups, transient=True)
            peaks = reader.fill(buffer, layout, pool, lambda _: under_way.set())
            for output in (output for output in spec.outputs if output.track in peaks and can_overflow(output)):
                refuse_overflow(peaks[output.track], output)
            data.device.fence().wait()
        return FilledBuffer(request, LoadedChunk(buffer, anchors, gather), buffer, lookups)
