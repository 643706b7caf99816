"""The reader protocol: what a format reports about a file, and the table that holds it."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.labels import LabelContext, Labels, checked_text
from streamer.formats.limits import check_shape
from streamer.formats.names import names_at
from streamer.formats.parts_table import PartsTable
from streamer.formats.timeline import Timeline
from streamer.io.files import File, FileSession

# A name in the header, or a place counted from 0.
Column = str | int


class Header(NamedTuple):
    """What a recording's header says of all its channels."""

    seconds: float
    rates: tuple[float, ...]
    # Empty for audio.
    names: tuple[str, ...]
    start: datetime | None = None


@dataclass
class ScanReport:
    """What the scanned files tell besides their records."""

    # The options that some file had a use for.
    used: set[str] = field(default_factory=set)
    # Of the first table, which the others must match; or the keys of arrays that are joined side by side.
    columns: tuple[str, ...] | None = None
    # With the reason for each.
    skipped_columns: dict[str, str] = field(default_factory=dict)
    # Guesses that the user should hear of: the first of each kind.
    notes: dict[str, str] = field(default_factory=dict)
    # What to say if the frames turn out faulty, where the likely cause is that `key` chose several kinds of array.
    key_advice: str | None = None
    # For when the user gives no `classes` or `speakers`.
    classes: int | tuple[str, ...] | None = None
    speaker_files: list[str] = field(default_factory=list)
    # What packs bring along: speakers by id, and labels.
    speakers: dict[str, str] = field(default_factory=dict)
    label_files: list[str] = field(default_factory=list)
    # The `PackExtras` of each pack, by path.
    packs: dict[str, Any] = field(default_factory=dict)
    # Whether the labels are from packs that were given one for each sequence.
    are_labels_repeated: bool | None = None
    # The files that the scan reached but that hold no record, such as lists and faulty files.
    other_files: list[str] = field(default_factory=list)
    # A file's only array may go by its own name or by the file's. This is the one that it didn't get.
    other_ids: dict[str, str] = field(default_factory=dict)
    # The arrays and tables that were cut into sequences: by the id of the whole, the rows of each piece by its id.
    pieces: dict[str, dict[str, int]] = field(default_factory=dict)
    # Whether the first axis of some array counted its sequences.
    has_trials: bool = False
    # Frames a second, if the files say.
    rate: float | None = None
    # With `time_column`: the times of each table, and the seconds from which an interval is a gap, if any is.
    timelines: dict[File, Timeline] = field(default_factory=dict)
    least_gap: float | None = None
    # The times of the labels' tables.
    label_timelines: dict[File, Timeline] = field(default_factory=dict)
    # The further files of each partitioned Parquet folder that is read as one table, by the path of its first.
    later_parts: dict[str, list[str]] = field(default_factory=dict)
    # The files that are recordings, each with the names of its chosen channels if it has any.
    recordings: dict[File, tuple[str, ...] | None] = field(default_factory=dict)
    # By path, also of those that are faulty for their channels or rates.
    headers: dict[str, Header] = field(default_factory=dict)
    # By a chosen channel's name: its unit in the first file that has one, and that file's path.
    units: dict[str | None, tuple[str, str]] = field(default_factory=dict)
    # The name of the recording that each line of `segments` or of a manifest is a part of, by id.
    segments: dict[str, str] = field(default_factory=dict)
    # The `Annotations` of files that were scanned for labels or events.
    annotations: list[Any] = field(default_factory=list)
    # The files that `exclude` left out.
    excluded: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ScanRequest:
    """What the caller wants from the files that it scans."""

    role: Literal["frames", "labels", "events", "stats"]
    key: str | None = None
    columns: tuple[Column, ...] | None = None
    label_column: Column | tuple[Column, ...] | None = None
    id_column: Column | None = None
    time_column: Column | None = None
    time_gaps: Literal["raise", "ignore"] = "raise"
    time_axis: int | None = None
    ends: str | tuple[str, ...] | None = None
    # Whether the first axis of the frames' arrays counts sequences, so that it does here too.
    beside_trials: bool = False
    missing_values: tuple[float | str, ...] = ()
    header: Literal["infer"] | tuple[int, ...] | None = "infer"
    skip_rows: int | tuple[int, ...] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    mono: bool = False
    resample: float | None = None
    label_fill: str | None = None
    exclude: tuple[str, ...] = ()
    # If the labels lie in other files, a table may lack the columns that are meant for those.
    labels_apart: bool = False
    follow_links: bool = False
    # Whether missing values are passed on, as NaN or an empty name. Otherwise they are faults.
    keeps_missing: bool = False
    # The names that `classes` declares, with composed accents. They are labels, whatever else they look like.
    class_names: frozenset[str] = frozenset()
    # For labels: the frames of each id, and the files that hold frames and nothing else.
    lengths: Mapping[str, int] = field(default_factory=dict)
    frame_files: frozenset[str] = frozenset()
    # Whether a pack gives one record for all its sequences, which `report.packs` then describes.
    takes_whole_packs: bool = False
    # Whether other files are opened with this one, so that made-up ids must differ from theirs.
    among_files: bool = False
    # Whether some of the label files are named after sequences.
    file_a_sequence: bool = False
    # Of a track other than the frames and the labels: its name, and what its rows go with. Its role is `labels` if it
    # has classes.
    track: str | None = None
    per: Literal["frame", "sequence", "token"] = "frame"
    # The columns that tracks name, which are no features by default.
    track_columns: tuple[Column, ...] = ()
    report: ScanReport = field(default_factory=ScanReport)
    # The text tables that gave frames, by path, so that their labels come from the same rows.
    tables: dict[str, Any] = field(default_factory=dict)
    # The members of each HDF5 file by its path, so that it is walked once for all keys, labels and tracks.
    listings: dict[str, tuple[FileSession, File, Any]] = field(default_factory=dict)

    @property
    def end_names(self) -> tuple[str, ...]:
        return (self.ends,) if isinstance(self.ends, str) else self.ends or ()

    @property
    def layout_options(self) -> set[str]:
        """Those that are given, of the options that only text tables have."""
        names = ("header", "skip_rows", "delimiter", "encoding")
        return {name for name in names if getattr(self, name) != getattr(ScanRequest, name)}

    @property
    def key_option(self) -> str:
        return "label_key" if self.role in ("labels", "events") and self.track is None else "key"


