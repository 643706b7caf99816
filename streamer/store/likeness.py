"""What a validation or test store takes from the training store that it is `like`."""

from dataclasses import replace

import numpy as np

from streamer.config import Normalize, StoreOptions, Transform
from streamer.corpus import Contents, FaultLog
from streamer.errors import ConfigError, DataError, examples
from streamer.store.statistics import Statistics
from streamer.store.store import Store


def inherit(contents: Contents, options: StoreOptions, fault_log: FaultLog) -> tuple[Contents, tuple[Transform, ...]]:
    like = options.like
    if not isinstance(like, Store):
        raise ConfigError(f"like: expected a Store from corpus.load(), found {type(like).__name__}.")
    if options.transforms and _bare(options.transforms) != _bare(like.transforms):
        raise ConfigError("`like` brings its store's transforms. Leave `transforms` out.")
    return made_like(contents, like.corpus.contents, fault_log), _transforms(like)


def _bare(transforms: tuple[Transform, ...]) -> list[object]:
    return [t.deltas if t.normalize is None else (t.normalize.by or "global", t.normalize.variance) for t in transforms]


def _transforms(like: Store) -> tuple[Transform, ...]:
    fitted = iter(like.stats.stages if like.stats else ())
    transforms = []
    for transform in like.transforms:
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
    if (width := contents.records[0].width) != (wanted := model.records[0].width):
        raise DataError(f"expected {wanted} features a frame as in the `like` store, found {width}.")
    if contents.labels is None or model.labels is None:
        return contents
    if contents.labels.shape[1:] != model.labels.shape[1:]:
        kinds = ["classes" if side.ndim == 1 else f"{side.shape[1]} floats" for side in (model.labels, contents.labels)]
        raise DataError(f"the `like` store's labels are {kinds[0]}, but this corpus's are {kinds[1]}.")
    if model.num_classes is None:
        return contents
    ours, theirs = contents.class_names, model.class_names
    if ours is not None and (ours != theirs if theirs else len(ours) != model.num_classes):
        expected = examples(theirs, 5) if theirs else f"{model.num_classes} unnamed ones"
        raise DataError(
            f"this corpus has other class names ({examples(ours, 5)}) than the `like` store ({expected}). "
            "Open both corpora with the same `classes`."
        )
    places = np.flatnonzero(contents.labels >= model.num_classes)
    sequences, firsts = np.unique(np.searchsorted(contents.starts, places, side="right") - 1, return_index=True)
    for sequence, place in zip(sequences.tolist(), places[firsts].tolist(), strict=True):
        problem = (
            f"label {contents.labels[place]} at frame {place - contents.starts[sequence]} is out of range: the "
            f"`like` store has {model.num_classes} classes. Open both corpora with the same `classes`"
        )
        fault_log.report(contents.records.fault(sequence, problem))
    return replace(contents, num_classes=model.num_classes, class_names=theirs or ours)
