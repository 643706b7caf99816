"""What a validation or test store takes from the training store that it is `like`."""

from dataclasses import replace

import numpy as np

from streamer.config import Normalize, Transform
from streamer.corpus import Contents, FaultLog
from streamer.errors import ConfigError, DataError, examples
from streamer.transforms import Statistics


def _bare(transforms: tuple[Transform, ...]) -> list[object]:
    return [t.deltas if t.normalize is None else (t.normalize.by or "global", t.normalize.variance) for t in transforms]


def inherited_transforms(
    own: tuple[Transform, ...], theirs: tuple[Transform, ...], their_stats: Statistics | None
) -> tuple[Transform, ...]:
    """With the other store's global statistics. Those of speakers and sequences are fitted afresh."""
    if own and _bare(own) != _bare(theirs):
        raise ConfigError("`like` brings its store's transforms. Leave `transforms` out.")
    fitted, transforms = iter(their_stats.stages if their_stats else ()), []
    for transform in theirs:
        if transform.normalize is not None:
            moments = next(fitted)
            stats = Statistics([moments]) if moments.by == "global" else None
            transform = Transform(
                normalize=Normalize(by=moments.by, variance=transform.normalize.variance, stats=stats)
            )
        transforms.append(transform)
    return tuple(transforms)


def made_like(contents: Contents, model: Contents, fault_log: FaultLog) -> Contents:
    """With the model's classes, if its frames and labels fit the model's."""
    if (width := contents.frames.dim) != (wanted := model.frames.dim):
        raise DataError(f"expected {wanted} features a frame as in the `like` store, found {width}.")
    ours, theirs = contents.labels, model.labels
    if ours is None or theirs is None:
        return contents
    if ours.values.shape[1:] != theirs.values.shape[1:]:
        kinds = ["classes" if side.num_classes else f"{side.dim} floats" for side in (theirs, ours)]
        raise DataError(f"the `like` store's labels are {kinds[0]}, but this corpus's are {kinds[1]}.")
    if (count := theirs.num_classes) is None:
        return contents
    names, their_names = ours.class_names, theirs.class_names
    if names is not None and (names != their_names if their_names else len(names) != count):
        expected = examples(their_names, 5) if their_names else f"{count} unnamed ones"
        raise DataError(
            f"this corpus has other class names ({examples(names, 5)}) than the `like` store ({expected}). "
            "Open both corpora with the same `classes`."
        )
    places = np.flatnonzero(ours.values >= count)
    sequences, firsts = np.unique(np.searchsorted(ours.starts, places, side="right") - 1, return_index=True)
    for sequence, place in zip(sequences.tolist(), places[firsts].tolist(), strict=True):
        problem = (
            f"label {ours.values[place]} at frame {place - ours.starts[sequence]} is out of range: the "
            f"`like` store has {count} classes. Open both corpora with the same `classes`"
        )
        fault_log.report(contents.records.fault(sequence, problem))
    labels = replace(ours, num_classes=count, class_names=their_names or names)
    return replace(contents, tracks=contents.tracks | {"labels": labels})
