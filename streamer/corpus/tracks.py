"""A corpus's named arrays, each with some rows for every sequence."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from streamer.errors import examples
from streamer.formats import Records
from streamer.formats.hdf5.pages import PagedRows, blocks_of
from streamer.io.runs import join_runs

Integers = NDArray[np.int64]


@dataclass(kw_only=True)
class TrackLayout:
    """How a track's rows go with the frames of its sequences."""

    # With `sequence`, each has one row. With `token`, each has rows of its own, which no frame belongs to.
    per: Literal["frame", "sequence", "token"] = "frame"
    # Frame f of a sequence has the row (f + phase) // every. A phase is 0 unless the sequence's start was cut off.
    every: int = 1
    phases: Integers | None = None

    @property
    def is_aligned(self) -> bool:
        """Whether it has a row for each frame."""
        return self.per == "frame" and self.every == 1

    @property
    def row_noun(self) -> str:
        """What a message calls one of its rows."""
        return "frame" if self.is_aligned else "row"

    def phases_of(self, sequences: Integers) -> Integers:
        return np.zeros(len(sequences), np.int64) if self.phases is None else self.phases[sequences]

    def _rows_for(
        self, sequences: Integers, start: Integers | int, frames: Integers, lengths: Integers
    ) -> tuple[Integers, Integers]:
        if self.per != "frame":
            return np.zeros(len(sequences), np.int64), lengths
        first = start + self.phases_of(sequences)
        return first // self.every, (first + frames - 1) // self.every + 1 - first // self.every

    def _phases_after(self, sequences: Integers, start: Integers | int) -> Integers | None:
        return (self.phases_of(sequences) + start) % self.every if self.every > 1 else None


@dataclass
class FileTrack(TrackLayout):
    """Floats that stay in their files, or in the user's arrays, until they are loaded."""

    records: Records
    # Of tables: the names of the features, and the reason for each column that was left out.
    columns: tuple[str, ...] | None = None
    skipped_columns: dict[str, str] = field(default_factory=dict)
    # Each sequence's first row, then the number of rows.
    starts: Integers = field(init=False)

    num_classes = class_names = None

    def __post_init__(self) -> None:
        self.starts = self.records.starts

    @property
    def dim(self) -> int:
        return int(self.records.table["width"][0])

    def rows_for(self, sequences: Integers, start: Integers | int, frames: Integers) -> tuple[Integers, Integers]:
        """The first of the rows that go with some frames of each sequence, and their number."""
        return self._rows_for(sequences, start, frames, self.records.rows[sequences])

    def take(self, sequences: Integers, start: Integers | int, frames: Integers) -> Self:
        records = self.records.take(sequences, *self.rows_for(sequences, start, frames))
        return replace(self, records=records, phases=self._phases_after(sequences, start))


@dataclass
class HostTrack(TrackLayout):
    """Values that the host reads and checks: classes, dense labels and the calendar. A pack's stay in their file."""

    # Sequence after sequence: class ids (rows,) as int16 if they fit, else int32; or float32 (rows, dim).
    values: NDArray[Any] | PagedRows
    starts: Integers
    num_classes: int | None = None
    class_names: tuple[str, ...] | None = None
    # Of `labels`: whether each sequence was given one label, which is held once for each of its frames.
    is_repeated: bool = False
    # The class that stands for every name that isn't one.
    unknown: str | None = None

    @property
    def dim(self) -> int:
        return 1 if self.num_classes else int(self.values.shape[1])

    def rows_for(self, sequences: Integers, start: Integers | int, frames: Integers) -> tuple[Integers, Integers]:
        return self._rows_for(sequences, start, frames, self.starts[sequences + 1] - self.starts[sequences])

    @property
    def peak(self) -> float:
        """Of floats: no magnitude is larger."""
        values = self.values
        return values.peak if isinstance(values, PagedRows) else max(float(values.max()), -float(values.min()))

    def blocks(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """All the rows, a few at a time, each block with its first row's place."""
        return blocks_of(self.values)

    def changes(self) -> Integers:
        """The rows whose class isn't that of the row before."""
        found, last = [np.zeros(0, np.int64)], None
        for at, block in self.blocks():
            found.append(at + np.flatnonzero(np.diff(block, prepend=block[:1] if last is None else last)))
            last = block[-1:]
        return np.concatenate(found)

    def rows_in(self, sequences: Integers, start: Integers | int, rows: Integers) -> NDArray[Any]:
        """`rows` rows from row `start` of each sequence, joined. One unbroken run isn't copied."""
        first = self.starts[sequences] + start
        if isinstance(self.values, PagedRows):
            return np.asarray(self.values.take(first, rows))
        return join_runs(self.values, first, rows)

    def take(self, sequences: Integers, start: Integers | int, frames: Integers) -> Self:
        first, rows = self.rows_for(sequences, start, frames)
        values, phases = self.values, self._phases_after(sequences, start)
        if isinstance(values, PagedRows):
            values = values.take(self.starts[sequences] + first, rows)
        else:
            values = self.rows_in(sequences, first, rows)
        return replace(self, values=values, starts=np.append(0, np.cumsum(rows)), phases=phases)


Track = FileTrack | HostTrack


def feature_names(track: Track) -> tuple[str, ...] | None:
    """None unless each has its own: a column of lists, or an array in a list of keys, may hold several features."""
    return track.columns if isinstance(track, FileTrack) and len(track.columns or ()) == track.dim else None


def describe_columns(name: str, track: Track, places: Iterable[int]) -> str:
    """For a message. Columns that a transform added, and those of arrays, go by their places."""
    names = feature_names(track)
    columns = [names[place] if names and place < len(names) else place for place in places]
    of_track = f" of the track {name!r}" * (name != "frames")
    return f"column{'s' * (len(columns) > 1)} {examples(columns, 5)}{of_track}"


@dataclass(frozen=True)
class TrackInfo:
    """What `corpus.tracks` tells of a track. `dim` is 1 for classes."""

    dim: int
    per: Literal["frame", "sequence", "token", "event"]
    every: int
    num_classes: int | None
    class_names: Sequence[str] | None = field(repr=False)

    @classmethod
    def of(cls, track: Track) -> Self:
        per = "sequence" if isinstance(track, HostTrack) and track.is_repeated else track.per
        names = None if track.class_names is None else list(track.class_names)
        return cls(track.dim, per, track.every, track.num_classes, names)
