"""Chooses how threads share rows, and launches softmax.cu and sums.cu."""

from functools import cache, lru_cache
from typing import NamedTuple

from streamer.device import Array
from streamer.engine.cuda.launching import THREADS, KernelLauncher, KernelVariant, ceil_divide, power_of_two, steps

WARP = 32
MAX_THREADS = 1024
# The loads that a thread has in flight. Many spread the cost of a row's reductions, and hide their latency.
USUAL_HELD = 16
HELD_CHOICES = (3, 4, 6, 8, 12, 16, 24, 32)
# What a thread can keep in registers, even in the largest block.
MAX_HELD_BYTES = 128
SECTOR_BYTES = 32
# Long rows are summed in parts, until there are this many blocks.
ENOUGH_BLOCKS = 4096
SCRATCH_ELEMENTS = 2 * ENOUGH_BLOCKS * WARP

Shape = tuple[int, int, int]


class RowTeams(NamedTuple):
    """How a block's threads are divided into teams that share a row. These are the constants of rows.cuh."""

    team: int
    rows: int
    held: int
    across: bool
    fits: bool


@cache
def variant_of(teams: RowTeams, file: str, real: str) -> KernelVariant:
    constants = tuple((name.upper(), value) for name, value in teams._asdict().items())
    return KernelVariant(file, real, constants, teams.team * teams.rows)


def _team_for(length: int, held: int) -> int:
    return power_of_two(ceil_divide(length, held))


def _held_by(team: int, length: int) -> int:
    return next(held for held in HELD_CHOICES if held * team >= length)


@lru_cache(maxsize=1024)
def holding_teams(length: int, across: bool, itemsize: int) -> RowTeams:
    """Teams that keep a whole row in registers if they can, so that it is read once."""
    most_held, sector = MAX_HELD_BYTES // itemsize, SECTOR_BYTES // itemsize
    if across:
        # Wide strips suit memory best, so they narrow only when that makes the rows fit.
        team = _team_for(length, most_held)
        rows = min(max(THREADS // team, WARP), MAX_THREADS // team)
        if rows < sector:
            return RowTeams(MAX_THREADS // WARP, WARP, USUAL_HELD, across, fits=False)
    else:
        # A team that writes less than a sector at a time is slow.
        team = min(max(_team_for(length, USUAL_HELD), min(_team_for(length, 4), sector)), MAX_THREADS // 2)
        rows = max(THREADS // team, 1)
        if length > team * most_held:
            return RowTeams(MAX_THREADS, 1, USUAL_HELD // 2, across, fits=False)
    return RowTeams(team, rows, _held_by(team, length), across, fits=True)


def summing_teams(rows: int, length: int, across: bool) -> RowTeams:
    team = min(_team_for(length, USUAL_HELD), THREADS // min(power_of_two(rows), WARP) if across else THREADS)
    return RowTeams(team, THREADS // team, _held_by(team, min(length, team * USUAL_HELD)), across, fits=False)


class CudaRowKernels:
    """Launches the kernels that reduce over rows: softmax, cross-entropy, norm clipping and sums."""

    def __init__(self, launch: KernelLauncher, scratch: Array) -> None:
        self._launch, self._scratch, self._real = launch, scratch, scratch.dtype.name

    def softmax(self, a: Array, out: Array, shape: Shape, log: bool) -> None:
        views = [self._view(array, shape) for array in (a, out)]
        rows, groups, classes = shape
        if all(row == groups * group for _, row, group, _ in views):  # so that each group has a team of its own
            shape, views = (rows * groups, 1, classes), [(start, group, 0, step) for start, _, group, step in views]
        self._on_whole_rows("softmax.cu", "log_softmax" if log else "softmax", shape, views)

    def cross_entropy(
        self, logits: Array, targets: Array, loss: Array, gradient: Array, shape: Shape, scale: float
    ) -> None:
        is_dense = targets.dtype.kind == "f"
        views = [
            self._view(logits, shape),
            self._view(gradient, shape),
            self._view(targets, shape if is_dense else (*shape[:2], 1)),
        ]
        name = "dense_cross_entropy" if is_dense else "index_cross_entropy"
        self._on_whole_rows("softmax.cu", name, shape, views, self._launch.memory.address(loss), *steps(loss), scale)

    def clip_rows(self, w: Array, max_norm: float) -> None:
        shape = (w.shape[0], 1, w.shape[1])
        self._on_whole_rows("clip.cu", "clip_rows", shape, [self._view(w, shape)], max_norm)

    def row_sums(self, name: str, a: Array, b: Array, out: Array) -> None:
        rows, length = a.shape
        views = [self._view(array, (rows, 1, length)) for array in (a, b)]
        teams = summing_teams(rows, length, _is_across(views[0], rows, length))
        strips, chunks = ceil_divide(rows, teams.rows), ceil_divide(length, teams.team * teams.held)
        parts = max(min(ENOUGH_BLOCKS // strips, chunks // 4), 1)
        sums = out[:, None] if parts == 1 else self._scratch[: rows * parts].reshape(rows, parts)
        result = (self._launch.memory.address(sums), steps(sums)[0], parts)
        variant = variant_of(teams, "sums.cu", self._real)
        self._launch(variant, f"sum_{name}", strips * parts, rows, 1, length, *views[0], *views[1], *result)
        if parts > 1:
            self.row_sums("values", sums, sums, out)

    def _view(self, array: Array, shape: Shape) -> tuple[int, ...]:
        """The address, and the steps between rows, groups and elements."""
        row, *inner = steps(array)
        return self._launch.memory.address(array), row, *(inner if len(inner) == 2 else (inner[0] * shape[2], inner[0]))

    def _on_whole_rows(self, file: str, name: str, shape: Shape, views: list[tuple[int, ...]], *rest: float) -> None:
        rows, _, length = shape
        teams = holding_teams(length, _is_across(views[0], rows, length), self._scratch.itemsize)
        words = (word for view in views for word in view)
        self._launch(variant_of(teams, file, self._real), name, ceil_divide(rows, teams.rows), *shape, *words, *rest)


def _is_across(view: tuple[int, ...], rows: int, length: int) -> bool:
    return rows > 1 and length > 1 and abs(view[1]) < abs(view[3])
