"""The CUDA kernels. They run on the calling thread's current device and stream."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.kernels.cuda.batch_features import CudaBatchFeatures
from streamer.kernels.cuda.gather import CudaGather
from streamer.kernels.cuda.source import COMPILER_OPTIONS, Launch, Runtime, specialise
from streamer.kernels.cuda.spectral import CudaSpectral
from streamer.kernels.framed import Runs, SpectralSpec
from streamer.kernels.interface import GatherSpec, Lookups, OutputSpec, Tiles, UnpackColumn
from streamer.kernels.tiles import Integers
from streamer.sampling import Anchors

THREADS = 256
# The rows that a thread of `convolve.cu` makes.
CONVOLVED_ROWS = 8


class Launches(NamedTuple):
    """Launches of one kernel, for the driver's own call. Each has its blocks and a row of arguments."""

    function: int
    blocks: Integers
    threads: int
    arguments: Integers


class CudaKernels:
    """The kernels of `loading.cu` and `gather.cu`, compiled at first use."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._compiled: dict[str, Launch] = {}
        self._source = specialise("loading.cu", {"THREADS": THREADS})

    def _kernel(self, name: str) -> Launch:
        if name not in self._compiled:
            self._compiled[name] = self._runtime.kernel(self._source, COMPILER_OPTIONS, f"streamer_{name}")
        return self._compiled[name]

    def _launch(self, name: str, blocks: int, *arguments: Any) -> None:
        words = tuple(value if isinstance(value, int) else self._runtime.address(value) for value in arguments)
        self._kernel(name)((blocks,), (THREADS,), words)

    def _on_tiles(self, name: str, work: Array, tiles: Tiles, *arguments: Any, blocks: int | None = None) -> None:
        self._launch(name, blocks or len(tiles), work, work.shape[1], self._runtime.temporary(tiles), *arguments)

    def unpack(self, staged: Array, table: NDArray[np.int64], work: Array, width: int) -> None:
        name, blocks, arguments = self._unpacking(
            staged, len(table), int(table[:, UnpackColumn.ROWS].sum()), work, width
        )
        self._launch(name, blocks, *arguments)

    def unpack_launches(self, staged: Integers, ranges: Integers, rows: Integers, work: Array, width: int) -> Launches:
        """An `unpack` for each of these addresses, with so many ranges and rows there."""
        name, blocks, arguments = self._unpacking(staged, ranges, rows, work, width)
        words = np.column_stack(np.broadcast_arrays(*arguments))
        return Launches(self._runtime.handle(self._kernel(name)), blocks, THREADS, words)

    def _unpacking(self, staged: Any, ranges: Any, rows: Any, work: Array, width: int) -> tuple[str, Any, list[Any]]:
        arguments = [staged, ranges, rows * width, self._runtime.address(work), work.shape[1], width]
        return f"unpack_{work.dtype.name}", -(-rows * width // THREADS), arguments

    def survey(self, work: Array, tiles: Tiles, width: int, limit: float) -> NDArray[np.uint64]:
        results = self._runtime.scratch((len(tiles), 3), np.uint64)
        self._on_tiles(f"survey_{work.dtype.name}", work, tiles, width, int(np.float32(limit).view(np.uint32)), results)
        return self._runtime.download(results)

    def filter(
        self, work: Array, tiles: Tiles, source: int, destination: int, width: int, taps: NDArray[np.float32]
    ) -> None:
        self._on_tiles("filter", work, tiles, source, destination, width, self._runtime.temporary(taps), len(taps) // 2)

    def moments(self, work: Array, tiles: Tiles, width: int, with_extremes: bool) -> NDArray[np.float64]:
        rows, blocks = 4 if with_extremes else 2, -(-len(tiles) * width // THREADS)
        results = self._runtime.scratch((len(tiles), rows, width), np.float64)
        self._on_tiles("moments", work, tiles, len(tiles), width, rows, results, blocks=blocks)
        return self._runtime.download(results)

    def normalize(self, work: Array, tiles: Tiles, coefficients: NDArray[np.float64]) -> None:
        self._on_tiles("normalize", work, tiles, coefficients.shape[2], self._runtime.temporary(coefficients))

    def cast(self, work: Array, tiles: Tiles, destination: Array) -> None:
        self._on_tiles(f"cast_{destination.dtype.name}", work, tiles, destination)

    def convolve(self, source: Array, runs: Runs, taps: NDArray[np.float64], destination: Array) -> None:
        runtime, width = self._runtime, source.shape[1]
        program = specialise("convolve.cu", {"THREADS": THREADS, "HELD": CONVOLVED_ROWS})
        blocks = -(-(-(-int(runs[:, 3].max()) // CONVOLVED_ROWS) * width) // THREADS)
        table, padded = runtime.temporary(runs), runtime.temporary(np.pad(taps, CONVOLVED_ROWS - 1))
        arguments = (source, width, table, blocks, padded, len(taps) // 2, destination, destination.shape[1])
        words = tuple(value if isinstance(value, int) else runtime.address(value) for value in arguments)
        runtime.kernel(program, COMPILER_OPTIONS, "streamer_convolve")((len(runs) * blocks,), (THREADS,), words)

    def spectral(self, spec: SpectralSpec) -> CudaSpectral:
        return CudaSpectral(self._runtime, spec)

    def batch_features(self, output: OutputSpec, transient: bool) -> CudaBatchFeatures:
        return CudaBatchFeatures(self._runtime, output, transient)

    def scratch(self, words: int) -> Array:
        return self._runtime.scratch((words,), np.int64)

    def gather(self, spec: GatherSpec, anchors: Anchors, lookups: Lookups, transient: bool = False) -> CudaGather:
        return CudaGather(self._runtime, spec, anchors, lookups, transient)