# What `Codec.blocks` decodes at a time.
BLOCK_BYTES = 256 << 10


class DamagedError(DataError):
    """A record's end can't be found, so neither can the records after it."""


@contextmanager
def reporting(problem: str, errors: tuple[type[Exception], ...] = (DataError,)) -> Iterator[None]:
    """Puts `problem` before an error's message. Where `errors` are a library's, ours pass unchanged."""
    try:
        yield
    except errors as error:
        if isinstance(error, DataError) and DataError not in errors:
            raise
        raise DataError(f"{problem}: {error}") from None


class ByteLayout(IntEnum):
    """Byte layouts that the kernels decode, so that a file's bytes can go to the device as they are."""

    NONE = -1
    FLOAT32 = 0
    KALDI_CM = 1
    KALDI_CM2 = 2
    KALDI_CM3 = 3
    PCM16 = 4
    FLOAT16 = 5
    BFLOAT16 = 6


class Codec:
    """Reads the records of one encoding. Equal codecs are stored once."""

    byte_layout = ByteLayout.NONE
    # Whether a few rows can be read without decoding the whole record.
    seekable = True
    # Whether the first axis varies fastest, which also orders the columns of an array that has three.
    column_major = False
    # Text has no types: its integers may be class names.
    is_text = False
    # Of labels: whether they are pairs of a class and a weight, and whether their ids are patterns for paths.
    is_sparse = False
    has_patterns = False
    # Of tokens: whether they are cut already.
    is_tokenized = False
    # Of labels: whether only its place tells a header from the first of them.
    may_hide_header = False
    # Seconds from one frame to the next, if the file says.
    period: float | None = None
    # Whether decoding takes much longer than reading, and lets go of the GIL, so that it is worth all cores.
    decodes_in_parallel = False
    # Whether it is audio whose samples are multiples of 2 ** -15, so that 16 bits hold them.
    is_16_bit = False

    @property
    def is_costly(self) -> bool:
        """Whether reading a few rows takes decoding many more, so that streaming does better with a copy."""
        return not self.seekable

    def transposed(self) -> "Codec | None":
        """One that reads the columns of the same matrix as rows, if that needs no copy of it all."""
        return None

    def read(self, session: FileSession, record: "Record", start: int, stop: int) -> NDArray[Any]:
        """Stored rows `start` to `stop`, as a matrix with every stored column."""
        raise NotImplementedError

    def blocks(self, session: FileSession, record: "Record") -> Iterator[NDArray[Any]]:
        """All stored rows in order. A codec that isn't seekable overrides this if it can do with less memory."""
        yield self.read(session, record, 0, record.stored_rows)

    def read_labels(self, session: FileSession, record: "Record", context: LabelContext) -> Labels:
        return Labels(checked_text(record.read(session)))


