"""HDF5 files, packs and RETURNN's among them. Contiguous datasets are read as plain bytes, outside h5py's lock."""

from collections.abc import Iterator
from dataclasses import replace

from streamer.formats.hdf5 import nwb, pack, returnn, tables
from streamer.formats.hdf5.opening import open_root, reporting
from streamer.formats.hdf5.walking import Walker
from streamer.formats.layouts import scan_members
from streamer.formats.records import Fault, Members, Record, ScanRequest
from streamer.io.files import File, FileSession
from streamer.text import as_name

NAME = "HDF5"
# A dataset an id, whatever its name.
SCORES_FORMAT = "streamer-scores"

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def matches(head: bytes) -> bool:
    # A user block may come first.
    return any(head.startswith(SIGNATURE, start) for start in (0, 512, 1024, 2048))


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    return Walker(session, request).scan(file, _scan_members)


def _scan_members(session: FileSession, file: File, members: Members, request: ScanRequest) -> Iterator[Record | Fault]:
    with reporting(f"{file.path} is damaged: can't read its attributes"):
        attributes = open_root(session, file).attrs
        format = as_name(attributes["format"]) if "format" in attributes and "version" in attributes else None
        is_nwb = "nwb_version" in attributes or file.suffix == ".nwb"
    if is_nwb:
        return nwb.scan(session, file, members, request)
    if format == pack.FORMAT and (request.key or request.role).strip("/") == request.role:
        return pack.scan(session, file, members, request)
    if format == SCORES_FORMAT and request.key is None:
        request = replace(request, key="/")
    if chosen := tables.choose(session, file, members, request):
        return tables.scan(session, file, members, chosen, request)
    return (returnn.scan if returnn.LENGTHS in members else scan_members)(session, file, members, request)
