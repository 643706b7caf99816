"""Tells each file's format from its content, and lists the records of many files as one table."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from streamer.errors import DataError
from streamer.formats import hdf5, npy, npz
from streamer.formats.files import File, Session
from streamer.formats.kaldi import ark, scp
from streamer.formats.paths import expand_paths
from streamer.formats.records import Fault, Format, Record, Records, Request

# In order: any text passes for an ark.
_FORMATS: tuple[Format, ...] = (npy, npz, hdf5, scp, ark)
_SPECIFIED: dict[str | None, Format] = {"ark": ark, "scp": scp}

_PICKLE = "a pickle, which is never loaded. Save the arrays with numpy.savez"
_REFUSED = {
    **{bytes([0x80, protocol]): _PICKLE for protocol in range(2, 6)},
    b"MATLAB ": "a MATLAB file, which is not supported. Save the arrays as npy, npz or HDF5",
    b"RIFF": "audio. Compute features from it first",
    b"fLaC": "audio. Compute features from it first",
}
_REFUSED_STARTS = tuple(_REFUSED)


def scan_files(paths: str | Sequence[str], request: Request) -> Records:
    """The records of the files in order, with the faults of those that can't be read."""
    files = list(expand_paths(paths, _is_binary_data))
    formats: dict[str, None] = {}
    with Session() as session:
        if len(files) > 1:
            key = _common_key(session, files[:2], request) if request.key is None else request.key
            request = request._replace(key=key, among_files=True)
        records = Records.collect(_entries(session, files, request, formats))
    records.formats = tuple(formats)
    records.refuse_duplicates()
    return records


def _is_binary_data(path: str) -> bool:
    with suppress(DataError), Session() as session:
        head = session.open(path, inflate=False)[1]
        return npy.matches(head) or ark.is_binary(head) or (hdf5.matches(head) and not head.startswith(b"MATLAB"))
    return False


def _common_key(session: Session, files: list[tuple[str, str | None]], request: Request) -> str | None:
    """The name of their only array, if each of the files is one sequence under that same name."""
    ids = []
    with suppress(DataError):
        for path, kind in files:
            file, head = session.open(path)
            if (format := _detect(session, file, head, kind)) in (npz, hdf5):
                ids.append(
                    [entry.id for entry in islice(format.scan(session, file, request), 2) if entry.id != file.stem]
                )
    return ids[0][0] if len(ids) == 2 and ids[0] == ids[1] and len(ids[0]) == 1 and ids[0] != ["0"] else None


def _entries(
    session: Session, files: list[tuple[str, str | None]], request: Request, formats: dict[str, None]
) -> Iterator[Record | Fault]:
    for path, kind in files:
        found = False
        try:
            file, head = session.open(path)
            format = _detect(session, file, head, kind)
            formats[format.NAME] = None
            for entry in format.scan(session, file, request):
                found = True
                yield entry
        except DataError as error:
            # Among many files, one that can't be opened is a faulty sequence. An archive that breaks
            # off halfway is not: nobody can say which sequences it hides.
            if found or len(files) == 1:
                raise
            yield Fault(File(path, 0, 0).stem, str(error))


def _detect(session: Session, file: File, head: bytes, kind: str | None) -> Format:
    if not head:
        raise DataError(f"{file.path} is empty.")
    if head.startswith(_REFUSED_STARTS):
        reason = next(reason for start, reason in _REFUSED.items() if head.startswith(start))
        raise DataError(f"{file.path} is {reason}.")
    if kind is not None:
        return _SPECIFIED[kind]
    for format in _FORMATS:
        if format.matches(head):
            # An scp of bare paths looks just like one class name a sequence.
            is_scp = format is ark and os.path.splitext(file.path)[1] == ".scp" and b"\0B" not in head
            return scp if is_scp and b" [" not in head else format
    # An HDF5 user block may be any power of two long.
    if any(hdf5.matches(session.peek(file, 1 << bits, 8)) for bits in range(12, file.size.bit_length())):
        return hdf5
    raise DataError(
        f"{file.path} is in no known format: it starts with {head[:12]!r}. "
        "The formats are Kaldi ark and scp, HDF5, npy and npz."
    )
