"""All that a store knows beside its frames, as shared values and back.

What grows with the corpus is mapped, or decoded when it is first used, so that attaching takes constant time.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

from streamer.config import Transform
from streamer.corpus import Contents, FileTrack, HostTrack, Track
from streamer.errors import ConfigError
from streamer.formats import Records
from streamer.formats.hdf5.pack import MOMENTS
from streamer.formats.records import Codec
from streamer.io.files import File
from streamer.service.shared_values import SharedValues
from streamer.store import Store
from streamer.store.plan import StoredForm
from streamer.transforms import Moments, Statistics


class StoreDescription(NamedTuple):
    """A store without its device and its arrays."""

    contents: Contents
    forms: dict[str, StoredForm]
    transforms: tuple[Transform, ...]
    stats: Statistics | None
    peaks: dict[str, float]
    fingerprint: dict[str, object]


def describe(store: Store) -> dict[str, object]:
    """The entries that `restore` reads."""
    contents, stages = store.corpus.contents, store.stats.stages if store.stats else ()
    table = contents.records.table.copy()
    table["codec"] = 0
    entries: dict[str, object] = {
        "store": {
            "transforms": [_plain(transform) for transform in store.transforms],
            "groupings": [stage.by for stage in stages],
            "forms": store.data.forms,
            "peaks": store.data.peaks,
            "fingerprint": store.data.fingerprint,
            "num_classes": store.num_classes,
            "on_error": contents.on_error,
            "skipped_columns": contents.frames.skipped_columns,
            "formats": contents.records.formats,
        },
        "ids": contents.records.ids,
        "records": table,
        "paths": [file.path for file in contents.records.files],
        "columns": contents.frames.columns,
        **{name: getattr(contents, name) for name in ("starts", "speakers", "skipped", "other_files")},
    }
    if contents.labels:
        entries |= {"labels": contents.labels.values, "class_names": contents.labels.class_names}
    for number, stage in enumerate(stages):
        entries |= {f"{name} {number}": getattr(stage, name) for name in ("names", *MOMENTS)}
    return entries


def _plain(transform: Transform) -> dict[str, Any]:
    """Statistics that were given as an object become True. They are among the store's own."""
    if (step := transform.normalize) is None:
        return transform.model_dump()
    stats = os.fspath(step.stats) if isinstance(step.stats, str | os.PathLike) else step.stats and True
    return {"normalize": dict(step) | {"stats": stats}}


def restore(values: SharedValues, name: str) -> StoreDescription:
    """`name` is the server's."""
    facts = values.value("store")
    stages = [_moments(values, number, by) for number, by in enumerate(facts["groupings"])]
    normalizations = [step for transform in facts["transforms"] if (step := transform.get("normalize"))]
    for step, stage in zip(normalizations, stages, strict=True):
        if step["stats"] is True:
            step["stats"] = Statistics([stage])
    return StoreDescription(
        _contents(values, facts, name),
        {track: StoredForm(*form) for track, form in facts["forms"].items()},
        tuple(map(Transform.checked, facts["transforms"])),
        Statistics(stages) if stages else None,
        facts["peaks"],
        facts["fingerprint"],
    )


def _moments(values: SharedValues, number: int, by: Any) -> Moments:
    moments = _LateMoments(by, (), *(values.array(f"{name} {number}") for name in MOMENTS))
    return moments.defer(names=partial(values.names, f"names {number}"))


def _contents(values: SharedValues, facts: dict[str, Any], name: str) -> Contents:
    records = _LateRecords([], [], [_Served(name)], values.array("records"))
    records.formats = tuple(facts["formats"])
    records.defer(ids=partial(values.value, "ids"), files=lambda: [File(path, 0, 0) for path in values.value("paths")])
    frames = _LateFileTrack(records, None, facts["skipped_columns"]).defer(columns=partial(values.names, "columns"))
    vars(frames)["starts"] = values.array("starts")
    tracks: dict[str, Track] = {"frames": frames}
    if "labels" in values:
        labels = _LateHostTrack(values.array("labels"), frames.starts, facts["num_classes"])
        tracks["labels"] = labels.defer(class_names=partial(values.names, "class_names"))
    return _LateContents(tracks, None, {}, facts["on_error"]).defer(
        speakers=partial(values.value, "speakers"),
        skipped=partial(values.value, "skipped"),
        other_files=partial(values.names, "other_files"),
    )


class _Served(Codec):
    """The codec of a served corpus, which refuses to read its files."""

    def __init__(self, name: str) -> None:
        self._name = name

    def read(self, *_: object) -> NoReturn:
        raise ConfigError(
            f"this corpus describes the store served as {self._name!r}, and can't read the files behind it. "
            "loader.sequences() gives the stored frames; for those in the files, use Corpus.open."
        )


class _Late:
    """For a dataclass, some of whose fields are made when they are first used."""

    def defer(self, **makers: Callable[[], object]) -> Self:
        for name in makers:
            del vars(self)[name]
        vars(self)["_makers"] = makers
        return self

    def __getattribute__(self, name: str) -> Any:
        """Not `__getattr__`, which a field's default would come before."""
        own = super().__getattribute__("__dict__")
        if name not in own and name in own.get("_makers", ()):
            own[name] = own["_makers"][name]()
        return super().__getattribute__(name)

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in [*vars(self), *vars(self).get("_makers", ())] if name[0] != "_"}


class _LateRecords(_Late, Records):
    """Records whose ids and paths are decoded late."""

    def __len__(self) -> int:
        return len(self.table)


class _LateContents(_Late, Contents):
    """Contents whose lists are decoded late."""


class _LateFileTrack(_Late, FileTrack):
    """A track whose names of columns are decoded late."""


class _LateHostTrack(_Late, HostTrack):
    """A track whose names of classes are decoded late."""


class _LateMoments(_Late, Moments):
    """Moments whose names are decoded late."""
