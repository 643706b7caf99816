"""Makes the batches of a pass a slab at a time: with one launch on a GPU, and ahead on threads on a CPU.

A launch from Python costs more than a small batch does, hence slabs. They start small, so that a pass
that is soon abandoned wastes little.
"""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing

from streamer.device.handover import Slab
from streamer.errors import StreamerError
from streamer.loader.epoch import EpochView
from streamer.loader.maker import Batch, LoadedChunk
from streamer.loader.slab_pool import SlabPool
from streamer.sampling import BatchRun, Schedule
from streamer.threads import Pool, result_of

Slabs = Iterator[Iterable[Batch]]

MAX_SLAB_BYTES = 256 << 20
MAX_SLAB_BATCHES = 256
SLAB_GROWTH = 16
# A thread's share of a slab: enough to make waking it and the Python around the kernel negligible.
JOB_BYTES = 16 << 20


class GpuProducer:
    """Fills each slab with one launch, when it is asked for."""

    slab_bytes = MAX_SLAB_BYTES

    def __init__(self, slab_pool: SlabPool, epoch: int) -> None:
        self.maker, self.epoch, self._slab_pool = slab_pool.maker, epoch, slab_pool

    def make(self, loaded: LoadedChunk, run: BatchRun) -> Slabs:
        self._slab_pool.take_back(1)  # the consumer still holds a batch of the last slab
        slabs = self._slab_pool.take(run)
        self.maker.fill(loaded, self.epoch, run, self.maker.destinations(slabs))
        yield self.maker.batches_of(slabs)

    def finish(self) -> Slabs:
        return iter(())

    def close(self) -> None:
        self._slab_pool.take_back(0)


class CpuProducer:
    """Fills the next slab on threads while the last one is being delivered.

    Its slabs outlast the pass, since the page faults of fresh memory cost more than filling it.
    """

    def __init__(self, slab_pool: SlabPool, epoch: int, threads: int) -> None:
        self.maker, self.epoch, self._slab_pool, self._threads = slab_pool.maker, epoch, slab_pool, threads
        self.slab_bytes = min(threads * JOB_BYTES, MAX_SLAB_BYTES)
        self._filling: deque[tuple[list[Slab], list[Future[None]]]] = deque()
        self._pool, self._process, self._slabs_taken = Pool("gather", threads), os.getpid(), 0

    def make(self, loaded: LoadedChunk, run: BatchRun) -> Slabs:
        """What was asked for the time before."""
        # One slab is being delivered, and the consumer holds a batch of the one before.
        self._slab_pool.take_back(min(self._slabs_taken, 2))
        self._slabs_taken += 1
        maker, slabs = self.maker, self._slab_pool.take(run)
        jobs = [
            self._pool.submit(maker.fill, loaded, self.epoch, share, maker.destinations(slabs, batch, row))
            for share, batch, row in self._shares(run)
        ]
        self._filling.append((slabs, jobs))
        return self.finish(keep=1)

    def finish(self, keep: int = 0) -> Slabs:
        while len(self._filling) > keep:
            if os.getpid() != self._process:
                raise StreamerError(
                    "this iterator's threads didn't survive the fork. Call iter(loader) again in this process."
                )
            slabs, jobs = self._filling.popleft()
            for job in jobs:
                result_of(job)
            yield self.maker.batches_of(slabs)

    def close(self) -> None:
        self._pool.close()

    def _shares(self, run: BatchRun) -> Iterator[tuple[BatchRun, int, int]]:
        """Even parts of a run, each with its first batch and row: whole batches, or the rows of one."""
        parts = min(self._threads, -(-run.batches * run.rows * self.maker.sample_bytes // JOB_BYTES))
        if run.batches >= parts:
            bounds = [(a, b, 0, run.rows) for a, b in _even_ranges(run.batches, parts)]
        else:
            row_ranges = _even_ranges(run.rows, min(-(-parts // run.batches), run.rows))
            bounds = [(batch, batch + 1, a, b) for batch in range(run.batches) for a, b in row_ranges]
        for batch, stop_batch, row, stop_row in bounds:
            yield BatchRun(run.place + batch * run.step + row, run.step, stop_row - row, stop_batch - batch), batch, row


def _even_ranges(count: int, parts: int) -> list[tuple[int, int]]:
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def produce(
    producer: GpuProducer | CpuProducer, epoch: EpochView, schedule: Schedule, step: int
) -> Generator[Iterable[Batch], None, None]:
    """No slab draws on two chunks, so the chunk being served is that of the batch last delivered."""
    maker, loaded, room = producer.maker, None, 1
    with closing(producer):
        while step < schedule.steps:
            run = schedule.run(step, room)
            if loaded is None or maker.token_tracks or run.place + run.rows > loaded.stop:
                # The first batch is made here too, so that `next(iter(loader))` starts no thread.
                yield from producer.finish()
                yield [epoch.batch(run, epoch.serve)]
                loaded, run = epoch.serve(run.place + run.rows - 1), run._replace(batches=1)
            else:
                fitting = (loaded.stop - run.place - run.rows) // max(run.step, 1) + 1
                run = run._replace(batches=min(run.batches, fitting))
                yield from producer.make(loaded, run)
            step += run.batches
            most = min(max(producer.slab_bytes // (run.rows * maker.sample_bytes), 1), MAX_SLAB_BATCHES)
            room = min(room * SLAB_GROWTH, most)
        yield from producer.finish()
