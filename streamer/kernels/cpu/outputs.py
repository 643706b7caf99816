"""Writes the outputs of a run of batches on the CPU. cuda/outputs.cuh is its twin.

Plain windows have kernels of their own. All others go through the row of every tap.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from streamer.device import Array
from streamer.kernels.cpu import gather, rows
from streamer.kernels.cpu.gather import ANCHOR, FIRST_FRAME, IGNORED_LABEL, LAST_FRAME, Dropout, Spans
from streamer.kernels.cpu.numbers import flat_view
from streamer.kernels.interface import (
    STREAM_COUNTERS,
    Destination,
    GatherSpec,
    Lookups,
    OutputSpec,
    TrackArrays,
)
from streamer.sampling import Anchors, BatchRun
from streamer.sampling.cursor import EPOCH_LIMIT

Integers = NDArray[np.int64]

_PADDINGS = {"repeat": gather.REPEAT, "zero": gather.ZERO, "nan": gather.NOT_A_NUMBER, "wrap": gather.WRAP}
_NO_LOOKUP = np.empty((0, 4), np.int64)
_NO_DROPOUT: Dropout = (0, np.float32(1), np.uint64(0), 0, 0)


def tap_frames(output: OutputSpec, spans: Spans) -> Integers:
    """The frame that each tap reads, or -1 for a pad."""
    first, last = spans[:, [FIRST_FRAME]], spans[:, [LAST_FRAME]]
    wanted = spans[:, [ANCHOR]] + output.first_tap + output.dilation * np.arange(output.taps)
    if output.padding == "wrap":
        return np.asarray(first + (wanted - first) % (last + 1 - first))
    nearest: Integers = wanted.clip(first, last)
    return nearest if output.padding == "repeat" else np.where(wanted == nearest, nearest, -1)


def _taps(output: OutputSpec, destination: Destination) -> rows.Taps:
    span = (destination.taps or output.taps, output.first_tap, output.dilation)
    return *span, _PADDINGS[output.padding], output.every, output.addressing in ("sequence", "tokens")


class CpuGather:
    """Finds a run's samples once, then writes one output after another."""

    def __init__(self, spec: GatherSpec, anchors: Anchors, lookups: Lookups) -> None:
        self._spec, self._anchors = spec, anchors
        self._lookups = [_NO_LOOKUP if each is None else each for each in lookups]
        # Those that others are normalised like come first.
        self._order = sorted(range(len(lookups)), key=lambda number: spec.outputs[number].moments != number)

    def fill(self, tracks: TrackArrays, epoch: int, run: BatchRun, destinations: Sequence[Destination]) -> None:
        outputs, spans = self._spec.outputs, gather.locate(self._spec, self._anchors, epoch, run)
        moments = dict[int | None, NDArray[np.float32]]()
        for number in self._order:
            output, lookup, destination = outputs[number], self._lookups[number], destinations[number]
            source = None if output.stored is None else flat_view(tracks[output.track])
            if finds_moments := output.moments == number:
                moments[number] = np.empty((len(spans), 2, output.width), np.float32)
            used = moments.get(output.moments, np.empty((0, 2, output.width), np.float32))
            if output.encoding == "values":
                self._write_values(output, source, destination, spans, lookup, epoch, used, finds_moments)
            elif not len(lookup) and source is not None and output.encoding in ("index", "one_hot"):
                _write_classes(output, source, destination, spans)
            else:
                values = _small_output(output, source, spans, lookup, _taps(output, destination), used)
                values = values.reshape(run.batches, run.rows, -1)
                strides = np.array([destination.pitch, values.shape[2], 1]) * destination.memory.itemsize
                as_strided(destination.memory, values.shape, strides.tolist())[...] = values

    def _dropout(self, output: OutputSpec, epoch: int, real: Any) -> Dropout:
        first_element = 8 * STREAM_COUNTERS * output.stream
        return output.dropout_threshold, real(output.dropout_scale), np.uint64(self._spec.seed), epoch, first_element

    def _write_values(
        self,
        output: OutputSpec,
        source: Array,
        destination: Destination,
        spans: Spans,
        lookup: Integers,
        epoch: int,
        moments: NDArray[np.float32],
        finds_moments: bool,
    ) -> None:
        arrays = (source, flat_view(destination.memory), destination.pitch, spans)
        real = np.float64 if output.dtype == "float64" else np.float32
        if not len(lookup) and output.moments is None:
            window = (output.width, output.taps, output.first_tap, output.dilation, _PADDINGS[output.padding])
            gather.copy_windows(*arrays, window, output.channels_first, self._dropout(output, epoch, real))
            return
        dropouts = _NO_DROPOUT, self._dropout(output, epoch, real)
        if output.drops_first:
            dropouts = self._dropout(output, epoch, np.float32), (0, real(1), *_NO_DROPOUT[2:])
        form = (_taps(output, destination), float(output.pad), output.channels_first)
        rows.copy_rows(*arrays, lookup, *form, dropouts, moments, finds_moments, output.scales)

    def position_copies(self, rows: int) -> int:
        return 1

    def fill_next(
        self, tracks: TrackArrays, position: Array, run: BatchRun, destinations: Sequence[Destination]
    ) -> None:
        epoch, place = position[0].tolist()
        self.fill(tracks, epoch, run._replace(place=place + run.place), destinations)
        more = place + 2 * run.step <= self._anchors.count
        position[0] = (epoch, place + run.step) if more else ((epoch + 1) % EPOCH_LIMIT, 0)


def _write_classes(output: OutputSpec, source: Array, destination: Destination, spans: Spans) -> None:
    arrays = (source, flat_view(destination.memory), destination.pitch, spans)
    arguments = (*arrays, output.taps, output.first_tap, output.dilation)
    if output.encoding == "index":
        gather.write_indices(*arguments)
    else:
        gather.write_one_hot(*arguments, output.width, output.channels_first)


def _small_output(
    output: OutputSpec, source: Array, spans: Spans, lookup: Integers, taps: rows.Taps, moments: NDArray[np.float32]
) -> NDArray[Any]:
    """With a row for each sample."""
    if output.encoding == "mean":
        return np.tile(moments[:, 0], output.taps)
    if output.encoding == "scale":
        return np.tile(1 / moments[:, 1] if output.scales else np.ones_like(moments[:, 1]), output.taps)
    if output.encoding in ("mask", "lengths"):
        (first, stop), tap = rows.real_ranges(spans, lookup, taps)[..., None], np.arange(taps[0], dtype=np.int32)
        return np.asarray((first <= tap) & (tap < stop) if output.encoding == "mask" else stop - first)
    outside = int(output.pad) if output.addressing == "tokens" and output.encoding == "index" else IGNORED_LABEL
    classes = rows.tap_rows(spans, lookup, taps)
    is_read = classes >= 0
    if source is not None:
        classes[is_read] = source[classes[is_read]]
    classes[~is_read] = outside
    if output.encoding == "index":
        return np.asarray(classes)
    numbers = np.arange(output.width)
    return np.asarray(classes[:, None] == numbers[:, None] if output.channels_first else classes[..., None] == numbers)
