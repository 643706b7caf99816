"""The options of `Corpus.open`, `Corpus.load` and `Loader`."""

import os
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, StrictInt, StrictStr, ValidationInfo, field_validator, model_validator

from streamer.config.transforms import Transform
from streamer.config.validation import Integer, Options, Real, plain_number
from streamer.text import as_name

MAX_CLASSES = 1 << 24
# Kernels hold distances from the anchor in 32 bits.
MAX_REACH = 1 << 24

_BYTE_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def _type_name(value: Any) -> Any:
    """Let `numpy.float16` and `torch.float16` stand for their names."""
    return getattr(value, "__name__", str(value)).removeprefix("torch.")


Count = Annotated[Integer, Field(ge=0, lt=1 << 40)]
Column = StrictStr | StrictInt
StoredType = Annotated[Literal["float32", "float16", "bfloat16"], BeforeValidator(_type_name)]
BatchType = Annotated[Literal["float32", "float16", "bfloat16", "float64"], BeforeValidator(_type_name)]


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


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
        if _is_whole(value):
            if not 1 <= value <= MAX_CLASSES:
                raise ValueError(f"expected a count from 1 to {MAX_CLASSES:,}, found {value}")
            return int(value)
        if isinstance(value, Iterable) and not isinstance(value, Mapping | set | frozenset):
            names = tuple(value)
            if any(name is None for name in names):
                raise ValueError("a name is missing. In YAML, put the name null in quotes")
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
            if not (isinstance(entry, str) or (_is_whole(entry) and entry >= 0)):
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


class StoreOptions(Options):
    device: str = Field("auto", description="`auto`, `cpu`, `cuda` or `cuda:N`. `cuda` never falls back.")
    transforms: tuple[Transform, ...] = Field((), description="Applied in order, in float32, within each sequence.")
    dtype: StoredType = Field("float32", description="How frames are held: `float32`, `float16` or `bfloat16`.")
    budget: int | None = Field(
        None,
        gt=0,
        description="The most device memory for frames and labels, in bytes or as `8GiB`. "
        "By default half of the device's total. A larger corpus is streamed.",
    )
    like: Any = Field(
        None,
        description="A training store (in YAML, its config file) whose transforms, global statistics "
        "and classes this one takes.",
    )

    @field_validator("device", mode="before")
    @classmethod
    def _check_device(cls, value: Any) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", str(value)):
            raise ValueError(f"expected 'auto', 'cpu', 'cuda' or 'cuda:N', found {value!r}")
        return str(value)

    @field_validator("transforms", mode="before")
    @classmethod
    def _check_list(cls, value: Any) -> Any:
        if isinstance(value, str | Mapping):
            raise ValueError(f"expected a list, as in [{{deltas: 2}}], found {value!r}")
        return () if value is None else value

    @field_validator("budget", mode="before")
    @classmethod
    def _parse_size(cls, value: Any) -> int | None:
        if value is None:
            return None
        match = re.fullmatch(
            r"(\d[\d_]{0,30}(?<!_)\.?\d{0,30}(?:e\+?\d\d?)?) *(?:([kmgt])(i?))?b?", str(value).strip().lower()
        )
        if not match:
            raise ValueError(f"expected bytes or a size such as '8GiB', found {value!r}")
        number, unit, binary = match.groups("")
        return int(float(number.replace("_", "")) * (1024 if binary else 1000) ** _BYTE_UNITS[unit])


class LoaderOptions(Options):
    batch_size: Integer = Field(256, ge=1, lt=1 << 31, description="Samples a batch, on each rank.")
    window: Any = Field(1, description="W frames with W // 2 left of the anchor, or `(left, right)` counted in taps.")
    dilation: Integer = Field(1, ge=1, le=MAX_REACH, description="Frames between the window's taps.")
    edge: Literal["repeat", "zero", "drop"] = Field(
        "repeat",
        description="`repeat` or `zero` pads the window at a sequence's ends; `drop` keeps only samples "
        "wholly inside, targets included.",
    )
    stride: Integer = Field(1, ge=1, lt=1 << 40, description="Keep every n-th usable anchor of a sequence.")
    trim: Count = Field(0, description="Frames ignored at both ends of each sequence, after the transforms.")
    select: Literal["all", "boundaries"] = Field(
        "all", description="`boundaries` keeps only anchors whose class differs from a neighbour's."
    )
    targets: Literal["auto", "one_hot", "index", "dense", "frames", "none"] = Field(
        "auto",
        description="`one_hot` (auto for classes), `index`, `dense` (auto for float labels), `frames` "
        "or `none` (auto without labels).",
    )
    target_frames: Integer = Field(1, ge=1, le=MAX_REACH, description="T consecutive frames of targets.")
    target_offset: Integer | None = Field(
        None,
        ge=-MAX_REACH,
        le=MAX_REACH,
        description="The first target frame minus the anchor. By default -(T // 2).",
    )
    dropout: Real = Field(
        0.0,
        ge=0,
        lt=1,
        description="The chance that an element of x is zeroed; the rest are scaled by 1 / (1 - p).",
    )
    shuffle: bool = Field(True, description="If false, the order is by sequence, then anchor.")
    seed: Integer = Field(0, ge=0, lt=1 << 64, description="Decides the order and the dropout masks.")
    drop_last: bool = Field(False, description="Leave out the short batch at an epoch's end.")
    dtype: BatchType = Field(
        "float32", description="Of x and float targets: `float32`, `float16`, `bfloat16` or `float64`."
    )
    layout: Literal["flat", "time", "channels", "columns"] = Field(
        "flat", description="The axes of a batch: `flat`, `time`, `channels` or `columns`."
    )
    framework: Literal["native", "torch", "jax"] = Field(
        "native", description="`native` (CuPy on a GPU, NumPy on a CPU), `torch` or `jax`."
    )
    rank: Count | None = Field(
        None, description="This process's rank. By default from `torch.distributed`, else `RANK`, else 0."
    )
    world_size: Integer | None = Field(None, ge=1, lt=1 << 24, description="The number of ranks, found like `rank`.")
    threads: Integer | None = Field(
        None,
        ge=1,
        le=1024,
        description="Threads that make batches on a CPU. By default one a core, up to 16.",
    )

    @field_validator("window")
    @classmethod
    def _check_window(cls, value: Any) -> int | tuple[int, int]:
        value = list(map(plain_number, value)) if isinstance(value, list | tuple) else plain_number(value)
        if _is_whole(value) and value >= 1:
            return int(value)
        is_pair = isinstance(value, list) and len(value) == 2
        if is_pair and all(_is_whole(side) and side >= 0 for side in value):
            return int(value[0]), int(value[1])
        raise ValueError(f"expected 1 or more frames, or [left, right] with 0 or more each, found {value!r}")

    @field_validator("targets", mode="before")
    @classmethod
    def _spell_none(cls, value: Any) -> Any:
        return "none" if value is None else value

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (reach := max(self.context) * self.dilation) > MAX_REACH:
            raise ValueError(f"the window reaches {reach:,} frames from its anchor; the limit is {MAX_REACH:,}")
        if self.rank is not None and self.world_size is not None and self.rank >= self.world_size:
            raise ValueError(f"rank must be below world_size, found rank {self.rank} of {self.world_size}")
        return self

    @property
    def context(self) -> tuple[int, int]:
        """Taps left and right of the anchor."""
        if isinstance(self.window, tuple):
            return self.window
        return self.window // 2, (self.window - 1) // 2

    @property
    def first_target(self) -> int:
        return -(self.target_frames // 2) if self.target_offset is None else self.target_offset
