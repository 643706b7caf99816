"""`deltas`: appends derivatives along time."""

from collections.abc import Sequence

import numpy as np

from streamer.config import Deltas
from streamer.device import Array
from streamer.kernels import Kernels
from streamer.kernels.tiles import TileSet
from streamer.transforms.base import StageInput


class DeltaStage:
    """Filters the first columns into those after them, once for each order."""

    def __init__(self, options: Deltas, input: StageInput) -> None:
        self.options, self._input_width = options, input.width
        self.width = input.width * (options.order + 1)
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
