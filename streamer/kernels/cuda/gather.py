"""Specialises and launches gather.cu."""

import math

from streamer.device import ITEM_BYTES, Array
from streamer.kernels.cuda.source import COMPILER_OPTIONS, Runtime, specialise
from streamer.kernels.interface import GatherSpec, Sources, Target
from streamer.sampling import Anchors, Run

# Samples from this size up do better with twice the threads a block.
LARGE_SAMPLE_BYTES = 4 << 10
# Output for each block: enough to hide the shuffle's latency, and little enough to keep many blocks going.
TILE_BYTES = 16 << 10
MAX_TILE = 1024
# Samples above this are shared among blocks.
SPLIT_BYTES = 64 << 10
UNROLL = 8

_TARGETS = {"none": "NONE", "one_hot": "ONE_HOT", "index": "INDEX", "dense": "VALUES", "frames": "VALUES"}


def gather_constants(spec: GatherSpec) -> dict[str, int | str]:
    output_size = ITEM_BYTES[spec.output]
    copies_targets = _TARGETS[spec.targets] == "VALUES"
    copied = (spec.x_size + spec.y_size * copies_targets) * output_size
    written = spec.x_size * output_size + spec.y_size * ITEM_BYTES[spec.y_type]

    def vector(width: int, stored: str) -> int:
        return math.gcd(width, 16 // max(output_size, ITEM_BYTES[stored]))

    return {
        "STORED": spec.stored,
        "OUTPUT": spec.output,
        "FEATURES": spec.features,
        "TAPS": spec.taps,
        "FIRST_TAP": spec.first_tap,
        "DILATION": spec.dilation,
        "ZERO_EDGES": spec.zero_edges,
        "CHANNELS_FIRST": spec.channels_first,
        "DROPOUT": spec.dropout > 0,
        "SHUFFLE": spec.shuffle,
        "TARGETS": _TARGETS[spec.targets],
        "TARGET_STORED": spec.target_stored,
        "Y_TYPE": spec.y_type,
        "TARGET_WIDTH": max(spec.target_width, 1),
        "TARGET_FRAMES": spec.target_frames,
        "FIRST_TARGET": spec.first_target,
        "X_VECTOR": vector(spec.features, spec.stored),
        "Y_VECTOR": vector(spec.target_width, spec.target_stored) if copies_targets else 1,
        "THREADS": 256 if written >= LARGE_SAMPLE_BYTES else 128,
        "UNROLL": UNROLL,
        # A power of two, so that tiles divide the usual batch sizes.
        "TILE": min(1 << round(math.log2(max(TILE_BYTES / written, 1))), MAX_TILE),
        "PARTS": math.ceil(copied / TILE_BYTES) if copied > SPLIT_BYTES else 1,
    }


class CudaGather:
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
        self._order = (sequences, buckets, anchors.bucket_bits, offsets, anchors.stride, anchors.count, anchors.origin)
        self._random = (*anchors.shuffle_domain, signed_seed, spec.dropout_threshold, spec.dropout_scale)

    def fill(self, sources: Sources, epoch: int, run: Run, x: Target, y: Target | None) -> None:
        self._queue(sources, epoch, run, x, y, 0)

    def position_copies(self, rows: int) -> int:
        """The blocks of one batch."""
        return -(-rows // self._tile) * self._parts

    def fill_next(self, sources: Sources, position: Array, run: Run, x: Target, y: Target | None) -> None:
        self._queue(sources, 0, run, x, y, self._address(position))

    def _queue(self, sources: Sources, epoch: int, run: Run, x: Target, y: Target | None, position: int) -> None:
        frames = self._address(sources.frames)
        targets = 0 if sources.targets is None else self._address(sources.targets)
        blocks = run.batches * self.position_copies(run.rows)
        arguments = (frames, targets, *x, *(y or (0, 0)), epoch, run.place, run.step, run.rows, position)
        self._launch((blocks,), (self._threads,), arguments + self._order + self._random)
