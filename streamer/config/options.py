"""The options of `Corpus.load` and `Loader`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from streamer.config.transforms import Transform
from streamer.config.validation import Integer, Options

MAX_CLASSES = 1 << 24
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
