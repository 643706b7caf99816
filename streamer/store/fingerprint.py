"""What a saved state remembers of a store's data, so that it is refused by a store with other data."""

import hashlib
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamer.corpus import Contents
from streamer.sampling.chunks import split_mix
from streamer.store.fitting import TrackChecks
from streamer.store.plan import LoadPlan
from streamer.transforms import NormalizeStage

# States from 0.1.0 lack this entry. It is compared within a tolerance, since devices and ranks round differently.
SKETCH = "statistics sketch"
SKETCH_TOLERANCE = 1e-6
PROJECTIONS = 4


def fingerprint_of(plan: LoadPlan, checks: Mapping[str, TrackChecks], labels: str | None) -> dict[str, object]:
    contents, frames = plan.contents, plan.from_files["frames"]
    normalizations = frames.normalizations.values()
    return {
        "sequences": len(contents.records),
        "frames": int(contents.starts[-1]),
        "features": frames.widths[0],
        "transforms": [stage.describe() for stage in frames.stages],
        "statistics": [stage.summary() for stage in normalizations],
        "ids": _digest("\n".join(contents.records.ids).encode(errors="replace")),
        "lengths": _digest(contents.starts.tobytes()),
        "values": _digest(checks["frames"].checksums.tobytes()),
        "labels": labels,
        SKETCH: [number for stage in normalizations for number in _sketch(stage)],
    }


def label_checksum(contents: Contents) -> str | None:
    return None if contents.labels is None else f"{zlib.crc32(np.ascontiguousarray(contents.labels.values).data):08x}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _sketch(stage: NormalizeStage) -> list[float]:
    """Random projections, which change if any sequence gets another mean or deviation in any column."""
    assert stage.moments is not None
    mean, deviation = stage.moments.mean, np.sqrt(stage.moments.variance)
    size = np.maximum(np.abs(mean) + deviation, np.finfo(float).tiny)
    by_group = np.hstack([mean / size, np.log(size)]) @ _signs(2 * mean.shape[1], 0)
    sums = (by_group[stage.groups] * _signs(len(stage.groups), 1 << 62)).sum(axis=0)
    sketch: list[float] = (sums / np.sqrt(len(stage.groups) * mean.shape[1])).tolist()
    return sketch


def _signs(rows: int, first: int) -> Any:
    """Fixed numbers from -1 to 1, with a column for each projection."""
    words = split_mix(np.arange(first, first + rows * PROJECTIONS, dtype=np.uint64))
    return words.view(np.int64).reshape(rows, PROJECTIONS) / 2.0**63


def is_same_sketch(theirs: Any, ours: Any) -> bool:
    try:
        return theirs is None or (len(theirs) == len(ours) and np.allclose(theirs, ours, 0, SKETCH_TOLERANCE))
    except (TypeError, ValueError):
        return False
