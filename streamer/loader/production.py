"""Makes the batches of a pass a slab at a time: with one launch on a GPU, and ahead on threads on a CPU.

A launch from Python costs more than a small batch does, hence slabs. They start small, so that a pass
that is soon abandoned wastes little.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from streamer.device.handover import Slab
from streamer.kernels import Target
from streamer.loader.maker import Batch, BatchMaker, batches_of, targets_of
from streamer.sampling import Run, Schedule

Slabs = Generator[Iterable[Batch], None, None]

MAX_SLAB_BYTES = 256 << 20
MAX_SLAB_BATCHES = 256
SLAB_GROWTH = 16
# A thread's share of a slab: much more than Python's overhead, and small enough to stay in cache.
JOB_BYTES = 4 << 20


def _runs(schedule: Schedule, step: int, most: int) -> Iterator[Run]:
    room = 1
    while step < schedule.steps:
        run = schedule.run(step, room)
        yield run
        step += run.batches
        room = min(room * SLAB_GROWTH, most)


class _Rotation:
    """Hands out slabs, taking back the one of `depth` turns ago if nothing refers to it any more."""

    def __init__(self, maker: BatchMaker, depth: int) -> None:
        self._maker, self._depth = maker, depth
        self._lent: deque[tuple[int, int, list[Slab]]] = deque()

    def take(self, run: Run) -> list[Slab]:
        if len(self._lent) == self._depth:
            rows, room, slabs = self._lent.popleft()
            if rows == run.rows and room >= run.batches and all(slab.renew() for slab in slabs):
                self._lent.append((rows, room, slabs))
                return slabs
            del slabs  # freed first, or there would be one slab too many
        self._lent.append((run.rows, run.batches, self._maker.allocate(run.rows, run.batches)))
        return self._lent[-1][2]


def _batches_that_fit(maker: BatchMaker, batch_size: int, slab_bytes: int) -> int:
    return min(max(slab_bytes // (batch_size * maker.sample_bytes), 1), MAX_SLAB_BATCHES)


def launched_slabs(maker: BatchMaker, epoch: int, schedule: Schedule, step: int, batch_size: int) -> Slabs:
    # The consumer still holds a batch of the last slab when the next is needed.
    rotation = _Rotation(maker, 2)
    for run in _runs(schedule, step, _batches_that_fit(maker, batch_size, MAX_SLAB_BYTES)):
        slabs = rotation.take(run)
        maker.fill(epoch, run, targets_of(slabs))
        yield batches_of(slabs, run.batches)


def threaded_slabs(
    maker: BatchMaker, epoch: int, schedule: Schedule, step: int, batch_size: int, threads: int
) -> Slabs:
    runs = _runs(schedule, step, _batches_that_fit(maker, batch_size, min(threads * JOB_BYTES, MAX_SLAB_BYTES)))
    # The first batch is made here, so that `next(iter(loader))` starts no thread.
    yield [maker.make_one(epoch, next(runs))]

    # Two are being filled, one is being delivered, and the consumer holds a batch of the one before.
    rotation = _Rotation(maker, 4)
    filling: deque[tuple[list[Slab], int, list[Future[None]]]] = deque()
    pool = ThreadPoolExecutor(threads, "streamer-gather")
    try:
        for run in runs:
            slabs = rotation.take(run)
            jobs = [pool.submit(maker.fill, epoch, *share) for share in _shares(maker, run, slabs, threads)]
            filling.append((slabs, run.batches, jobs))
            if len(filling) > 2:
                yield _when_filled(*filling.popleft())
        while filling:
            yield _when_filled(*filling.popleft())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _when_filled(slabs: list[Slab], count: int, jobs: list[Future[None]]) -> Iterable[Batch]:
    for job in jobs:
        job.result()
    return batches_of(slabs, count)


def _shares(maker: BatchMaker, run: Run, slabs: list[Slab], threads: int) -> Iterator[tuple[Run, list[Target]]]:
    """Even parts of a run: whole batches, or the rows of one."""
    parts = min(threads, -(-run.batches * run.rows * maker.sample_bytes // JOB_BYTES))
    if run.batches >= parts:
        bounds = [(a, b, 0, run.rows) for a, b in _even_ranges(run.batches, parts)]
    else:
        row_ranges = _even_ranges(run.rows, min(-(-parts // run.batches), run.rows))
        bounds = [(batch, batch + 1, a, b) for batch in range(run.batches) for a, b in row_ranges]
    for first_batch, stop_batch, first_row, stop_row in bounds:
        share = Run(
            run.place + first_batch * run.step + first_row,
            run.step,
            stop_row - first_row,
            stop_batch - first_batch,
        )
        yield (
            share,
            [
                Target(slab.memory[first_batch * slab.pitch + first_row * form.size :], slab.pitch)
                for slab, form in zip(slabs, maker.forms, strict=True)
            ],
        )


def _even_ranges(count: int, parts: int) -> list[tuple[int, int]]:
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
