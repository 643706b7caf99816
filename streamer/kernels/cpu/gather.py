"""Makes batches on the CPU. Indices are unsigned, since a check for negative ones stops vectorisation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.device import Array
from streamer.kernels.cpu.jit import helper, kernel
from streamer.kernels.cpu.numbers import flat_view, narrow, widen
from streamer.kernels.cpu.random import fill_dropout_bits, shuffle, u64
from streamer.kernels.interface import GatherSpec, Sources, Target
from streamer.sampling import Anchors, Run
from streamer.sampling.cursor import EPOCH_LIMIT

# The columns of `spans`, which has a row for each sample.
ANCHOR, FIRST_FRAME, LAST_FRAME, PLACE, BATCH, ROW = range(6)
REPEAT, ZERO, NOT_A_NUMBER = range(3)
IGNORED_LABEL = -100

Spans = NDArray[np.int64]


@kernel
def _locate(
    run: tuple[int, int, int, int],
    sequences: NDArray[np.int64],
    buckets: NDArray[np.int32],
    bucket_bits: int,
    offsets: NDArray[np.uint32],
    stride: int,
    count: int,
    shuffle_bits: int,
    seed: np.uint64,
    epoch: int,
) -> Spans:
    place, step, rows, batches = run
    spans = np.empty((rows * batches, 6), np.int64)
    samples = np.empty(rows * batches, np.uint64)
    for batch in range(batches):
        for row in range(rows):
            i = batch * rows + row
            samples[i] = spans[i, PLACE] = place + batch * step + row
            spans[i, BATCH], spans[i, ROW] = batch, row
    if shuffle_bits:
        shuffle(samples, u64(count), shuffle_bits, seed, u64(epoch))
    for i in range(len(samples)):
        sample = np.int64(samples[i])
        low, high = np.int64(buckets[sample >> bucket_bits]), np.int64(buckets[(sample >> bucket_bits) + 1])
        while low < high:
            middle = high - (high - low) // 2
            if sequences[middle, 0] <= sample:
                low = middle
            else:
                high = middle - 1
        distance = np.int64(offsets[sample]) if len(offsets) else (sample - sequences[low, 0]) * stride
        spans[i, ANCHOR] = sequences[low, 1] + distance
        spans[i, FIRST_FRAME], spans[i, LAST_FRAME] = sequences[low, 2], sequences[low, 3]
    return spans


def locate(spec: GatherSpec, anchors: Anchors, epoch: int, run: Run) -> Spans:
    offsets = np.empty(0, np.uint32) if anchors.offsets is None else anchors.offsets
    spans: Spans = _locate(
        tuple(run),
        anchors.sequences,
        anchors.buckets,
        anchors.bucket_bits,
        offsets,
        anchors.stride,
        anchors.count,
        anchors.shuffle_bits if spec.shuffle else 0,
        u64(spec.seed),
        epoch,
    )
    return spans


def window_frames(spec: GatherSpec, anchors: Anchors, epoch: int, run: Run) -> NDArray[np.int64]:
    """The frame number of every tap, or -1 where it is a zero pad."""
    spans = locate(spec, anchors, epoch, run)
    wanted = spans[:, [ANCHOR]] + spec.first_tap + spec.dilation * np.arange(spec.taps)
    nearest: NDArray[np.int64] = wanted.clip(spans[:, [FIRST_FRAME]], spans[:, [LAST_FRAME]])
    return np.where(nearest == wanted, nearest, -1) if spec.zero_edges else nearest


@helper
def _copy(source: NDArray[Any], start: int, out: NDArray[Any], at: int, count: int) -> None:
    for i in range(count):
        out[u64(at + i)] = narrow(widen(source[u64(start + i)]), out)


@helper
def _copy_with_dropout(
    source: NDArray[Any],
    start: int,
    out: NDArray[Any],
    at: int,
    count: int,
    bits: NDArray[np.uint16],
    element: int,
    highest_dropped: np.uint16,
    scale: Any,
) -> None:
    for i in range(count):
        value = widen(source[u64(start + i)])
        kept = value if bits[u64(element + i)] > highest_dropped else np.float32(0)
        out[u64(at + i)] = narrow(kept * scale, out)


@kernel
def _copy_windows(
    source: NDArray[Any],
    out: NDArray[Any],
    pitch: int,
    spans: Spans,
    window: tuple[int, int, int, int, int],
    channels_first: bool,
    dropout: tuple[int, Any, np.uint64, int],
) -> None:
    width, taps, first_tap, dilation, padding = window
    threshold, scale, seed, epoch = dropout
    size = taps * width
    masked = scale != 1 or threshold > 0
    words = np.full((size + 7) // 8 * 2 * masked, u64(0xFFFFFFFFFFFFFFFF))
    bits, highest_dropped = words.view(np.uint16), np.uint16(max(threshold - 1, 0))
    pad = narrow(np.float32(np.nan if padding == NOT_A_NUMBER else 0), out)
    # Frame after frame, to be transposed into `out`.
    staged = np.empty(size, out.dtype) if channels_first else out

    for sample in range(len(spans)):
        first, last = spans[sample, FIRST_FRAME], spans[sample, LAST_FRAME]
        destination = spans[sample, BATCH] * pitch + spans[sample, ROW] * size
        at = 0 if channels_first else destination
        if threshold:
            fill_dropout_bits(words, seed, u64(epoch), u64(spans[sample, PLACE]))
        tap = 0
        while tap < taps:
            frame = spans[sample, ANCHOR] + first_tap + tap * dilation
            nearest = min(max(frame, first), last)
            # Neighbouring frames inside the sequence are one run of memory.
            frames = min(taps - tap, last - frame + 1) if nearest == frame and dilation == 1 else 1
            element, count = tap * width, frames * width
            if nearest != frame and padding != REPEAT:
                for i in range(count):
                    staged[u64(at + element + i)] = pad
            elif masked:
                start = nearest * width
                _copy_with_dropout(source, start, staged, at + element, count, bits, element, highest_dropped, scale)
            else:
                _copy(source, nearest * width, staged, at + element, count)
            tap += frames
        if channels_first:
            for column in range(width):
                for tap in range(taps):
                    out[u64(destination + column * taps + tap)] = staged[u64(tap * width + column)]


@helper
def _label(labels: NDArray[np.int32], spans: Spans, sample: int, distance: int) -> Any:
    frame = spans[sample, ANCHOR] + distance
    inside = spans[sample, FIRST_FRAME] <= frame <= spans[sample, LAST_FRAME]
    return labels[frame] if inside else IGNORED_LABEL


@kernel
def _write_indices(
    labels: NDArray[np.int32], out: NDArray[np.int64], pitch: int, spans: Spans, frames: int, first: int
) -> None:
    for sample in range(len(spans)):
        at = spans[sample, BATCH] * pitch + spans[sample, ROW] * frames
        for frame in range(frames):
            out[at + frame] = _label(labels, spans, sample, first + frame)


@kernel
def _write_one_hot(
    labels: NDArray[np.int32],
    out: NDArray[Any],
    pitch: int,
    spans: Spans,
    frames: int,
    first: int,
    classes: int,
    channels_first: bool,
) -> None:
    # Fetched in a loop of their own, so that the cache misses overlap.
    found = np.empty((len(spans), frames), np.int32)
    for sample in range(len(spans)):
        for frame in range(frames):
            found[sample, frame] = _label(labels, spans, sample, first + frame)
    one, size = narrow(np.float32(1), out), frames * classes
    for sample in range(len(spans)):
        at = spans[sample, BATCH] * pitch + spans[sample, ROW] * size
        for i in range(size):
            out[u64(at + i)] = 0
        for frame in range(frames):
            label = found[sample, frame]
            if label >= 0:
                out[at + (label * frames + frame if channels_first else frame * classes + label)] = one


class CpuGather:
    def __init__(self, spec: GatherSpec, anchors: Anchors) -> None:
        self._spec, self._anchors = spec, anchors
        self._real = np.float64 if spec.output == "float64" else np.float32

    def fill(self, sources: Sources, epoch: int, run: Run, x: Target, y: Target | None) -> None:
        spec = self._spec
        spans = locate(spec, self._anchors, epoch, run)
        window = (
            spec.features,
            spec.taps,
            spec.first_tap,
            spec.dilation,
            ZERO if spec.zero_edges else REPEAT,
        )
        dropout = (spec.dropout_threshold, self._real(spec.dropout_scale), u64(spec.seed), epoch)
        frames = flat_view(sources.frames)
        _copy_windows(frames, flat_view(x.memory), x.pitch, spans, window, spec.channels_first, dropout)
        if y is None or sources.targets is None:
            return

        arrays = (flat_view(sources.targets), flat_view(y.memory), y.pitch, spans)
        if spec.targets == "index":
            _write_indices(*arrays, spec.target_frames, spec.first_target)
        elif spec.targets == "one_hot":
            _write_one_hot(*arrays, spec.target_frames, spec.first_target, spec.target_width, spec.channels_first)
        else:
            window = (spec.target_width, spec.target_frames, spec.first_target, 1, NOT_A_NUMBER)
            _copy_windows(*arrays, window, spec.channels_first, (0, self._real(1), u64(0), 0))

    def fill_next(self, sources: Sources, position: Array, run: Run, x: Target, y: Target | None) -> None:
        epoch, place, _ = position.tolist()
        self.fill(sources, epoch, run._replace(place=place + run.place), x, y)
        more = place + 2 * run.step <= self._anchors.count
        position[:2] = (epoch, place + run.step) if more else ((epoch + 1) % EPOCH_LIMIT, 0)
