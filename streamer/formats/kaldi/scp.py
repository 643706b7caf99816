"""Kaldi script files: lines of a key and where its object lies."""

import os
import re
from collections.abc import Iterator

from streamer.errors import DataError
from streamer.formats import npy
from streamer.formats.files import HEAD_BYTES, File, Session, absolute, is_file
from streamer.formats.kaldi import ark
from streamer.formats.records import Fault, Record, Request
from streamer.text import decode_text, numbered_lines, wide_encoding

NAME = "Kaldi scp"

_LOCATION = re.compile(r"(?P<path>.+?)(?::(?P<offset>[0-9]{1,18}))?(?:\[(?P<ranges>[^\[\]]*)\])?")
_RANGE = re.compile(r"([0-9]{1,18}):([0-9]{1,18})")
# Labels such as `0:1 0:2` or `h i |` must not pass for a location.
_FIRST_LINE = re.compile(
    r"""\s*\S+[ \t]+(?!\[)
    ( ((.*[./].*|\S*[A-Za-z]\S*):[0-9]+ | .*\.(ark|mat|npy)) (\[.*\])?
    | .*[./:].*\|
    ) [ \t]*(\n|$)""",
    re.VERBOSE,
)
# Kaldi lets a row range overshoot by this much, since segment times are rounded.
_ROW_SLACK = 3


def matches(head: bytes) -> bool:
    return (b"\0" not in head or bool(wide_encoding(head))) and bool(_FIRST_LINE.match(decode_text(head)))


def refuse_command(location: str) -> None:
    if location.rstrip().endswith("|") or location == "-":
        raise DataError(
            f"{location!r} is a shell pipe or standard input, which is never run or read. "
            "Write its output to an archive, and name that"
        )


def scan(session: Session, file: File, request: Request) -> Iterator[Record | Fault]:
    targets = _Targets(session, os.path.dirname(file.path), request)
    for number, line in numbered_lines(decode_text(bytes(session.read(file, 0, file.size)))):
        id, *location = line.split(None, 1)
        try:
            if not location:
                raise DataError("expected a key and a location, found only the key (HTK lists are not supported)")
            yield targets.find(id, location[0])
        except DataError as error:
            yield Fault.at(f"{file.path}, line {number}", id, error)


class _Targets:
    """The files that one scp points into, each resolved and indexed once."""

    def __init__(self, session: Session, folder: str, request: Request) -> None:
        self._session, self._folder, self._request = session, folder, request
        self._files: dict[str, File] = {}
        self._moved: dict[str, str] = {}
        self._entries: dict[File, dict[str, Record | Fault]] = {}

    def find(self, id: str, location: str) -> Record:
        refuse_command(location)
        parts = _LOCATION.fullmatch(location)
        assert parts is not None
        if parts["path"] not in self._files:
            self._files[parts["path"]] = self._session.open(self._resolve(parts["path"]))[0]
        file = self._files[parts["path"]]
        if parts["offset"] is None:
            entry = self._look_up(file, id)
        elif (offset := int(parts["offset"])) >= file.size:
            raise DataError(
                f"offset {offset:,} is past the end of {file.path} ({file.size:,} bytes). "
                "The archive is truncated, or not the one that the scp was written for"
            )
        else:
            entry = self._at_offset(file, id, offset)
        if isinstance(entry, Fault):
            raise DataError(entry.message)
        return entry if parts["ranges"] is None else _cut(entry, parts["ranges"])

    def _resolve(self, path: str) -> str:
        portable = path.strip('"').replace("\\", "/")
        candidates = dict.fromkeys(
            absolute(spelling, folder) for spelling in (path, portable) for folder in (self._folder, "")
        )
        for candidate in candidates:
            if is_file(candidate):
                return candidate
        moved = os.path.join(self._folder, os.path.basename(portable))
        if not is_file(moved):
            raise DataError(f"can't find {path!r}; tried {', '.join(candidates | {moved: None})}")
        if (other := self._moved.setdefault(moved, os.path.normpath(portable))) != os.path.normpath(portable):
            raise DataError(f"can't find {path!r}, and {moved} already stands in for {other!r}. Correct the paths")
        return moved

    def _at_offset(self, file: File, id: str, offset: int) -> Record | Fault:
        entry = ark.locate(self._session, file, id, offset, self._request)[0]
        is_line = isinstance(entry, Fault) or entry.codec.is_text
        if is_line and offset and self._session.peek(file, offset - 1, 1) not in b" \t":
            raise DataError(
                f"no object starts at byte {offset:,} of {file.path}. Was the archive rewritten after the scp?"
            )
        return entry

    def _look_up(self, file: File, id: str) -> Record | Fault:
        """Without an offset, the file is one object or an archive that has the key."""
        if file not in self._entries:
            head = self._session.peek(file, 0, HEAD_BYTES)
            if npy.matches(head):
                return next(npy.scan(self._session, file, self._request))._replace(id=id)
            if not ark.matches(head):
                raise DataError(f"{file.path} is neither a Kaldi file nor an npy file")
            if ark.is_keyless(head):
                return next(ark.scan(self._session, file, self._request))._replace(id=id)
            entries: dict[str, Record | Fault] = {}
            for entry in ark.scan(self._session, file, self._request):
                entries[entry.id] = Fault.at(file.path, entry.id, "duplicate id") if entry.id in entries else entry
            self._entries[file] = entries
        if id not in self._entries[file]:
            raise DataError(f"the line has no offset, and {file.path} has no entry with this key")
        return self._entries[file][id]


def _cut(record: Record, ranges: str) -> Record:
    """Apply `first:last` or `first:last,first:last`; both ends are included."""
    parts = ranges.split(",")
    if len(parts) > 2:
        raise DataError(f"expected a range such as [0:9] or [0:9,2:3], found [{ranges}]")
    first_row, rows = _span(parts[0], record.rows, _ROW_SLACK, "rows")
    first_column, width = _span(parts[1] if len(parts) == 2 else ":", record.width, 0, "columns")
    return record._replace(first_row=first_row, rows=rows, first_column=first_column, width=width)


def _span(text: str, extent: int, slack: int, noun: str) -> tuple[int, int]:
    if text.strip() == ":":
        return 0, extent
    match = _RANGE.fullmatch(text.strip())
    if not match:
        raise DataError(f"expected a range of {noun} such as 0:9, found {text!r}")
    first, last = int(match[1]), int(match[2])
    if first > last or first >= extent or last >= extent + slack:
        raise DataError(f"the range {text} doesn't fit {extent} {noun}; ranges count from 0 and include their end")
    return first, min(last + 1, extent) - first
