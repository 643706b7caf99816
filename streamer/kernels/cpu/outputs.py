"""Writes the outputs of a run of batches on the CPU. cuda/outputs.cuh is its twin.

Plain windows have kernels of their own. All others go through a matrix that has the row of every tap.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from streamer.device import Array
from streamer.kernels.cpu import gather
from streamer.kernels.cpu.gather import ANCHOR, FIRST_FRAME, IGNORED_LABEL, LAST_FRAME, TABLE_ROW, Dropout, Spans
from streamer.kernels.cpu.numbers import flat_view
from streamer.kernels.interface import (
    STREAM_COUNTERS,
    Destination,
    GatherSpec,
    LookupColumn,
    Lookups,
    OutputSpec,
    TrackArrays,
)
from streamer.sampling import Anchors, BatchRun
from streamer.sampling.cursor import EPOCH_LIMIT

Integers = NDArray[np.int64]

_PADDINGS = {"repeat": gather.REPEAT, "zero": gather.ZERO, "nan": gather.NOT_A_NUMBER}
_NO_DROPOUT: Dropout = (0, np.float32(1), np.uint64(0), 0, 0)


def tap_frames(output: OutputSpec, spans: Spans) -> tuple[Integers, Integers]:
    """The frame that each tap reads, or -1 for a pad; and its side: -1 before the sequence, 0 inside, 1 after it."""
    first, last = spans[:, [FIRST_FRAME]], spans[:, [LAST_FRAME]]
    wanted = spans[:, [ANCHOR]] + output.first_tap + output.dilation * np.arange(output.taps)
    nearest = wanted.clip(first, last)
    sides = np.sign(wanted - nearest)
    if output.padding == "wrap":
        return first + (wanted - first) % (last + 1 - first), sides
    return nearest if output.padding == "repeat" else np.where(sides, -1, nearest), sides


def _tap_rows(
    output: OutputSpec, spans: Spans, lookup: Integers | None, taps: int
) -> tuple[Integers, NDArray[np.bool_]]:
    """The row that each tap reads, or -1 for a pad; and whether it lies inside the sequence."""
    frames, sides = tap_frames(output, spans)
    if lookup is None:
        return frames, sides == 0
    entries = lookup[spans[:, TABLE_ROW]]
    if output.addressing == "shifted":
        columns = np.array([LookupColumn.SHIFT_BEFORE, LookupColumn.SHIFT, LookupColumn.SHIFT_AFTER])
        shifts = np.take_along_axis(entries, columns[sides * (output.padding == "wrap") + 1], axis=1)
        # In a streamed chunk, a real frame may have a negative number until it is shifted.
        is_read = (sides == 0) | (output.padding in ("repeat", "wrap"))
        return np.where(is_read, (frames + shifts) // output.every, -1), sides == 0
    inside = np.arange(taps) < entries[:, [LookupColumn.LENGTH]]
    return np.where(inside, entries[:, [LookupColumn.SHIFT]] + np.arange(taps), -1), inside


class CpuGather:
    """Finds a run's samples once, then writes one output after another."""

    def __init__(self, spec: GatherSpec, anchors: Anchors, lookups: Lookups) -> None:
        self._spec, self._anchors, self._lookups = spec, anchors, lookups

    def fill(self, tracks: TrackArrays, epoch: int, run: BatchRun, destinations: Sequence[Destination]) -> None:
        outputs, spans = self._spec.outputs, gather.locate(self._spec, self._anchors, epoch, run)
        moments = {}
        for number, output in enumerate(outputs):
            if output.moments == number:
                rows, inside = _tap_rows(output, spans, self._lookups[number], output.taps)
                arrays = flat_view(tracks[output.track]), spans, np.where(inside, rows, -1)
                dropout = self._dropout(output, epoch, np.float32) if output.drops_first else _NO_DROPOUT
                moments[number] = gather.window_moments(*arrays, output.width, dropout)
        for output, lookup, destination in zip(outputs, self._lookups, destinations, strict=True):
            source = None if output.stored is None else flat_view(tracks[output.track])
            no_moments = np.empty((0, 2, output.width), np.float32)
            used = no_moments if output.moments is None else moments[output.moments].copy()
            used[:, 1] = used[:, 1] if output.scales else 1
            if output.encoding == "values":
                self._write_values(output, source, destination, spans, lookup, epoch, used)
            elif lookup is None and source is not None and output.encoding in ("index", "one_hot"):
                _write_classes(output, source, destination, spans)
            else:
                values = _small_output(output, source, spans, lookup, destination.taps or output.taps, used)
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
        lookup: Integers | None,
        epoch: int,
        moments: NDArray[np.float32],
    ) -> None:
        arrays = (source, flat_view(destination.memory), destination.pitch, spans)
        real = np.float64 if output.dtype == "float64" else np.float32
        if lookup is None and output.moments is None:
            window = (output.width, output.taps, output.first_tap, output.dilation, _PADDINGS[output.padding])
            gather.copy_windows(*arrays, window, output.channels_first, self._dropout(output, epoch, real))
            return
        dropouts = _NO_DROPOUT, self._dropout(output, epoch, real)
        if output.drops_first:
            dropouts = self._dropout(output, epoch, np.float32), (0, real(1), *_NO_DROPOUT[2:])
        rows = _tap_rows(output, spans, lookup, destination.taps or output.taps)[0]
        gather.copy_rows(*arrays, rows, output.pad, output.channels_first, dropouts, moments)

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
    output: OutputSpec, source: Array, spans: Spans, lookup: Integers | None, taps: int, moments: NDArray[np.float32]
) -> NDArray[Any]:
    """With a row for each sample."""
    if output.encoding in ("mean", "scale"):
        return np.tile(moments[:, 0] if output.encoding == "mean" else 1 / moments[:, 1], taps)
    rows, inside = _tap_rows(output, spans, lookup, taps)
    if output.encoding in ("mask", "lengths"):
        return inside if output.encoding == "mask" else np.asarray(inside.sum(axis=1))
    outside = int(output.pad) if output.addressing == "tokens" and output.encoding == "index" else IGNORED_LABEL
    classes, is_read = np.full(rows.shape, outside), rows >= 0
    classes[is_read] = rows[is_read] if source is None else source[rows[is_read]]
    if output.encoding == "index":
        return classes
    numbers = np.arange(output.width)
    return np.asarray(classes[:, None] == numbers[:, None] if output.channels_first else classes[..., None] == numbers)
