"""What the engine needs from a device. Arguments have been checked, and no array is empty."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamer.device import Array, Device

IGNORED_LABEL = -100


class DrawKey(NamedTuple):
    """Selects one operation's random numbers: the seed, and the count of random operations before it."""

    seed: int
    number: int


class EngineMemory(Protocol):
    """Allocates a device's arrays, and copies between them and the host."""

    device: Device
    xp: Any
    is_host: bool

    def selected(self) -> AbstractContextManager[object]:
        """A quicker `device.activate`, for work that allocates nothing."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike, order: str) -> Array: ...

    def owns(self, array: object) -> bool: ...

    def address(self, array: Array) -> int: ...

    def upload(self, source: NDArray[Any], out: Array) -> None: ...

    def download(self, source: Array, out: NDArray[Any]) -> None: ...


class LatticeTables(Protocol):
    """The lattice of one set of points."""

    vertex_count: int

    def filter(self, values: Array, scales: Array, transposed: bool) -> Array:
        """Splat, blur and slice C-contiguous (N, c) values, and multiply each row by its float64 scale."""


class EngineKernels(Protocol):
    """The arithmetic that each kind of device implements for the engine."""

    def elementwise(
        self, name: str, arrays: Sequence[Array | None], numbers: Sequence[float] = (), draw: DrawKey | None = None
    ) -> None:
        """The first array is written, and is never None. cpu/elementwise.py defines the operations."""

    def gemm(self, a: Array, b: Array, out: Array, alpha: float, beta: float) -> None: ...

    def copy_columns(self, source: Array, out: Array, pairs: NDArray[np.int64]) -> None:
        """Each pair is a column of `source` and one of `out`; the latter ascend."""

    def softmax(self, a: Array, out: Array, shape: tuple[int, int, int], log: bool) -> None:
        """`shape` is (rows, groups, classes): that of the arrays, once the last axis of a matrix is split."""

    def cross_entropy(
        self, logits: Array, targets: Array, loss: Array, gradient: Array, shape: tuple[int, int, int], scale: float
    ) -> None:
        """Index targets are a (rows, groups) int64 matrix."""

    def labels_are_valid(self, labels: Array, classes: int) -> bool: ...

    def row_sums(self, name: str, a: Array, b: Array, out: Array) -> None:
        """Of the `products` or the `log_probs` of two matrices."""

    def clip_rows(self, w: Array, max_norm: float) -> None: ...

    def lattice(self, points: Array) -> LatticeTables:
        """For C-contiguous (N, d) float64 points, in standard deviations."""
