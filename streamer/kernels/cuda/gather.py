"""Specialises and launches gather.cu."""

import math
from collections.abc import Sequence

from streamer.device import ITEM_BYTES, Array
from streamer.kernels.cuda.source import COMPILER_OPTIONS, Runtime, specialise
from streamer.kernels.interface import Destination, GatherSpec, OutputSpec, TrackArrays
from streamer.sampling import Anchors, BatchRun

# Samples from this size up do better with twice the threads a block.
LARGE_SAMPLE_BYTES = 4 << 10
# Output for each block: enough to hide the shuffle's latency, and little enough to keep many blocks going.
TILE_BYTES = 16 << 10
MAX_TILE = 1024
# Samples above this are shared among blocks.
SPLIT_BYTES = 64 << 10
UNROLL = 8

_PADDINGS = {"repeat": "REPEAT", "zero": "ZERO", "nan": "NOT_A_NUMBER"}


def _template_arguments(output: OutputSpec) -> str:
    """Those of `Output` in gather.cu."""
    widest = max(ITEM_BYTES[output.dtype], ITEM_BYTES[output.stored])
    vector = math.gcd(output.width, 16 // widest) if output.encoding == "values" else 1
    numbers = (output.width, output.taps, output.first_tap, output.dilation, vector)
    switches = (int(output.channels_first), int(output.dropout > 0))
    kinds = (output.stored, output.dtype, output.encoding.upper(), _PADDINGS[output.padding])
    return ", ".join(map(str, kinds + numbers + switches))


def gather_constants(spec: GatherSpec) -> dict[str, int | str]:
    written = sum(output.size * ITEM_BYTES[output.dtype] for output in spec.outputs)
    copied = sum(output.size * ITEM_BYTES[output.dtype] for output in spec.outputs if output.encoding == "values")
    return {
        "OUTPUTS(X)": " ".join(f"X({n}, {_template_arguments(output)})" for n, output in enumerate(spec.outputs)),
        "SHUFFLE": spec.shuffle,
        "THREADS": 256 if written >= LARGE_SAMPLE_BYTES else 128,
        "UNROLL": UNROLL,
        # A power of two, so that tiles divide the usual batch sizes.
        "TILE": min(1 << round(math.log2(max(TILE_BYTES / written, 1))), MAX_TILE),
        "PARTS": math.ceil(copied / TILE_BYTES) if copied > SPLIT_BYTES else 1,
    }


class CudaGather:
    """`gather.cu`, compiled for some outputs, with the table of its anchors on the device."""

    def __init__(self, runtime: Runtime, spec: GatherSpec, anchors: Anchors, transient: bool) -> None:
        constants = gather_constants(spec)
        self._launch = runtime.kernel(specialise("gather.cu", constants), COMPILER_OPTIONS, "streamer_gather")
        self._address = runtime.address
        self._tile, self._parts, self._threads = (int(constants[name]) for name in ("TILE", "PARTS", "THREADS"))
        upload = runtime.temporary if transient else runtime.resident
        self._tables = [
            None if table is None else upload(table) for table in (anchors.sequences, anchors.buckets, anchors.offsets)
        ]
        sequences, buckets, offsets = (0 if table is None else runtime.address(table) for table in self._tables)
        signed_seed = spec.seed - (spec.seed >> 63 << 64)
        order = (sequences, buckets, anchors.bucket_bits, offsets, anchors.stride, anchors.count, anchors.origin)
        self._order = (*order, *anchors.shuffle_domain, signed_seed)
        self._outputs = [(output.track, output.dropout_threshold, output.dropout_scale) for output in spec.outputs]

    def fill(self, tracks: TrackArrays, epoch: int, run: BatchRun, destinations: Sequence[Destination]) -> None:
        self._queue(tracks, epoch, run, destinations, 0)

    def position_copies(self, rows: int) -> int:
        """The blocks of one batch."""
        return -(-rows // self._tile) * self._parts

    def fill_next(
        self, tracks: TrackArrays, position: Array, run: BatchRun, destinations: Sequence[Destination]
    ) -> None:
        self._queue(tracks, 0, run, destinations, self._address(position))

    def _queue(
        self, tracks: TrackArrays, epoch: int, run: BatchRun, destinations: Sequence[Destination], position: int
    ) -> None:
        arguments: tuple[int | float, ...] = (epoch, run.place, run.step, run.rows, position, *self._order)
        for (track, threshold, scale), (memory, pitch) in zip(self._outputs, destinations, strict=True):
            arguments += (self._address(tracks[track]), memory, pitch, threshold, scale)
        self._launch((run.batches * self.position_copies(run.rows),), (self._threads,), arguments)
