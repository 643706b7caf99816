"""The options of `Corpus.open` and `Corpus.from_arrays`."""

import os
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, StrictInt, StrictStr, ValidationInfo, field_validator, model_validator

from streamer.config.options import MAX_CLASSES, Count
from streamer.config.validation import Options, Real, is_whole
from streamer.text import as_name

Column = StrictStr | StrictInt


def _paths(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Iterable) and not isinstance(value, Mapping | np.ndarray):
        entries = tuple(value)
        if entries and all(isinstance(entry, str | os.PathLike) for entry in entries):
            return tuple(map(os.fsdecode, entries))
        if not entries:
            raise ValueError("the list of paths is empty")
    raise ValueError(
        f"expected a file, folder, glob or list of them, found {type(value).__name__}. "
        "For data in memory, use Corpus.from_arrays"
    )


class JoinOptions(Options):
    """What `Corpus.open` and `Corpus.from_arrays` have in common."""

    classes: Any = None
    """The classes, as a count such as `40`, a list of names such as `[sil, aa]`, or a file of names. `sorted` takes the
    names that occur in the labels, in sorted order. By default the count is the highest class id plus 1."""
    length_tolerance: Count = 0
    """With `2`, a sequence of 100 frames and 98 labels is cut to 98. If the lengths differ by more than this number,
    the sequence is faulty."""
    label_trim: tuple[Count, Count] = (0, 0)
    """`[1, 2]` drops the first label and the last two of each sequence. This happens before the lengths are
    compared."""
    on_error: Literal["raise", "skip"] = "raise"
    """`raise` stops at the first faulty sequence. `skip` leaves such sequences out with a warning, whether `open` or
    `load` finds them."""

    missing: Literal["raise", "split"] = "raise"
    """What to do with a frame that has an empty cell, a NaN or no label. `raise` treats its sequence as faulty. `split`
    leaves the frame out and cuts the sequence there, for which `open` reads all the frames once more."""

    @field_validator("classes")
    @classmethod
    def _check_classes(cls, value: Any) -> int | str | tuple[str, ...] | None:
        if value is None:
            return None
        value = int(value) if isinstance(value, str) and value.isdecimal() else value
        if isinstance(value, str | os.PathLike):
            return os.fsdecode(value)
        if is_whole(value):
            if not 1 <= value <= MAX_CLASSES:
                raise ValueError(f"expected a count from 1 to {MAX_CLASSES:,}, found {value}")
            return int(value)
        if isinstance(value, Iterable) and not isinstance(value, Mapping | set | frozenset | bytes):
            names = tuple(value)
            if any(name is None for name in names):
                raise ValueError("a name is missing. In YAML, put the name null in quotes")
            for name in names:
                if np.iterable(name) and not isinstance(name, str | bytes):
                    raise ValueError(
                        f"expected a name, found {reprlib.repr(name)}. In YAML, put a name with : or [ in quotes"
                    )
            return tuple(map(as_name, names))
        raise ValueError(f"expected a count, a list of names or a file of names, found {value!r}")


class CorpusOptions(JoinOptions):
    """Where a corpus's frames, labels and speakers are, and how to read them."""

    frames: Any
    """Where the frames are, such as `feats.scp` or `runs/*.npy`. Give a file, a folder, a glob, a URL or a list of
    them. The format is detected from the content."""
    labels: Any = None
    """Where the labels are, given like `frames`, or a mapping from sequence id to labels. Each frame has a class id, a
    class name or a row of floats. A sequence may instead have one class for all its frames."""
    speakers: Any = None
    """A `utt2spk` file, or a mapping from sequence id to speaker. If `frames` is a Kaldi data folder, its `utt2spk` is
    the default."""
    key: str | None = None
    """The name of the dataset, group or array that holds the frames in an HDF5, MATLAB or npz file."""
    label_key: str | None = None
    """The name of the dataset, group or array that holds the labels in such a file."""
    columns: tuple[Column, ...] | None = None
    """The columns of a table that are the features, such as `[x, y]` or `[0, 2]`, in that order. Numbers count from 0.
    By default all numeric columns are used, except the id and the label."""
    label_column: Column | tuple[Column, ...] | None = None
    """The column that holds the labels. It is looked for in the tables of `labels`, or in those of `frames` if `labels`
    isn't given. A list of several columns gives dense targets."""
    id_column: Column | None = None
    """The column that says which sequence each row belongs to. By default a whole table is one sequence."""
    frame_period: Real | None = Field(None, ge=1e-9, le=1e9)
    """The seconds from one frame to the next, which place labels that have times. By default the period comes from the
    HTK header, or is 0.01 if there is none."""
    follow_links: bool = False
    """Whether to read HDF5 data that lies in other files, through external links, external storage or virtual
    datasets."""

    @field_validator("columns", "label_column", "id_column", mode="before")
    @classmethod
    def _check_columns(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None:
            return None
        is_list = np.iterable(value) and not isinstance(value, str | bytes | Mapping | set | frozenset)
        entries = tuple(value) if is_list and info.field_name != "id_column" else (value,)
        for entry in entries or [value]:
            if not (isinstance(entry, str) or (is_whole(entry) and entry >= 0)):
                raise ValueError(f"expected a column's name, or its place counted from 0, found {reprlib.repr(entry)}")
        if len(set(entries)) < len(entries):
            raise ValueError("a column is named twice")
        entries = tuple(str(entry) if isinstance(entry, str) else int(entry) for entry in entries)
        return entries if len(entries) > 1 or info.field_name == "columns" else entries[0]

    @field_validator("frames")
    @classmethod
    def _check_frames(cls, value: Any) -> Any:
        return _paths(value)

    @field_validator("labels", "speakers")
    @classmethod
    def _check_files_or_mapping(cls, value: Any) -> Any:
        return value if value is None or isinstance(value, Mapping) else _paths(value)

    @model_validator(mode="after")
    def _need_labels_for_their_key(self) -> Self:
        if self.label_key is not None and self.labels is None:
            raise ValueError("label_key needs `labels`, which may name the frames' own file")
        return self
