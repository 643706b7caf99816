"""The transforms, a module each. Their options are in `config/transforms.py`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from streamer.config import Deltas, Normalize, Transform
from streamer.corpus import Contents
from streamer.errors import ConfigError, DataError, examples, suggestion
from streamer.transforms.base import Stage, StageInput
from streamer.transforms.deltas import DeltaStage
from streamer.transforms.normalize import NormalizeStage
from streamer.transforms.statistics import Moments, Statistics

MAX_FEATURES = 1 << 20

_STAGES: dict[type, Callable[[Any, StageInput], Stage]] = {Deltas: DeltaStage, Normalize: NormalizeStage}


def check_transformed_tracks(transforms: Mapping[str, Sequence[Transform]], contents: Contents) -> None:
    for name, steps in transforms.items():
        if (track := contents.tracks.get(name)) is None:
            raise ConfigError(
                f"transforms: the corpus stores no track {name!r}, only {examples(contents.tracks, 10)}."
                f"{suggestion(name, contents.tracks)}"
            )
        if steps and track.num_classes:
            raise ConfigError(f"transforms: the track {name!r} holds classes, and only floats can be transformed.")
        if track.per == "sequence" and any(step.deltas for step in steps):
            raise ConfigError(f"transforms: the track {name!r} has one row for each sequence, so it has no deltas.")


def plan_stages(transforms: Sequence[Transform], contents: Contents, track: str) -> list[Stage]:
    stages, kinds, width = [], [type(transform.step) for transform in transforms], contents.tracks[track].dim
    for place, (transform, kind) in enumerate(zip(transforms, kinds, strict=True)):
        input = StageInput(contents, track, width, kinds[:place].count(kind), kinds.count(kind))
        stages.append(_STAGES[kind](transform.step, input))
        width = stages[-1].width
    if width > MAX_FEATURES:
        raise DataError(f"a frame would have {width:,} features; the limit is {MAX_FEATURES:,}. Rows must be frames.")
    return stages


__all__ = ["Moments", "NormalizeStage", "Stage", "Statistics", "check_transformed_tracks", "plan_stages"]
