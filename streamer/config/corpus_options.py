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

    classes: Any = Field(
        None,
        description="A count, a list of names, or a file of names; `sorted` infers the names. "
        "By default the highest id + 1.",
    )
    length_tolerance: Count = Field(
        0, description="Frames and labels whose lengths differ by no more are cut to the shorter."
    )
    label_trim: tuple[Count, Count] = Field(
        (0, 0), description="Labels dropped at the start and the end of each sequence, before that."
    )
    on_error: Literal["raise", "skip"] = Field(
        "raise", description="`skip` leaves a faulty sequence out, at `open` or at `load`."
    )

    missing: Literal["raise", "split"] = Field(
        "raise",
        description="`split` cuts a sequence at frames that have an empty cell, NaN or no label, and leaves those out. "
        "The frames are then read once more, at `open`.",
    )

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
    frames: Any = Field(description="A file, folder, glob, URL or list of them. The content decides the format.")
    labels: Any = Field(
        None,
        description="Files like `frames`, or a mapping by id. Per frame: class ids, class names or floats. "
        "Or one class a sequence.",
    )
    speakers: Any = Field(
        None, description="A `utt2spk` file, or a mapping from id to speaker. By default that of a Kaldi data folder."
    )
    key: str | None = Field(None, description="The dataset, group or array of the frames in HDF5, MATLAB or npz.")
    label_key: str | None = Field(None, description="The same for the labels.")
    columns: tuple[Column, ...] | None = Field(
        None,
        description="A table's features, in this order: names, or places counted from 0. "
        "By default its numeric columns, less the id and the label.",
    )
    label_column: Column | tuple[Column, ...] | None = Field(
        None,
        description="The column of labels in the tables of `labels`, or else in those of `frames`. "
        "A list of several gives dense targets.",
    )
    id_column: Column | None = Field(
        None, description="The column that tells which sequence a row belongs to. By default a table is one sequence."
    )
    frame_period: Real | None = Field(
        None,
        ge=1e-9,
        le=1e9,
        description="Seconds from one frame to the next, for labels with times. "
        "By default as in the HTK header, else 0.01.",
    )
    follow_links: bool = Field(
        False, description="Read HDF5 data that lies in other files: external links and storage, and virtual datasets."
    )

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
