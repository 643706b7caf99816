"""HDF5 files, RETURNN's among them. Contiguous datasets are read as plain bytes, outside h5py's global lock."""

from collections.abc import Iterator

from streamer.formats.files import File, Session
from streamer.formats.hdf5 import returnn
from streamer.formats.hdf5.walking import Walker
from streamer.formats.layouts import scan_members
from streamer.formats.records import Fault, Record
from streamer.formats.request import Request

NAME = "HDF5"

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def matches(head: bytes) -> bool:
    # A user block may come first.
    return any(head.startswith(_SIGNATURE, start) for start in (0, 512, 1024, 2048))


def scan(session: Session, file: File, request: Request) -> Iterator[Record | Fault]:
    members = Walker(session, request).members(file)
    return (returnn.scan if returnn.LENGTHS in members else scan_members)(session, file, members, request)
