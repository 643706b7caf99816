"""How the places of an epoch are dealt to steps and ranks."""

from typing import NamedTuple

from streamer.errors import ConfigError, counted


class BatchRun(NamedTuple):
    """Equal batches: batch b holds `rows` places from `place + b * step`."""

    place: int
    step: int
    rows: int
    batches: int


def share_start(samples: int, rank: int, world_size: int) -> int:
    """Where a rank's part begins when samples are dealt in even stretches, the larger ones first."""
    each, extra = divmod(samples, world_size)
    return rank * each + min(rank, extra)


class Schedule:
    """One rank's steps from place `start` to the end of an epoch of `samples`. Places count from `origin`."""

    def __init__(
        self,
        samples: int,
        batch_size: int,
        drop_last: bool,
        rank: int,
        world_size: int,
        start: int = 0,
        origin: int = 0,
    ) -> None:
        self._samples, self._start, self._batch_size = samples, start, batch_size
        self._rank, self._world_size, self._origin = rank, world_size, origin
        self._step_size = batch_size * world_size
        self._full_steps, left = divmod(samples - start, self._step_size)
        # The samples, over all ranks, of each step that isn't full.
        self._short_steps = [] if drop_last or not left else [left]
        if self._short_steps and left < world_size:
            # Too few to go round, so the last step borrows from the one before.
            if not self._full_steps or batch_size == 1:
                raise ConfigError(
                    f"{counted(samples - start, 'sample')} can't be dealt to {world_size} ranks in batches of at "
                    f"most {batch_size} so that every rank gets as many batches and none is empty. "
                    "Use drop_last=True, a larger batch_size or fewer ranks."
                )
            self._full_steps -= 1
            self._short_steps = [self._step_size + left - world_size, world_size]
        self.steps = self._full_steps + len(self._short_steps)

    @property
    def rank_samples(self) -> int:
        return self._full_steps * self._batch_size + sum(
            stop - first for first, stop in map(self._part, self._short_steps)
        )

    def position(self, step: int) -> int:
        """The place at which a step starts: what all ranks have delivered before it."""
        full = min(step, self._full_steps)
        return self._start + full * self._step_size + sum(self._short_steps[: step - full])

    def run(self, step: int, most: int) -> BatchRun:
        """Up to `most` equal batches from `step` on."""
        place = self._origin + self.position(step)
        if step < self._full_steps:
            batches = min(most, self._full_steps - step)
            return BatchRun(place + self._rank * self._batch_size, self._step_size, self._batch_size, batches)
        first, stop = self._part(self._short_steps[step - self._full_steps])
        return BatchRun(place + first, 0, stop - first, 1)

    def _part(self, samples: int) -> tuple[int, int]:
        rank, world_size = self._rank, self._world_size
        return share_start(samples, rank, world_size), share_start(samples, rank + 1, world_size)


class ShareSchedule(Schedule):
    """The same batch sizes, but each rank goes through one stretch of the epoch's places, and so reads only that."""

    def run(self, step: int, most: int) -> BatchRun:
        run = super().run(step, most)
        first, stop = self._part(self.position(step))
        return BatchRun(self._part(self._samples)[0] + stop - first, run.rows, run.rows, run.batches)
