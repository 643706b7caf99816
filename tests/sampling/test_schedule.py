from itertools import product

import pytest

from streamer import ConfigError
from streamer.sampling import Schedule


def batches(schedule, first_step=0):
    runs = [schedule.run(step, 1) for step in range(first_step, schedule.steps)]
    return [list(range(run.place, run.place + run.rows)) for run in runs]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("world_size", [1, 2, 3, 5])
def test_every_small_epoch_is_dealt_out_fairly(world_size, drop_last):
    for samples, size in product(range(1, 60), [1, 2, 3, 7]):
        options = (samples, size, drop_last)
        possible = any(steps * world_size <= samples <= steps * world_size * size for steps in range(samples + 1))
        if not possible and not drop_last:
            with pytest.raises(ConfigError, match="can't be dealt"):
                Schedule(*options, 0, world_size)
            continue

        schedules = [Schedule(*options, rank, world_size) for rank in range(world_size)]
        steps = list(zip(*map(batches, schedules), strict=True))
        kept = samples - samples % (size * world_size) if drop_last else samples
        assert [place for step in steps for batch in step for place in batch] == list(range(kept))
        assert all(1 <= len(batch) <= size for step in steps for batch in step)
        assert all(len(batch) == size for step in steps[:-2] for batch in step)
        for step in range(len(steps)):
            resumed = Schedule(*options, world_size - 1, world_size, start=schedules[0].position(step))
            assert batches(resumed) == batches(schedules[-1], step)
