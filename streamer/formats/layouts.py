"""How the named arrays of an HDF5 or npz file make up sequences.

The layouts are: one array a file, an array a sequence, a group a sequence, and one packed array beside
the sequences' lengths or offsets.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError, examples, suggestion
from streamer.formats.files import File, Session
from streamer.formats.records import Fault, Record, Request
from streamer.text import decode_word

_USUAL_NAMES = {
    "frames": {"frames", "features", "feats", "feat", "data", "inputs", "x", "arr_0"},
    "labels": {"labels", "label", "targets", "target", "alignment", "alignments", "ali", "y"},
}
_LENGTHS = ("lengths", "seq_lengths", "lens")
_OFFSETS = ("offsets",)
_IDS = ("ids", "keys", "names", "utt_ids")
_METADATA = {*_LENGTHS, *_OFFSETS, *_IDS, "speakers", "classes", "class_names"}
_ANY_VALUES = Request("labels")


class Member(Protocol):
    """A named array of a container file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def record(self, id: str, request: Request) -> Record:
        """Raises DataError if the array can't be a sequence."""


def scan_members(
    session: Session, file: File, members: Mapping[str, Member], request: Request
) -> Iterator[Record | Fault]:
    """`members` are keyed by their paths, such as `utterance/features`."""
    if not members:
        raise DataError(f"{file.path} holds no arrays.")
    key = request.key.strip("/") if request.key is not None else _detect_key(file, members, request)
    chosen = {file.stem: key} if key in members else _sequences_under(members, key)
    if not chosen:
        names = dict.fromkeys(part for path in members for part in reversed(path.split("/")))
        raise DataError(
            f"{file.path} has nothing named {key!r} for `{request.key_option}`; "
            f"it holds {examples(members, 6)}.{suggestion(key, names)}"
        )
    for id, path in chosen.items():
        # An array that has its file or group to itself may be packed.
        if (path == key or path.endswith("/" + key)) and (index := _read_index(session, file, members, path)):
            place, prefix = f"{file.path}, array {path!r}", path[: path.rfind("/") + 1] if path != key else ""
            yield from _unpack(members[path], index, request, place, prefix)
            continue
        try:
            yield members[path].record(id, request)
        except DataError as error:
            yield Fault.at(file.path, id, error)


def _sequences_under(members: Mapping[str, Member], key: str) -> dict[str, str]:
    """Ids and paths: every array, the arrays in group `key`, or the array `key` of each group."""
    if not key:
        return {path: path for path in members}
    inside = {path[len(key) + 1 :]: path for path in members if path.startswith(key + "/")}
    return inside or {path[: -len(key) - 1]: path for path in members if path.endswith("/" + key)}


def _detect_key(file: File, members: Mapping[str, Member], request: Request) -> str:
    """The key that the names point to; the empty key if every array is a sequence."""
    role = "labels" if request.role == "labels" else "frames"
    tops = dict.fromkeys(path.partition("/")[0] for path in members)
    leaves = dict.fromkeys(path.rpartition("/")[2] for path in members if "/" in path)

    usual = [top for top in tops if top.lower() in _USUAL_NAMES[role]]
    if len(usual) == 1 and not _has_siblings(members, usual[0]):
        return usual[0]
    if len(tops) == 1 and next(iter(tops)).lower() in _USUAL_NAMES["frames"] and not leaves:
        return next(iter(tops))
    if not leaves:
        if not any(name in members for name in (*_LENGTHS, *_OFFSETS)):
            return ""
        packed = [path for path in members if path not in _METADATA]
        if len(packed) == 1:
            return packed[0]

    grouped = sum("/" in path for path in members)
    usual = [leaf for leaf in leaves if leaf.lower() in _USUAL_NAMES[role]]
    if len(usual) == 1:
        return usual[0]
    if len(leaves) == 1 and grouped > 1:
        return next(iter(leaves))
    if len(leaves) == grouped == len(members):  # no name repeats, so the groups only sort the sequences
        return next(iter(tops)) if len(tops) == 1 else ""
    raise DataError(
        f"{file.path}: can't tell which arrays are the {role}; it holds {examples(members, 6)}. "
        f"Name their dataset or group with `{request.key_option}`."
    )


def _has_siblings(members: Mapping[str, Member], name: str) -> bool:
    """Whether `name` is just one of several like sequences, as `x` is among x, y and z."""
    if name not in members:
        return False
    known = _METADATA.union(*_USUAL_NAMES.values()) - {"arr_0"}
    shape = members[name].shape
    return any(
        path != name and path.lower() not in known and len(other.shape) == len(shape) and other.shape[1:] == shape[1:]
        for path, other in members.items()
    )


class _Index(NamedTuple):
    """Where the sequences of a packed array start. The last bound may be missing if they are offsets."""

    bounds: list[int]
    from_offsets: bool
    ids: list[str] | None


def _read_index(session: Session, file: File, members: Mapping[str, Member], key: str) -> _Index | None:
    folder = key[: key.rfind("/") + 1]

    def vector(names: tuple[str, ...]) -> NDArray[np.generic] | None:
        for path in (folder + name for name in names):
            if path in members and path != key:
                try:
                    return members[path].record(path, _ANY_VALUES).read(session).ravel()
                except DataError as error:
                    raise DataError(f"{file.path}, array {path!r}: {error}") from None
        return None

    lengths = vector(_LENGTHS)
    numbers = vector(_OFFSETS) if lengths is None else lengths
    if numbers is None:
        return None
    if numbers.dtype.kind not in "iuf" or not all(0 <= n < 1 << 48 and n % 1 == 0 for n in numbers.tolist()):
        raise DataError(f"{file.path}: the lengths or offsets beside {key!r} must be whole numbers from 0.")
    whole = [int(number) for number in numbers.tolist()]
    stored_ids = vector(_IDS)
    ids = None
    if stored_ids is not None:
        ids = [decode_word(id) if isinstance(id, bytes) else str(id) for id in stored_ids.tolist()]
    return _Index(whole if lengths is None else [0, *accumulate(whole)], lengths is None, ids)


def _unpack(member: Member, index: _Index, request: Request, place: str, prefix: str) -> Iterator[Record]:
    try:
        packed = member.record("", request)
    except DataError as error:
        raise DataError(f"{place}: {error}") from None
    bounds, ids = index.bounds, index.ids
    if index.from_offsets:
        has_end = len(bounds) == len(ids) + 1 if ids else bounds[-1:] == [packed.rows]
        if request.role == "labels" and not ids and packed.rows == len(bounds) - 1:
            has_end = True
        bounds = bounds if has_end else [*bounds, packed.rows]
    count = len(bounds) - 1
    if request.role == "labels" and packed.rows == count:  # one class a sequence
        bounds = list(range(count + 1))
    if bounds[0] != 0 or bounds[-1] != packed.rows or bounds != sorted(bounds):
        raise DataError(
            f"{place}: it has {packed.rows:,} rows, but the lengths or offsets beside it "
            f"run from {bounds[0]:,} to {max(bounds):,}, or out of order."
        )
    if ids is not None and len(ids) != count:
        raise DataError(f"{place}: it holds {count:,} sequences, but {len(ids):,} ids lie beside it.")
    for number, (start, stop) in enumerate(pairwise(bounds)):
        yield packed._replace(id=ids[number] if ids else f"{prefix}{number}", first_row=start, rows=stop - start)
