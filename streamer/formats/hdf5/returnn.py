"""RETURNN's HDF files: concatenated `inputs` and `targets/data/*`, with a column of `seqLengths` for each."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError, examples, suggestion
from streamer.formats import concatenated
from streamer.formats.hdf5.opening import open_root, reporting
from streamer.formats.limits import MAX_ROWS
from streamer.formats.records import Members, Record, ScanRequest
from streamer.io.files import File, FileSession
from streamer.text import as_name

LENGTHS = "seqLengths"

_TARGETS = "targets/data/"


def scan(session: FileSession, file: File, members: Members, request: ScanRequest) -> Iterator[Record]:
    request.report.used.add(request.key_option)
    streams = ["inputs"] * ("inputs" in members) + sorted(path for path in members if path.startswith(_TARGETS))
    path = _choose(file, members, streams, request)
    lengths = concatenated.read_member(session, file, members, LENGTHS)
    # One column serves every stream, and a file without targets has one to spare.
    if lengths.shape[1] not in (1, max(len(streams), 2)):
        raise DataError(f"{file.path}: {LENGTHS} has {lengths.shape[1]} columns, for the arrays {examples(streams)}.")
    if lengths.dtype.kind not in "iu" or not ((lengths >= 0) & (lengths.astype(float) <= MAX_ROWS)).all():
        raise DataError(f"{file.path}: {LENGTHS} must hold whole numbers from 0.")
    bounds = [0, *accumulate(lengths[:, streams.index(path) % lengths.shape[1]].tolist())]
    ids = _words(concatenated.read_member(session, file, members, "seqTags")) if "seqTags" in members else None
    prefix = f"{file.stem}/" * request.among_files
    index = concatenated.SequenceBounds(bounds, False, ids)
    records = list(concatenated.split(members[path], index, request, f"{file.path}, array {path!r}", prefix))
    if request.role == "labels" and len(members[path].shape) == 1:
        _note_classes(session, file, members, path, request)
    return iter(records)


def _choose(file: File, members: Members, streams: list[str], request: ScanRequest) -> str:
    by_name = {path.removeprefix(_TARGETS): path for path in streams}
    targets = [name for name, path in by_name.items() if path != "inputs"]
    # RETURNN's writer puts its main stream in `inputs`, even if that holds classes.
    is_alignment = "inputs" in members and len(members["inputs"].shape) == 1
    if request.key is not None:
        name = request.key.strip("/").removeprefix(_TARGETS)
    elif request.role != "labels" or (is_alignment and not targets):
        name = "inputs"
    else:
        name = targets[0] if len(targets) == 1 else "classes"
    if name not in by_name:
        raise DataError(
            f"{file.path} is a RETURNN file that has no {name!r}; it holds {examples(streams, 6) or 'no data'}. "
            f"Choose with `{request.key_option}`.{suggestion(name, by_name)}"
        )
    return by_name[name]


def _words(values: NDArray[Any]) -> list[str]:
    return [as_name(word).partition("\0")[0] for word in values.ravel().tolist()]


def _note_classes(session: FileSession, file: File, members: Members, path: str, request: ScanRequest) -> None:
    name = path.removeprefix(_TARGETS)
    with reporting(f"{file.path}: can't read the number of classes"):
        root = open_root(session, file)
        if path == "inputs":
            declared, stored = root.attrs.get("inputPattSize", ()), "labels"
        else:
            is_own = type(root["targets"].get("size", getlink=True)).__name__ == "HardLink"
            declared, stored = root["targets/size"].attrs.get(name, ()) if is_own else (), f"targets/labels/{name}"
        count = int(np.ravel(declared)[0]) if np.size(declared) else 0
    names = _words(concatenated.read_member(session, file, members, stored)) if stored in members else []
    # Writers put a dummy where there are no names, and give numbers that aren't classes the size 1.
    classes = tuple(names) if len(set(names)) == len(names) == count > 1 else count if count > 1 else None
    if request.report.classes not in (None, classes):
        raise DataError(f"{file.path} has other classes than the RETURNN file before it.")
    request.report.classes = classes
