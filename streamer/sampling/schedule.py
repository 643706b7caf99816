"""How the places of an epoch are dealt to steps and ranks."""

from typing import NamedTuple

from streamer.errors import ConfigError, counted


class Run(NamedTuple):
    """Equal batches: batch b holds `rows` places from `place + b * step`."""

    place: int
    step: int
    rows: int
    batches: int


class Schedule:
    """One rank's steps from place `start` to the end of an epoch of `samples`."""

    def __init__(
        self, samples: int, batch_size: int, drop_last: bool, rank: int, world_size: int, start: int = 0
    ) -> None:
        self._start, self._batch_size = start, batch_size
        self._rank, self._world_size = rank, world_size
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

    def position(self, step: int) -> int:
        """The place at which a step starts: what all ranks have delivered before it."""
        full = min(step, self._full_steps)
        return self._start + full * self._step_size + sum(self._short_steps[: step - full])

    def run(self, step: int, most: int) -> Run:
        """Up to `most` equal batches from `step` on."""
        place = self.position(step)
        if step < self._full_steps:
            batches = min(most, self._full_steps - step)
            return Run(place + self._rank * self._batch_size, self._step_size, self._batch_size, batches)
        rows, extra = divmod(self._short_steps[step - self._full_steps], self._world_size)
        return Run(place + self._rank * rows + min(self._rank, extra), 0, rows + (self._rank < extra), 1)
