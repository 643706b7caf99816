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
    """How a corpus is transformed and held in a device's memory."""

    device: str = "auto"
    """Where the frames are held: `auto`, `cpu`, `cuda` or `cuda:N`. `auto` uses a GPU if it can. `cuda` never falls
    back to the CPU."""
    transforms: tuple[Transform, ...] = ()
    """A list such as `[{deltas: 2}, {normalize: speaker}]`. The transforms are applied in order, in float32, within
    each sequence."""
    dtype: StoredType = "float32"
    """The type in which the frames are held: `float32`, `float16` or `bfloat16`."""
    budget: int | None = Field(None, gt=0)
    """The most device memory that frames and labels may take, as a size such as `8GiB` or a number of bytes. A larger
    corpus is streamed. The default is half of the device's total memory."""
    like: Any = None
    """The training store whose transforms, global statistics and classes this store takes. In YAML, give the training
    config, as in `like: train.yaml`."""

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
    """How samples are cut from the frames, ordered and put into batches."""

    batch_size: Integer = Field(256, ge=1, lt=1 << 31)
    """The number of samples in a batch, on each rank."""
    window: Any = 1
    """The frames that a sample takes around its anchor frame. `11` is the anchor and 5 frames on each side, and `[8,
    2]` is the anchor with 8 before it and 2 after. An even window has its extra frame before the anchor."""
    dilation: Integer = Field(1, ge=1, le=MAX_REACH)
    """The step between the frames of a window. With `2`, a window of 3 takes the frames at -2, 0 and 2 from the
    anchor."""
    edge: Literal["repeat", "zero", "drop"] = "repeat"
    """What happens where a window passes the end of its sequence. `repeat` pads it with the end frame, and `zero` with
    zeros. `drop` keeps only the samples whose window and targets lie wholly inside."""
    stride: Integer = Field(1, ge=1, lt=1 << 40)
    """With `3`, every third usable anchor of a sequence gives a sample."""
    trim: Count = 0
    """How many frames are ignored at each end of each sequence, after the transforms."""
    select: Literal["all", "boundaries"] = "all"
    """Which anchors give samples. `all` keeps every one, and `boundaries` keeps only those whose class differs from a
    neighbour's."""
    targets: Literal["auto", "one_hot", "index", "dense", "frames", "none"] = "auto"
    """What y holds: `one_hot` classes, class ids (`index`), float labels (`dense`), the `frames` themselves, or `none`.
    `auto` means `one_hot` for classes, `dense` for float labels and `none` without labels."""
    target_frames: Integer = Field(1, ge=1, le=MAX_REACH)
    """How many consecutive frames of targets a sample has."""
    target_offset: Integer | None = Field(None, ge=-MAX_REACH, le=MAX_REACH)
    """Where the targets start, counted from the anchor, so `1` starts at the next frame. By default they are centred on
    the anchor, at `-(target_frames // 2)`."""
    dropout: Real = Field(0.0, ge=0, lt=1)
    """The probability p that an element of x is set to zero. The other elements are scaled by 1 / (1 - p)."""
    shuffle: bool = True
    """Whether to shuffle the samples. If false, they come sequence by sequence, in the order of their anchors."""
    seed: Integer = Field(0, ge=0, lt=1 << 64)
    """The seed that decides the order and the dropout masks."""
    drop_last: bool = False
    """Whether to leave out the short batch at the end of an epoch."""
    dtype: BatchType = "float32"
    """The type of x and of float targets: `float32`, `float16`, `bfloat16` or `float64`."""
    layout: Literal["flat", "time", "channels", "columns"] = "flat"
    """How the axes of a batch are arranged: `flat`, `time`, `channels` or `columns`."""
    framework: Literal["native", "torch", "jax"] = "native"
    """Whose arrays the batches are: `native`, `torch` or `jax`. `native` means CuPy on a GPU and NumPy on a CPU."""
    rank: Count | None = None
    """This process's rank. By default it comes from `torch.distributed`, then from the variable `RANK`, and is
    otherwise 0."""
    world_size: Integer | None = Field(None, ge=1, lt=1 << 24)
    """The number of ranks. By default it comes from `torch.distributed`, then from the variable `WORLD_SIZE`, and is
    otherwise 1."""
    threads: Integer | None = Field(None, ge=1, le=1024)
    """How many threads make batches on a CPU. The default is one for each core, up to 16."""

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
