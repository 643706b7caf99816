"""What each device's kernels do.

The loading kernels work on a float32 matrix, a tile at a time. `tiles` is an int64 host table with a row
for each tile and the columns of `TileColumn`.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.sampling import Anchors, Run

Tiles = NDArray[np.int64]


class TileColumn(IntEnum):
    START = 0
    ROWS = 1
    # The rows at which a filter stops: the ends of the tile's sequence.
    FIRST = 2
    LAST = 3
    # The frame's number in its sequence for `survey`, a row of `coefficients` for `normalize`,
    # and the first row of the destination for `cast`.
    ARGUMENT = 4


class PieceColumn(IntEnum):
    """The int64 table with which a staging buffer starts: rows of a file, and where they go."""

    BYTE_LAYOUT = 0
    BYTE = 1
    STORED_ROWS = 2
    STORED_WIDTH = 3
    FIRST_ROW = 4
    FIRST_COLUMN = 5
    ROWS = 6
    DESTINATION = 7


@dataclass(frozen=True)
class GatherSpec:
    """The shape of the samples, which the CUDA kernel takes as compile-time constants."""

    stored: str
    output: str
    features: int
    taps: int
    # Frames from the anchor to the first tap.
    first_tap: int
    dilation: int
    zero_edges: bool
    channels_first: bool
    targets: Literal["none", "one_hot", "index", "dense", "frames"]
    # The type in which the targets' source is held.
    target_stored: str
    target_width: int
    target_frames: int
    first_target: int
    dropout: float
    shuffle: bool
    seed: int

    @property
    def x_size(self) -> int:
        return self.taps * self.features

    @property
    def y_size(self) -> int:
        return self.target_frames * self.target_width

    @property
    def y_type(self) -> str:
        return "int64" if self.targets == "index" else self.output

    @property
    def dropout_threshold(self) -> int:
        """An element is dropped if its 16 random bits are below this."""
        return round(self.dropout * 65536)

    @property
    def dropout_scale(self) -> float:
        return 1 / (1 - self.dropout)


class Sources(NamedTuple):
    """The device arrays that samples are made of. `targets` holds labels, or is `frames` again."""

    frames: Array
    targets: Array | None


class Target(NamedTuple):
    """Where batches go: a flat host array or a device address, and the elements from a batch to the next."""

    memory: Array
    pitch: int

    def skip(self, elements: int, item_bytes: int) -> "Target":
        is_address = isinstance(self.memory, int)
        return Target(self.memory + elements * item_bytes if is_address else self.memory[elements:], self.pitch)


class Gather(Protocol):
    def fill(self, sources: Sources, epoch: int, run: Run, x: Target, y: Target | None) -> None:
        """Write a run of batches. A GPU only queues the work, on the current stream."""

    def fill_next(self, sources: Sources, position: Array, run: Run, x: Target, y: Target | None) -> None:
        """Write the batch at `run.place` past a position on the device, and move that on by `run.step`.

        `position` is int64, with equal rows of the epoch and the place. It rolls over when no full step is left.
        """

    def position_copies(self, rows: int) -> int:
        """The rows that `position` needs for batches of this size."""


class Kernels(Protocol):
    def unpack(self, staged: Array, pieces: NDArray[np.int64], work: Array, width: int) -> None:
        """Decode file bytes into the first `width` columns. `pieces` is the host's view of their table."""

    def survey(self, work: Array, tiles: Tiles, width: int, limit: float) -> NDArray[np.uint64]:
        """For each tile: a checksum, the bits of its largest magnitude, and its first faulty element.

        NaN and magnitudes from `limit` up are faulty; a tile with none reports its number of elements.
        """

    def filter(
        self, work: Array, tiles: Tiles, source: int, destination: int, width: int, taps: NDArray[np.float32]
    ) -> None:
        """Filter `width` columns along time into other columns. The taps must sum to zero."""

    def moments(self, work: Array, tiles: Tiles, width: int) -> NDArray[np.float64]:
        """(tiles, 2, width): each column's mean, and the sum of its squared deviations."""

    def normalize(self, work: Array, tiles: Tiles, coefficients: NDArray[np.float64]) -> None:
        """`coefficients` is (groups, 2, width): what to subtract, then what to multiply by."""

    def cast(self, work: Array, tiles: Tiles, destination: Array) -> None: ...

    def gather(self, spec: GatherSpec, anchors: Anchors, transient: bool = False) -> Gather:
        """A transient one never waits for the device. Its maker waits for the current stream before the first
        launch, and for the launches before dropping it.
        """
