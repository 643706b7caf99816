"""Specialises and launches gather.cu, and before it normalize_windows.cu if an output is normalised."""

import math
from collections.abc import Sequence
from typing import Any

from streamer.device import ITEM_BYTES, Array
from streamer.kernels.cuda.source import COMPILER_OPTIONS, Runtime, specialise
from streamer.kernels.interface import (
    STREAM_COUNTERS,
    WINDOW_EPSILON,
    Destination,
    GatherSpec,
    Lookups,
    OutputSpec,
    TrackArrays,
)
from streamer.sampling import Anchors, BatchRun

# Samples from this size up do better with twice the threads a block.
LARGE_SAMPLE_BYTES = 4 << 10
# Output for each block: enough to hide the shuffle's latency, and little enough to keep many blocks going.
TILE_BYTES = 16 << 10
MAX_TILE = 1024
# Samples above this are shared among blocks.
SPLIT_BYTES = 64 << 10
UNROLL = 8
# The most features that a block normalises, and the taps of one that a thread can keep in registers. A strip's ends
# share cache lines with its neighbours', so few wide strips do better than many narrow ones.
STRIP_FEATURES, MOST_HELD = 64, 24
MAX_THREADS = 1024

_PADDINGS = {"repeat": "REPEAT", "zero": "ZERO", "nan": "NOT_A_NUMBER", "wrap": "WRAP"}


def _arguments(number: int, output: OutputSpec) -> str:
    """Those of the macros in outputs.cuh."""
    vector = 1
    if output.encoding == "values" and output.stored:
        vector = math.gcd(output.width, 16 // max(ITEM_BYTES[output.dtype], ITEM_BYTES[output.stored]))
    normalization = "UNCHANGED" if output.moments is None else "SCALED" if output.scales else "CENTRED"
    numbers = (number, number if output.moments is None else output.moments)
    types = (output.stored or "RowNumber", output.dtype)
    kinds = (output.encoding.upper(), output.addressing.upper(), _PADDINGS[output.padding], normalization)
    span = (output.width, output.taps, output.first_tap, output.dilation, output.every, vector)
    switches = map(int, (output.channels_first, output.dropout > 0, output.drops_first))
    return ", ".join(map(str, (*numbers, *types, *kinds, *span, f"{output.stream * STREAM_COUNTERS}u", *switches)))


def gather_constants(spec: GatherSpec) -> dict[str, Any]:
    plain = [output for output in spec.outputs if output.moments is None]
    written = max(sum(output.size * ITEM_BYTES[output.dtype] for output in plain), 1)
    copied = sum(output.size * ITEM_BYTES[output.dtype] for output in plain if output.encoding == "values")
    return {
        "OUTPUTS(X)": " ".join(f"X({_arguments(*each)})" for each in enumerate(spec.outputs)),
        "SHUFFLE": spec.shuffle,
        "HAS_LOOKUPS": any(output.addressing != "frame" for output in spec.outputs),
        "THREADS": 256 if written >= LARGE_SAMPLE_BYTES else 128,
        "UNROLL": UNROLL,
        # A power of two, so that tiles divide the usual batch sizes.
        "TILE": min(1 << round(math.log2(max(TILE_BYTES / written, 1))), MAX_TILE),
        "PARTS": math.ceil(copied / TILE_BYTES) if copied > SPLIT_BYTES else 1,
        "WHOLE_SAMPLES": copied <= SPLIT_BYTES,
    }


def normalize_constants(spec: GatherSpec) -> dict[str, Any]:
    """PARTS is 0 if no output is normalised. The threads decide the rounding, so they ignore the layout."""
    windows = [output for number, output in enumerate(spec.outputs) if output.moments == number]
    strip = max((_power_of_two(min(each.width, STRIP_FEATURES)) * each.taps for each in windows), default=1)
    return gather_constants(spec) | {
        "THREADS": min(max(_power_of_two(-(-strip // MOST_HELD)), STRIP_FEATURES), MAX_THREADS),
        "TILE": 1,
        "WHOLE_SAMPLES": False,
        "PARTS": max((-(-each.width // STRIP_FEATURES) for each in windows), default=0),
        "STRIP": STRIP_FEATURES,
        "MOST_HELD": MOST_HELD,
        "EPSILON": WINDOW_EPSILON,
    }


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class CudaGather:
    """The kernels, compiled for some outputs, with the tables of their anchors on the device."""

    def __init__(self, runtime: Runtime, spec: GatherSpec, anchors: Anchors, lookups: Lookups, transient: bool) -> None:
        constants, for_strips = gather_constants(spec), normalize_constants(spec)
        self._launch = runtime.kernel(specialise("gather.cu", constants), COMPILER_OPTIONS, "streamer_gather")
        self._tile, self._parts, self._threads = (constants[name] for name in ("TILE", "PARTS", "THREADS"))
        self._address, self._strips, self._strip_threads = runtime.address, for_strips["PARTS"], for_strips["THREADS"]
        if self._strips:
            source = specialise("normalize_windows.cu", for_strips)
            self._launch_strips = runtime.kernel(source, COMPILER_OPTIONS, "streamer_normalize_windows")

        upload = runtime.temporary if transient else runtime.resident
        tables = [anchors.sequences, anchors.buckets, anchors.offsets, *lookups]
        self._tables = [None if table is None else upload(table) for table in tables]
        sequences, buckets, offsets, *found = (0 if table is None else runtime.address(table) for table in self._tables)
        signed_seed = spec.seed - (spec.seed >> 63 << 64)
        order = (sequences, buckets, anchors.bucket_bits, offsets, anchors.stride, anchors.count, anchors.origin)
        self._order = (*order, *anchors.shuffle_domain, signed_seed)
        self._outputs = [
            (
                output.stored and output.track,
                (lookup, output.dropout_threshold, output.dropout_scale, float(output.pad)),
            )
            for output, lookup in zip(spec.outputs, found, strict=True)
        ]

    def fill(self, tracks: TrackArrays, epoch: int, run: BatchRun, destinations: Sequence[Destination]) -> None:
        self._queue(tracks, epoch, run, destinations, 0)

    def position_copies(self, rows: int) -> int:
        """The blocks of one batch."""
        return int(-(-rows // self._tile) * self._parts)

    def fill_next(
        self, tracks: TrackArrays, position: Array, run: BatchRun, destinations: Sequence[Destination]
    ) -> None:
        self._queue(tracks, 0, run, destinations, self._address(position))

    def _queue(
        self, tracks: TrackArrays, epoch: int, run: BatchRun, destinations: Sequence[Destination], position: int
    ) -> None:
        arguments: tuple[int | float, ...] = (epoch, run.place, run.step, run.rows, position, *self._order)
        for (track, constant), destination in zip(self._outputs, destinations, strict=True):
            arguments += (0 if track is None else self._address(tracks[track]), *destination, *constant)
        if self._strips:
            self._launch_strips((run.batches * run.rows * self._strips,), (self._strip_threads,), arguments)
        self._launch((run.batches * self.position_copies(run.rows),), (self._threads,), arguments)
