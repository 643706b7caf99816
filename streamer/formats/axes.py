"""`time_axis`: arrays of features by time, and arrays whose first axis counts sequences."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.arrays import Raw
from streamer.formats.limits import check_shape
from streamer.formats.records import Codec, Record, Records, ScanRequest
from streamer.io.files import FileSession

# Sequences that all have at least so many features, and so many times more features than frames, may lie on their side.
_WIDE, _WIDE_RATIO = 500, 10


@dataclass(frozen=True)
class _Reordered(Codec):
    """Reads an array of three axes as the frames of one sequence after another."""

    stored: Record
    shape: tuple[int, ...]
    time_axis: int

    @property
    def seekable(self) -> bool:  # type: ignore[override]
        codec = self.stored.codec
        return codec.seekable and not codec.column_major and self.stored.rows == self.shape[0] > 1

    @property
    def is_costly(self) -> bool:
        return not self.seekable or self.stored.codec.is_costly

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        length = self.shape[self.time_axis]
        first, last = (start // length, -(-stop // length)) if self.seekable else (0, self.stored.rows)
        frames = self._frames(self.stored.codec.read(session, self.stored, first, last))
        return frames[start - first * length : stop - first * length]

    def blocks(self, session: FileSession, record: Record) -> Iterator[NDArray[Any]]:
        if self.stored.rows != self.shape[0]:
            return super().blocks(session, record)
        return map(self._frames, self.stored.codec.blocks(session, self.stored))

    def _frames(self, rows: NDArray[Any]) -> NDArray[Any]:
        is_reversed = self.stored.codec.column_major and self.stored.rows == self.shape[0]
        sequences = rows.reshape((-1, *self.shape[1:]), order="F" if is_reversed else "C")
        return np.moveaxis(sequences, self.time_axis, 1).reshape(-1, self.shape[3 - self.time_axis])


def counts_sequences(shape: tuple[int, ...], request: ScanRequest) -> bool:
    """Whether the first axis does. Beside such frames, a matrix is sequences by time."""
    is_by_frame = request.beside_trials and request.per == "frame" and len(shape) == 2 and shape[1] > 1
    return bool(request.time_axis) and (len(shape) == 3 or is_by_frame)


def as_frames(stored: Record, shape: tuple[int, ...], request: ScanRequest) -> Record:
    """The record of a whole array with a row a frame. If it has several sequences, they lie end to end."""
    axis = request.time_axis
    request.report.used.add("time_axis")
    if not axis:
        return stored
    if counts_sequences(shape, request):
        return _reordered(stored, shape, axis) if len(shape) == 3 else _reordered(stored, (*shape, 1), 1)
    is_vector = len(shape) < 2 or (request.role == "labels" and stored.width == 1)
    if is_vector or request.beside_trials or request.per == "sequence":
        check_shape(stored.rows, stored.width)
        return stored
    if axis == 2:
        raise DataError(f"time_axis=2 needs three axes, but the array has shape {shape}. For features by time, give 1")
    if codec := stored.codec.transposed():
        return Record.whole(stored.id, stored.file, codec, stored.offset, shape[::-1])
    return _reordered(stored, (1, *shape), 2)


def _reordered(stored: Record, shape: tuple[int, ...], axis: int) -> Record:
    is_in_order = axis == 1 and isinstance(stored.codec, Raw) and not stored.codec.column_major
    codec = stored.codec if is_in_order else _Reordered(stored._replace(id=""), shape, axis)
    return Record.whole(stored.id, stored.file, codec, stored.offset, (shape[0] * shape[axis], shape[3 - axis]))


def trials(frames: Record, count: int, prefix: str, request: ScanRequest) -> list[Record]:
    """The `count` equally long sequences that lie end to end in `frames`."""
    if not frames.rows:
        return [frames]
    length, request.report.has_trials = frames.rows // count, True
    request.report.pieces[frames.id] = {f"{prefix}{number}": length for number in range(count)}
    return [frames._replace(id=f"{prefix}{number}", first_row=number * length, rows=length) for number in range(count)]


def note_wide_arrays(records: Records, request: ScanRequest) -> None:
    if request.time_axis is not None or "time_axis" not in request.report.used or not records.rows.any():
        return
    longest = records[int(records.rows.argmax())]
    if longest.width >= max(_WIDE, _WIDE_RATIO * longest.rows):
        request.report.notes["time_axis"] = (
            f"{longest.file.path}: read an array of shape {longest.rows, longest.width} with a row a frame. "
            "If it is features by time, give time_axis=1. If not, time_axis=0 says so."
        )
