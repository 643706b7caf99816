"""NWB files, whose series are the parts of one recording. Each is a group with its values in `data`."""

from collections.abc import Iterator
from dataclasses import replace

from streamer.errors import DataError, examples
from streamer.formats.layouts import scan_members
from streamer.formats.records import Fault, Members, Record, ScanRequest
from streamer.io.files import File, FileSession


def scan(session: FileSession, file: File, members: Members, request: ScanRequest) -> Iterator[Record | Fault]:
    series = [path.removesuffix("/data") for path in members if path.endswith("/data")]
    if request.key is None and request.role == "frames" and len(series) > 1:
        raise DataError(
            f"{file.path} is an NWB file with the series {examples(series, 12)}. Name one with `key`, or a list to "
            "join side by side, and others in `tracks`. If each series is a sequence, give key='data'."
        )
    named = [path for path in series if request.key and f"/{path}".endswith("/" + request.key.strip("/"))]
    inside = [path for path in series if request.key and f"/{request.key.strip('/')}/" in f"/{path}"]
    if inside and not named:
        raise DataError(f"{file.path}: {request.key!r} is a group with the series {examples(inside, 12)}. Name one.")
    if len(named) > 1:
        raise DataError(f"{file.path}: {request.key!r} fits the series {examples(named, 12)}. Give the whole path.")
    return scan_members(session, file, members, replace(request, key=f"{named[0]}/data") if named else request)
