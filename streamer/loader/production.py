"""Makes the batches of a pass a slab at a time: with one launch on a GPU, and ahead on threads on a CPU.

A launch from Python costs more than a small batch does, hence slabs. They start small, so that a pass
that is soon abandoned wastes little.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from streamer.device.handover import Slab
from streamer.errors import StreamerError
from streamer.kernels import Target
from streamer.loader.maker import Batch, BatchMaker, batches_of, targets_of
from streamer.loader.rotation import Rotation
from streamer.sampling import Run, Schedule

Slabs = Generator[Iterable[Batch], None, None]

MAX_SLAB_BYTES = 256 << 20
MAX_SLAB_BATCHES = 256
SLAB_GROWTH = 16
# A thread's share of a slab: enough to make waking it and the Python around the kernel negligible.
JOB_BYTES = 16 << 20


def _runs(schedule: Schedule, step: int, most: int) -> Iterator[Run]:
    room = 1
    while step < schedule.steps:
        run = schedule.run(step, room)
        yield run
        step += run.batches
        room = min(room * SLAB_GROWTH, most)


def _batches_that_fit(maker: BatchMaker, batch_size: int, slab_bytes: int) -> int:
    return min(max(slab_bytes // (batch_size * maker.sample_bytes), 1), MAX_SLAB_BATCHES)


def launched_slabs(maker: BatchMaker, epoch: int, schedule: Schedule, step: int, batch_size: int) -> Slabs:
    # The consumer still holds a batch of the last slab when the next is needed.
    rotation = Rotation(maker, 2, maker.spare_slabs)
    try:
        for run in _runs(schedule, step, _batches_that_fit(maker, batch_size, MAX_SLAB_BYTES)):
            slabs = rotation.take(run)
            maker.fill(epoch, run, targets_of(slabs))
            yield batches_of(slabs)
    finally:
        rotation.take_back(0)


def threaded_slabs(
    maker: BatchMaker, epoch: int, schedule: Schedule, step: int, batch_size: int, threads: int
) -> Slabs:
    runs = _runs(schedule, step, _batches_that_fit(maker, batch_size, min(threads * JOB_BYTES, MAX_SLAB_BYTES)))
    # The first batch is made here, so that `next(iter(loader))` starts no thread.
    yield [maker.make_one(epoch, next(runs))]

    # One is being filled, one is being delivered, and the consumer holds a batch of the one before.
    # Spare host slabs hold their memory, so they last only for the pass.
    rotation = Rotation(maker, 3, [])
    filling: deque[tuple[list[Slab], list[Future[None]]]] = deque()
    process = os.getpid()
    pool = ThreadPoolExecutor(threads, "streamer-gather")
    try:
        for run in runs:
            slabs = rotation.take(run)
            jobs = [_submit(pool, partial(maker.fill, epoch, *share)) for share in _shares(maker, run, slabs, threads)]
            filling.append((slabs, jobs))
            if len(filling) > 1:
                yield _when_filled(*filling.popleft(), process)
        while filling:
            yield _when_filled(*filling.popleft(), process)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _submit(pool: ThreadPoolExecutor, job: Callable[[], None]) -> Future[None]:
    try:
        return pool.submit(job)
    except RuntimeError:  # pools take no work once the main thread has ended
        job()
        done: Future[None] = Future()
        done.set_result(None)
        return done


def _when_filled(slabs: list[Slab], jobs: list[Future[None]], process: int) -> Iterable[Batch]:
    if os.getpid() != process:
        raise StreamerError("this iterator's threads didn't survive the fork. Call iter(loader) again in this process.")
    for job in jobs:
        job.result()
    return batches_of(slabs)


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
