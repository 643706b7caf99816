"""The options of `Corpus.load` and `Loader`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from streamer.config.transforms import Transform
from streamer.config.validation import Integer, Options, Real, is_whole, plain_number

MAX_CLASSES = 1 << 24
# Kernels hold distances from the anchor in 32 bits.
MAX_REACH = 1 << 24
DEVICE_NAME = r"auto|cpu|cuda(:[0-9]{1,4})?"

_BYTE_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def _type_name(value: Any) -> Any:
    """Let `numpy.float16` and `torch.float16` stand for their names."""
    return getattr(value, "__name__", str(value)).removeprefix("torch.")


Count = Annotated[Integer, Field(ge=0, lt=1 << 40)]
StoredType = Annotated[Literal["float32", "float16", "bfloat16"], BeforeValidator(_type_name)]
BatchType = Annotated[Literal["float32", "float16", "bfloat16", "float64"], BeforeValidator(_type_name)]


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
        if not re.fullmatch(DEVICE_NAME, str(value)):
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
        if is_whole(value) and value >= 1:
            return int(value)
        is_pair = isinstance(value, list) and len(value) == 2
        if is_pair and all(is_whole(side) and side >= 0 for side in value):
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