class Record(NamedTuple):
    """One sequence: a stored matrix, and the part of it that counts."""

    id: str
    file: File
    codec: Codec
    offset: int
    stored_rows: int
    stored_width: int
    first_row: int
    rows: int
    first_column: int
    width: int

    @classmethod
    def whole(
        cls, id: str, file: File, codec: Codec, offset: int, shape: tuple[int, ...], time_axis: int | None = None
    ) -> Self:
        """A whole array. A vector is one column, and a scalar one row.

        With `time_axis`, the record is yet to go through `axes.as_frames`, and a row may be a flattened matrix.
        """
        if len(shape) > (3 if time_axis else 2):
            advice = "If its first axis counts sequences, open its file with time_axis=1 or 2, whichever is time"
            raise DataError(
                f"expected frames by features, found an array of shape {shape}. "
                + (advice if len(shape) == 3 else "Store one matrix a sequence")
            )
        rows, width = shape if len(shape) == 2 else (shape[0] if shape else 1, math.prod(shape[1:]))
        check_shape(rows, 0 if time_axis else width)
        return cls(id, file, codec, offset, rows, width, 0, rows if width else 0, 0, width)

    @classmethod
    def or_fault(cls, id: str, file: File, codec: Codec, offset: int, shape: tuple[int, ...]) -> "Record | Fault":
        try:
            return cls.whole(id, file, codec, offset, shape)
        except DataError as error:
            return Fault.at(file.path, id, error)

    def read(self, session: FileSession, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        first = self.first_row
        start, stop = first + start, first + (self.rows if stop is None else stop)
        if self.codec.seekable:
            rows = self.codec.read(session, self, start, stop)
        else:
            read_whole = partial(self.codec.read, session, self, 0, self.stored_rows)
            rows = session.keep(self.file, "record", (self.codec, self.offset), read_whole)[start:stop]
        return rows[:, self.first_column : self.first_column + self.width]


class Fault(NamedTuple):
    """A sequence that is there, but can't be read."""

    id: str
    message: str

    @classmethod
    def at(cls, path: str, id: str, problem: object) -> Self:
        return cls(id, f"{path}, sequence {id!r}: {problem}")


class Member(Protocol):
    """A named array of an HDF5 or npz file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """None if it has no values of its own."""

    def record(self, id: str, request: ScanRequest) -> Record:
        """Raises DataError if the array can't be a sequence."""


# By path, such as `utterance/features`.
Members = Mapping[str, Member]


class Format(Protocol):
    """A module or an object that reads one format."""

    @property
    def NAME(self) -> str: ...

    def scan(self, session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
        """The file's records in order, reading as little as it can."""


class SignedFormat(Format, Protocol):
    """A format whose files have a signature."""

    def matches(self, head: bytes) -> bool:
        """Whether a file with these first bytes is of this format."""


# Gives the records of a file that a line of an scp names.
ScanListed = Callable[[File], list[Record | Fault]]

_COLUMNS = np.dtype([(name, np.int64) for name in Record._fields[1:]])
_ROW = struct.Struct(f"{len(Record._fields) - 1}q")


@dataclass
class Records:
    """Many records as columns, so that a million of them are cheap to hold, slice and pickle."""

    ids: Sequence[str]
    files: list[File]
    codecs: list[Codec]
    table: NDArray[np.void] | PartsTable
    faults: dict[str, str] = field(default_factory=dict)
    # The names of the formats that were detected.
    formats: tuple[str, ...] = ()
    # Faults name it, unless it is the frames.
    track: str = "frames"

    @classmethod
    def collect(cls, entries: Iterable[Record | Fault]) -> Self:
        ids: list[str] = []
        files: dict[File, int] = {}
        codecs: dict[Codec, int] = {}
        faults: dict[str, str] = {}
        table, last = bytearray(), None
        for entry in entries:
            if isinstance(entry, Fault):
                faults.setdefault(entry.id, entry.message)
                continue
            # An archive's records share these, and hashing them is a tenth of opening one.
            if last is None or entry.file is not last.file or entry.codec is not last.codec:
                file, codec = files.setdefault(entry.file, len(files)), codecs.setdefault(entry.codec, len(codecs))
                last = entry
            ids.append(entry.id)
            table += _ROW.pack(file, codec, *entry[3:])
        return cls(ids, list(files), list(codecs), np.frombuffer(table, _COLUMNS), faults)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> Record:
        file, codec, *numbers = self.table[index].item()
        return Record(self.ids[index], self.files[file], self.codecs[codec], *numbers)

    @property
    def rows(self) -> NDArray[np.int64]:
        return self.table["rows"]

    @property
    def starts(self) -> NDArray[np.int64]:
        """If they are laid end to end: each one's first row, then the number of rows."""
        return self.table.starts if isinstance(self.table, PartsTable) else np.append(0, np.cumsum(self.rows))

    @property
    def is_16_bit(self) -> bool:
        return all(self.codecs[codec].is_16_bit for codec in np.unique(self.table["codec"]).tolist())

    def byte_layouts(self) -> NDArray[np.int64]:
        return np.take(np.array([codec.byte_layout for codec in self.codecs], np.int64), self.table["codec"])

    def fault(self, index: int, problem: object) -> Fault:
        fault = Fault.at(self[index].file.path, self.ids[index], problem)
        return fault if self.track == "frames" else Fault(fault.id, f"track {self.track!r}: {fault.message}")

    def take(self, indices: NDArray[np.int64], start: NDArray[np.int64] | int, rows: NDArray[np.int64]) -> Self:
        """Some of the records, each cut to `rows` rows from `start`."""
        ids = names_at(self.ids, indices)
        if isinstance(self.table, PartsTable):
            return replace(self, ids=ids, table=self.table.take(indices, start, rows), faults={})
        table = self.table[indices]
        table["first_row"] += start
        table["rows"] = rows
        return replace(self, ids=ids, table=table, faults={})

    def refuse_duplicates(self) -> None:
        distinct = set(self.ids)
        for id in distinct.intersection(self.faults):
            raise DataError(f"duplicate id {id!r}, of which one copy is faulty: {self.faults[id]}")
        if len(distinct) == len(self.ids):
            return
        first: dict[str, int] = {}
        for index, id in enumerate(self.ids):
            if first.setdefault(id, index) != index:
                one, other = self[first[id]], self[index]
                if self.formats and (one.file.path, *one[3:]) == (other.file.path, *other[3:]):
                    raise DataError(f"duplicate id {id!r}: {one.file.path} is listed twice. Name it only once.")
                paths = dict.fromkeys([one.file.path, other.file.path])
                raise DataError(
                    f"duplicate id {id!r} in {' and '.join(paths)}. Give each sequence its own id; "
                    "if each file is one sequence, name its array with `key`."
                )
