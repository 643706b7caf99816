"""The transforms, as steps over a working matrix that is already as wide as their result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.config import Deltas, Normalize, Transform
from streamer.config.transforms import Grouping
from streamer.corpus import Contents
from streamer.device import Array
from streamer.errors import ConfigError, DataError, examples
from streamer.kernels import Kernels
from streamer.store.given_statistics import given_moments
from streamer.store.pieces import Integers, TileSet
from streamer.store.statistics import Moments

MAX_FEATURES = 1 << 20


class DeltaStage:
    def __init__(self, options: Deltas, width: int) -> None:
        self.options = options
        self._input_width = width
        self.width = width * (options.order + 1)
        self.reach = options.order * options.window

    def apply(self, kernels: Kernels, work: Array, tile_sets: Sequence[TileSet]) -> None:
        width, window = self._input_width, self.options.window
        first_taps = np.arange(-window, window + 1.0)
        first_taps /= (first_taps**2).sum()
        taps = np.ones(1)
        for order in range(1, self.options.order + 1):
            htk = self.options.style == "htk"
            taps, source = (first_taps, (order - 1) * width) if htk else (np.convolve(taps, first_taps), 0)
            for tiles in tile_sets:
                kernels.filter(work, tiles.table(), source, order * width, width, taps.astype(np.float32))

    def describe(self) -> str:
        return "deltas(order={order}, window={window}, style={style})".format(**dict(self.options))


class Sums(NamedTuple):
    """Rows of: a group, some of its frames' count, their mean, and their squared deviations from that."""

    groups: Integers
    counts: NDArray[np.float64]
    means: NDArray[np.float64]
    squares: NDArray[np.float64]


class NormalizeStage:
    reach = 0

    def __init__(self, options: Normalize, width: int, contents: Contents, given: Moments | None) -> None:
        self.options, self.width = options, width
        self.by: Grouping = given.by if given else options.by or "global"
        self.moments = given
        names = _group_names(self.by, contents)
        self.names = given.names if given and self.by != "global" else tuple(dict.fromkeys(names))
        rows = {name: row for row, name in enumerate(self.names)}
        if missing := dict.fromkeys(name for name in names if name not in rows):
            raise DataError(
                f"normalize.stats has no statistics for {self.by} {examples(missing)}; it has {examples(rows)}. "
                "Leave `stats` out to fit them on this corpus."
            )
        self.groups: Integers = np.array([rows[name] for name in names], np.int64)
        self._count = np.zeros(len(rows))
        # Sums are taken around each group's first mean, so that a constant column has no variance at all.
        self._pivot, self._sum, self._squares = (np.zeros((0 if given else len(rows), width)) for _ in range(3))

    def accumulate(self, kernels: Kernels, work: Array, tile_sets: Sequence[TileSet]) -> None:
        for tiles in tile_sets:
            means, squares = kernels.moments(work, tiles.table(), self.width).transpose(1, 0, 2)
            self.add(Sums(self.groups[tiles.pieces.sequence], tiles.pieces.rows.astype(float), means, squares))

    def add(self, sums: Sums) -> None:
        """One row after another, so that the result doesn't depend on how many come at a time."""
        groups, counts, means, squares = sums
        present, first = np.unique(groups, return_index=True)
        new = self._count[present] == 0
        self._pivot[present[new]] = means[first[new]]
        cells = (groups[:, None] * self.width + np.arange(self.width)).ravel()  # `at` is quick only on one axis
        with np.errstate(invalid="ignore"):  # from faulty frames, and then the sums go unused
            deviation = means - self._pivot[groups]
            np.add.at(self._sum.reshape(-1), cells, (counts[:, None] * deviation).ravel())
            np.add.at(self._squares.reshape(-1), cells, (squares + counts[:, None] * deviation**2).ravel())
        np.add.at(self._count, groups, counts)

    def take_sums(self) -> Sums:
        """What has been added since the last time. Adding the result back changes no bit of it."""
        groups = np.flatnonzero(self._count)
        counts = self._count[groups]
        with np.errstate(invalid="ignore"):
            shift = self._sum[groups] / counts[:, None]
            squares = np.maximum(self._squares[groups] - counts[:, None] * shift**2, 0)
        self._count[groups] = self._sum[groups] = self._squares[groups] = 0
        return Sums(groups, counts, self._pivot[groups] + shift, squares)

    def finish_fitting(self) -> None:
        _, counts, means, squares = self.take_sums()
        self.adopt(Moments(self.by, self.names, counts, means, squares / counts[:, None]))

    def adopt(self, moments: Moments) -> None:
        """In place of fitting. They have a row for each of `names`."""
        self.moments = moments
        self._pivot = self._sum = self._squares = np.zeros((0, self.width))

    def apply(self, kernels: Kernels, work: Array, tile_sets: Sequence[TileSet]) -> None:
        assert self.moments is not None
        for tiles in tile_sets:
            present, rows = np.unique(self.groups[tiles.pieces.sequence], return_inverse=True)
            variance = self.moments.variance[present]
            scale = 1 / np.sqrt(np.where((variance > 0) & self.options.variance, variance, 1))
            kernels.normalize(work, tiles.table(rows), np.stack([self.moments.mean[present], scale], axis=1))

    def summary(self) -> str:
        """Tells other statistics apart, coarsely enough that rounding never does."""
        assert self.moments is not None
        spread = float(np.sqrt(self.moments.variance).mean(axis=1)[self.groups].mean())
        centre = float(np.abs(self.moments.mean).mean(axis=1)[self.groups].mean())
        return f"spread {spread:.5g}, size {spread + centre:.5g}"

    def describe(self) -> str:
        return f"normalize(by={self.by}, variance={self.options.variance})"


Stage = DeltaStage | NormalizeStage


def _group_names(by: Grouping, contents: Contents) -> list[str]:
    if by == "global":
        return ["global"] * len(contents.records)
    if by == "sequence":
        return contents.records.ids
    if contents.speakers is None:
        raise ConfigError("normalize by speaker needs to know them: open the corpus with `speakers`.")
    return contents.speakers


def plan_stages(transforms: Sequence[Transform], contents: Contents) -> list[Stage]:
    stages: list[Stage] = []
    width = contents.records[0].width
    total = sum(transform.normalize is not None for transform in transforms)
    for step in (transform.step for transform in transforms):
        if isinstance(step, Deltas):
            stages.append(DeltaStage(step, width))
        else:
            number = sum(isinstance(stage, NormalizeStage) for stage in stages)
            given = None if step.stats is None else given_moments(step, number, total, width, contents)
            stages.append(NormalizeStage(step, width, contents, given))
        width = stages[-1].width
    if width > MAX_FEATURES:
        raise DataError(f"a frame would have {width:,} features; the limit is {MAX_FEATURES:,}. Rows must be frames.")
    return stages
