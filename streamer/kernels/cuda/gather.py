"""Specialises and launches gather.cu, and before it normalize_windows.cu if an output needs sums over its samples."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from streamer.device import ITEM_BYTES, Array
from streamer.kernels.cuda.picks import PickUploads
from streamer.kernels.cuda.source import COMPILER_OPTIONS, Runtime, specialise
from streamer.kernels.interface import (
    WINDOW_EPSILON,
    Destination,
    GatherSpec,
    Lookups,
    OutputSpec,
    PickList,
    TrackArrays,
    moments_held,
    shared_bytes,
)
from streamer.kernels.steps import CERTAIN, STREAM_COUNTERS, STREAMS, STRIP_FEATURES, Step
from streamer.sampling import Anchors, BatchRun

# Samples from this size up do better with twice the threads a block.
LARGE_SAMPLE_BYTES = 4 << 10
# Output for each block: enough to hide the shuffle's latency, and little enough to keep many blocks going.
TILE_BYTES = 16 << 10
MAX_TILE = 1024
# Samples above this are shared among blocks.
SPLIT_BYTES = 64 << 10
# Whole sequences get only so many blocks, since most are far shorter than the longest, unless each would write more.
TOKEN_PARTS, TOKEN_PART_BYTES = 16, 512 << 10
UNROLL = 8
# The most shared memory for the draws of a tile of several samples.
TILE_DRAW_BYTES = 8 << 10
# The taps of one feature that a thread can keep in registers.
MOST_HELD = 24
MAX_THREADS = 1024
DRAW_THREADS = 64

_PADDINGS = {"repeat": "REPEAT", "zero": "ZERO", "nan": "NOT_A_NUMBER", "wrap": "WRAP", "computed": "COMPUTED_ROWS"}


def _step(step: Step, number: int, first_draw: int) -> str:
    stored = [step.source.stored] if step.source else []
    kind = f"{step.kind.title().replace('_', '')}<{', '.join(stored + [f'{word}u' for word in step.words])}>"
    return f"Step<{kind}, {number}, {first_draw}, {step.draws}, {step.first_counter}u, {step.chance_threshold}>"


def _arguments(number: int, output: OutputSpec) -> str:
    """Those of the macros in outputs.cuh."""
    vector = 1
    if output.encoding == "values" and output.stored:
        vector = math.gcd(output.width, 16 // max(ITEM_BYTES[output.dtype], ITEM_BYTES[output.stored]))
    types = (output.stored or "RowNumber", output.dtype)
    kinds = (output.encoding.upper(), output.addressing.upper(), _PADDINGS[output.padding])
    span = (output.width, output.taps, output.first_tap, output.dilation, output.every, vector)
    switches = (f"{output.stream * STREAM_COUNTERS}u", int(output.channels_first), int(output.dropout > 0))
    first_draws = accumulate((step.slots for step in output.steps), initial=0)
    steps = map(_step, output.steps, range(len(output.steps)), first_draws)
    return ", ".join(map(str, (number, *types, *kinds, *span, *switches, *steps)))


def _sampling_constants(spec: GatherSpec) -> dict[str, Any]:
    crop_after, jitter, fit = spec.moves
    return {
        "OUTPUT_COUNT": len(spec.outputs),
        "PICKING": spec.picking.upper(),
        "SHUFFLE": spec.shuffle and spec.picking == "computed",
        "CROPS": crop_after is not None,
        "CROP_AFTER": f"({crop_after or 0})",
        "JITTER": jitter,
        "MUST_FIT": fit is not None,
        **dict(zip(("FIT_BEFORE", "FIT_AFTER"), fit or (0, 0), strict=True)),
    }


def _parts(outputs: Sequence[OutputSpec], copied: int) -> int:
    # Steps make a block's start slower.
    parts = math.ceil(copied / (TILE_BYTES << any(output.steps for output in outputs))) if copied > SPLIT_BYTES else 1
    is_ragged = any((output.addressing, output.encoding) == ("tokens", "values") for output in outputs)
    return min(parts, max(TOKEN_PARTS, copied // TOKEN_PART_BYTES)) if is_ragged else parts


def gather_constants(spec: GatherSpec) -> dict[str, Any]:
    plain = [output for output in spec.outputs if not output.is_measured]
    written = max(sum(output.size * ITEM_BYTES[output.dtype] for output in plain), 1)
    copied = sum(output.size * ITEM_BYTES[output.dtype] for output in plain if output.encoding == "values")
    # A power of two, so that tiles divide the usual batch sizes.
    tile = min(1 << round(math.log2(max(TILE_BYTES / written, 1))), MAX_TILE)
    while tile > 1 and tile * shared_bytes(plain) > TILE_DRAW_BYTES:
        tile //= 2
    sets, features = moments_held(spec.outputs)
    return {
        "OUTPUTS(X)": " ".join(f"X({_arguments(*each)})" for each in enumerate(spec.outputs)),
        **_sampling_constants(spec),
        "HAS_LOOKUPS": any(output.addressing != "frame" for output in spec.outputs),
        "THREADS": 256 if written >= LARGE_SAMPLE_BYTES else 128,
        "UNROLL": UNROLL,
        "TILE": 1 if spec.picking == "listed" else tile,
        "PARTS": _parts(plain, copied),
        # The runs of masks are kept in registers.
        "MOST_RESIDENT": 1024 if any("mask" in step.kind for output in plain for step in output.steps) else 1536,
        "WHOLE_SAMPLES": copied <= SPLIT_BYTES,
        "STREAM_COUNTERS": STREAM_COUNTERS,
        "CERTAIN": CERTAIN,
        "MOMENT_SETS": max(sets, 1),
        "MOMENTS_EACH": features,
    }


def _summing_threads(output: OutputSpec) -> int:
    if output.addressing == "tokens":  # however far it may be padded
        return MAX_THREADS
    return _power_of_two(-(-_power_of_two(min(output.width, STRIP_FEATURES)) * output.taps // MOST_HELD))


def normalize_constants(spec: GatherSpec) -> dict[str, Any]:
    """PARTS is 0 if no output needs sums. The threads decide the rounding, so they ignore the layout."""
    mixed = [output for output in spec.outputs if any(step.kind == "mix" for step in output.steps)]
    windows = [output for output in spec.outputs if output.own_moments]
    return gather_constants(spec) | {
        "THREADS": min(max([STRIP_FEATURES, *map(_summing_threads, mixed + windows)]), MAX_THREADS),
        "TILE": 1,
        "WHOLE_SAMPLES": False,
        "PARTS": 1 if mixed else max((-(-each.width // STRIP_FEATURES) for each in windows), default=0),
        "STRIP": STRIP_FEATURES,
        "MOST_HELD": MOST_HELD,
        "EPSILON": WINDOW_EPSILON,
    }


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _mix_sources(spec: GatherSpec, runtime: Runtime, upload: Callable[[Any], Array]) -> list[Array]:
    """The table of `MixSource` by stream, then what it points to. It is empty if nothing is mixed."""
    table, arrays = np.zeros((STREAMS, 2), np.int64), []
    for step in (step for output in spec.outputs for step in output.steps):
        if step.source:
            arrays += [step.source.frames, upload(step.source.starts)]
            table[step.stream] = [runtime.address(array) for array in arrays[-2:]]
    return arrays and [upload(table), *arrays]


class CudaGather:
    """The kernels, compiled for some outputs, with the tables of their anchors on the device."""

    def __init__(self, runtime: Runtime, spec: GatherSpec, anchors: Anchors, lookups: Lookups, transient: bool) -> None:
        constants, strips = gather_constants(spec), normalize_constants(spec)
        self._launch = runtime.kernel(specialise("gather.cu", constants), COMPILER_OPTIONS, "streamer_gather")
        self._tile, self._parts, self._threads = (int(constants[name]) for name in ("TILE", "PARTS", "THREADS"))
        self._address, self._strips, self._strip_threads = runtime.address, strips["PARTS"], strips["THREADS"]
        if self._strips:
            source = specialise("normalize_windows.cu", strips)
            self._launch_strips = runtime.kernel(source, COMPILER_OPTIONS, "streamer_normalize_windows")

        upload = runtime.temporary if transient else runtime.resident
        tables = [anchors.sequences, anchors.buckets, anchors.offsets, anchors.classes, *lookups]
        self._tables = [None if table is None else upload(table) for table in tables]
        sequences, buckets, offsets, classes, *found = (
            0 if table is None else runtime.address(table) for table in self._tables
        )
        signed_seed = spec.seed - (spec.seed >> 63 << 64)
        order = (sequences, buckets, anchors.bucket_bits, offsets, anchors.stride, anchors.places, anchors.origin)
        self._order: tuple[int, ...] = (*order, *anchors.shuffle_domain, signed_seed)
        self._mixed = _mix_sources(spec, runtime, upload)
        self._order += (runtime.address(self._mixed[0]) if self._mixed else 0,)
        self._runtime, self._uploads, self._classes = runtime, PickUploads(runtime), None
        if anchors.classes is not None and spec.picking == "drawn":
            source = specialise("draw.cu", {"THREADS": DRAW_THREADS})
            self._launch_draw = runtime.kernel(source, COMPILER_OPTIONS, "streamer_draw")
            self._classes = (classes, len(anchors.classes) - 1, int(spec.shuffle), signed_seed)
        self._outputs = [
            (
                output.stored and output.track,
                output.lookup_name(output.track) if output.padding == "computed" else lookup,
                (output.dropout_threshold, output.dropout_scale, float(output.pad)),
            )
            for output, lookup in zip(spec.outputs, found, strict=True)
        ]

    def fill(
        self, tracks: TrackArrays, epoch: int, run: BatchRun | PickList, destinations: Sequence[Destination]
    ) -> None:
        if isinstance(run, PickList):
            picks = self._uploads.addresses(run)
            self._queue(tracks, epoch, BatchRun(0, 0, run.stop - run.first, 1), destinations, 0, picks)
        elif self._classes:
            table = self._runtime.scratch((run.batches * run.rows,), np.int64)
            self._queue(tracks, epoch, run, destinations, 0, (self._address(table), 0))
        else:
            self._queue(tracks, epoch, run, destinations, 0, (0, 0))

    def _blocks(self, rows: int) -> int:
        return int(-(-rows // self._tile) * self._parts)

    def position_copies(self, rows: int) -> int:
        """One for each block of a batch, then room for the draws, since a captured launch can't allocate."""
        return self._blocks(rows) + (-(-rows // 2) if self._classes else 0)

    def fill_next(
        self, tracks: TrackArrays, position: Array, run: BatchRun, destinations: Sequence[Destination]
    ) -> None:
        address = self._address(position)
        self._queue(tracks, 0, run, destinations, address, (address + 16 * self._blocks(run.rows), 0))

    def _queue(
        self,
        tracks: TrackArrays,
        epoch: int,
        run: BatchRun,
        destinations: Sequence[Destination],
        position: int,
        picks: tuple[int, int],
    ) -> None:
        """`picks` has the addresses of the picked samples and of a list's shapes."""
        arguments: tuple[int | float, ...] = (epoch, run.place, run.step, run.rows, position)
        if self._classes:
            count = run.batches * run.rows
            self._launch_draw(
                (-(-count // DRAW_THREADS),), (DRAW_THREADS,), (*arguments, count, *self._classes, picks[0])
            )
        arguments += (*picks, *self._order)
        for (track, lookup, constant), destination in zip(self._outputs, destinations, strict=True):
            lookups = self._address(tracks[lookup]) if isinstance(lookup, str) else lookup
            arguments += (0 if track is None else self._address(tracks[track]), *destination, lookups, *constant)
        if self._strips:
            self._launch_strips((run.batches * run.rows * self._strips,), (self._strip_threads,), arguments)
        self._launch((run.batches * self._blocks(run.rows),), (self._threads,), arguments)
