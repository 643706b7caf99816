"""All that a store knows beside its frames, to tables and back.

What grows with the corpus is mapped, or decoded when it is first used, so that attaching takes constant time.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Self

from streamer.config import Transform
from streamer.corpus import Contents, Corpus
from streamer.errors import ConfigError
from streamer.formats import Records
from streamer.formats.hdf5.pack import MOMENTS
from streamer.formats.records import Codec
from streamer.io.files import File
from streamer.service.tables import Tables
from streamer.store import Statistics, Store
from streamer.store.statistics import Moments

# The fields of `Contents` that may be long: lists and dicts, and tuples.
_VALUES = ("speakers", "skipped")
_NAMES = ("class_names", "columns", "other_files")


def describe(store: Store) -> dict[str, object]:
    """The entries of the tables."""
    contents, stages = store.corpus.contents, store.stats.stages if store.stats else ()
    table = contents.records.table.copy()
    table["codec"] = 0
    entries: dict[str, object] = {
        "store": {
            "transforms": [_plain(transform) for transform in store.transforms],
            "groupings": [stage.by for stage in stages],
            "peak": float(store._peak),
            "fingerprint": store._fingerprint,
            "num_classes": contents.num_classes,
            "on_error": contents.on_error,
            "skipped_columns": contents.skipped_columns,
            "formats": contents.records.formats,
        },
        "ids": contents.records.ids,
        "records": table,
        "paths": [file.path for file in contents.records.files],
        **{name: getattr(contents, name) for name in ("starts", *_VALUES, *_NAMES)},
    }
    if contents.labels is not None:
        entries["labels"] = contents.labels
    for number, stage in enumerate(stages):
        entries |= {f"{name} {number}": getattr(stage, name) for name in ("names", *MOMENTS)}
    return entries


def _plain(transform: Transform) -> dict[str, Any]:
    """Statistics that were given as an object become True. They are among the store's own."""
    if (step := transform.normalize) is None:
        return transform.model_dump()
    stats = os.fspath(step.stats) if isinstance(step.stats, str | os.PathLike) else step.stats and True
    return {"normalize": dict(step) | {"stats": stats}}


def restore(tables: Tables, name: str) -> dict[str, Any]:
    """The fields of a `Store` that the tables hold. `name` is the server's."""
    facts = tables.value("store")
    stages = [_moments(tables, number, by) for number, by in enumerate(facts["groupings"])]
    normalizations = [step for transform in facts["transforms"] if (step := transform.get("normalize"))]
    for step, stage in zip(normalizations, stages, strict=True):
        if step["stats"] is True:
            step["stats"] = Statistics([stage])
    return {
        "corpus": Corpus(_contents(tables, facts, name)),
        "transforms": tuple(map(Transform.checked, facts["transforms"])),
        "stats": Statistics(stages) if stages else None,
        "_peak": facts["peak"],
        "_fingerprint": facts["fingerprint"],
    }


def _moments(tables: Tables, number: int, by: Any) -> Moments:
    moments = _LateMoments(by, (), *(tables.array(f"{name} {number}") for name in MOMENTS))
    return moments.defer(names=partial(tables.names, f"names {number}"))


def _contents(tables: Tables, facts: dict[str, Any], name: str) -> Contents:
    records = _LateRecords([], [], [_Served(name)], tables.array("records"))
    records.formats = tuple(facts["formats"])
    records.defer(ids=partial(tables.value, "ids"), files=lambda: [File(path, 0, 0) for path in tables.value("paths")])
    contents = _LateContents(
        records=records,
        labels=tables.array("labels") if "labels" in tables else None,
        num_classes=facts["num_classes"],
        class_names=None,
        speakers=None,
        skipped={},
        on_error=facts["on_error"],
        skipped_columns=facts["skipped_columns"],
    )
    vars(contents)["starts"] = tables.array("starts")
    return contents.defer(
        **{field: partial(tables.value, field) for field in _VALUES},
        **{field: partial(tables.names, field) for field in _NAMES},
    )


class _Served(Codec):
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
    def __len__(self) -> int:
        return len(self.table)


class _LateContents(_Late, Contents):
    pass


class _LateMoments(_Late, Moments):
    pass
