"""Kaldi script files: lines of a key and where its object lies."""

import re
from collections.abc import Iterator

from streamer.errors import DataError
from streamer.formats.kaldi import ark
from streamer.formats.kaldi.keys import KeyCheck
from streamer.formats.records import Fault, Record, ScanListed, ScanRequest
from streamer.io.files import HEAD_BYTES, File, FileSession
from streamer.io.listed_files import ListedFiles
from streamer.io.paths import refuse_command
from streamer.io.texts import read_text
from streamer.text import decode_head, numbered_lines

NAME = "Kaldi scp"

_LOCATION = re.compile(r"(?P<path>.+?)(?::(?P<offset>[0-9]{1,18}))?(?:\[(?P<ranges>[^\[\]]*)\])?")
_RANGE = re.compile(r"([0-9]{1,18}):([0-9]{1,18})")
# Labels such as `0:1 0:2` or `h i |` must not pass for a location.
_PLACE = re.compile(r"(:[0-9]+|\.(ark|mat|npy|htk|mfc|fbk|plp)(\?\S+)?)(\[[^\[\]]*\])?$")
_PATH_LIKE = re.compile(r"[./]|^\S*?[A-Za-z]\S*$")
# Kaldi lets a row range overshoot by this much, since segment times are rounded.
_ROW_SLACK = 3


def matches(head: bytes) -> bool:
    """The second line must fit too, since a table's title may end in a time of day."""
    lines = [line for _, line in numbered_lines(decode_head(head))]
    return bool(lines) and all(map(_has_location, lines[:2] if len(head) < HEAD_BYTES else lines[:-1][:2] or lines))


def _has_location(line: str) -> bool:
    location = "".join(line.split(None, 1)[1:])
    if location.endswith("|"):
        return any(sign in location for sign in "./:")
    place = _PLACE.search(location)
    return place is not None and (place[0][0] == "." or bool(_PATH_LIKE.search(location[: place.start()])))


def scan(session: FileSession, file: File, request: ScanRequest, scan_listed: ScanListed) -> Iterator[Record | Fault]:
    locator = _Locator(session, file, request, scan_listed)
    held: list[Record | Fault] = []
    for number, line in numbered_lines(read_text(session, file)):
        id, *location = line.split(None, 1)
        try:
            if not location:
                raise DataError("expected a key and a location, found only the key")
            held.append(locator.find(id, location[0]))
        except DataError as error:
            held.append(Fault.at(f"{file.path}, line {number}", id, error))
        if not locator.keys.has_renamings:  # else only the whole scp can tell whether they are meant
            yield held.pop()
    yield from locator.keys.checked(held, file, request.report)


class _Locator:
    """Finds the record that a line of a Kaldi scp points to."""

    def __init__(self, session: FileSession, file: File, request: ScanRequest, scan_listed: ScanListed) -> None:
        self._session, self._request, self._targets = session, request, ListedFiles(session, file)
        self._scan_listed, self.keys = scan_listed, KeyCheck(session)
        self._problems: dict[File, str | None] = {}
        self._indexes: dict[File, dict[str, Record | Fault]] = {}

    def find(self, id: str, location: str) -> Record:
        refuse_command(location)
        parts = _LOCATION.fullmatch(location)
        assert parts is not None
        file = self._targets.open(parts["path"])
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

    def _at_offset(self, file: File, id: str, offset: int) -> Record | Fault:
        self.keys.note_line(id, file, offset)
        entry, end = ark.locate(self._session, file, id, offset, self._request)
        self.keys.note_end(file, end)
        is_line = isinstance(entry, Fault) or entry.codec.is_text
        if is_line and offset and self._session.peek(file, offset - 1, 1) not in b" \t":
            raise DataError(
                f"no object starts at byte {offset:,} of {file.path}. Was the archive rewritten after the scp?"
            )
        if isinstance(entry, Record) and entry.codec.is_text and (problem := self._encoding_problem(file)):
            raise DataError(problem)
        return entry

    def _encoding_problem(self, file: File) -> str | None:
        """Each archive is checked once, however many lines point into it."""
        if file not in self._problems:
            self._problems[file] = None
            try:
                ark.check_encoding(self._session, file)
            except DataError as error:
                self._problems[file] = str(error)
        return self._problems[file]

    def _look_up(self, file: File, id: str) -> Record | Fault:
        """Without an offset, the file is one sequence with no id of its own, or it has the key."""
        if file not in self._indexes:
            index: dict[str, Record | Fault] = {}
            for entry in self._scan_listed(file):
                index[entry.id] = Fault.at(file.path, entry.id, "duplicate id") if entry.id in index else entry
            self._indexes[file] = index
        index = self._indexes[file]
        if id in index:
            return index[id]
        if list(index) == [file.stem]:
            return index[file.stem]._replace(id=id)
        raise DataError(f"the line has no offset, and {file.path} has no entry with this key")


def _cut(record: Record, ranges: str) -> Record:
    """Apply `first:last` or `first:last,first:last`; both ends are included."""
    parts = ranges.split(",")
    if len(parts) > 2 - record.codec.is_sparse:
        raise DataError(f"expected a range such as [0:9] or [0:9,2:3], found {f'[{ranges[:40]}]'!r}")
    first_row, rows = _span(parts[0], record.rows, _ROW_SLACK, "rows")
    first_column, width = _span(parts[1] if len(parts) == 2 else ":", record.width, 0, "columns")
    return record._replace(first_row=record.first_row + first_row, rows=rows, first_column=first_column, width=width)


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
