"""The transforms, a module each. Their options are in `config/transforms.py`."""

from collections.abc import Callable, Sequence
from typing import Any

from streamer.config import Deltas, Normalize, Transform
from streamer.corpus import Contents
from streamer.errors import DataError
from streamer.transforms.base import Stage, StageInput
from streamer.transforms.deltas import DeltaStage
from streamer.transforms.normalize import NormalizeStage
from streamer.transforms.statistics import Moments, Statistics

MAX_FEATURES = 1 << 20

_STAGES: dict[type, Callable[[Any, StageInput], Stage]] = {Deltas: DeltaStage, Normalize: NormalizeStage}


def plan_stages(transforms: Sequence[Transform], contents: Contents, width: int) -> list[Stage]:
    """For a track that has `width` features as it is read."""
    stages, kinds = [], [type(transform.step) for transform in transforms]
    for place, (transform, kind) in enumerate(zip(transforms, kinds, strict=True)):
        stages.append(
            _STAGES[kind](transform.step, StageInput(contents, width, kinds[:place].count(kind), kinds.count(kind)))
        )
        width = stages[-1].width
    if width > MAX_FEATURES:
        raise DataError(f"a frame would have {width:,} features; the limit is {MAX_FEATURES:,}. Rows must be frames.")
    return stages


__all__ = ["Moments", "NormalizeStage", "Stage", "Statistics", "plan_stages"]
