"""The options of the transforms that `Corpus.load` applies."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from streamer.config.validation import Integer, Options

Grouping = Literal["global", "speaker", "sequence"]


class Deltas(Options):
    order: Integer = Field(2, ge=1, le=8, description="How many derivatives are appended.")
    window: Integer = Field(2, ge=1, le=100, description="Frames on each side of the first-order filter.")
    style: Literal["kaldi", "htk"] = Field(
        "kaldi",
        description="`kaldi` filters the static features with convolved taps; `htk` filters each derivative "
        "to get the next. They differ only near a sequence's ends.",
    )


class Normalize(Options):
    by: Grouping | None = Field(
        None,
        description="`global`, `speaker` or `sequence`: which frames share a mean and variance. "
        "By default as in `stats`, else `global`.",
    )
    variance: bool = Field(True, description="Scale to unit variance as well as removing the mean.")
    stats: Any = Field(
        None,
        description="Statistics to use in place of fitting them: `store.stats`, a file from "
        "`stats.save(path)`, or Kaldi cmvn statistics.",
    )


class Transform(Options):
    """One entry of `transforms`, such as `{deltas: 2}`."""

    deltas: Deltas | None = None
    normalize: Normalize | None = None

    @field_validator("deltas", mode="before")
    @classmethod
    def _expand_order(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | Deltas | None) else {"order": value}

    @field_validator("normalize", mode="before")
    @classmethod
    def _expand_grouping(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | Normalize | None) else {"by": value}

    @model_validator(mode="after")
    def _need_exactly_one(self) -> Self:
        if (self.deltas is None) == (self.normalize is None):
            raise ValueError("each entry is one transform, as in [{deltas: 2}, {normalize: speaker}]")
        return self

    @property
    def step(self) -> Deltas | Normalize:
        step = self.deltas or self.normalize
        assert step is not None
        return step
