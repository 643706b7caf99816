"""HTK script files, and any other list of paths: lines of `path`, `name=path` or `name=path[first,last]`."""

import os
import re
from collections.abc import Iterator

from streamer.errors import DataError
from streamer.formats.htk.parameters import SUFFIXES
from streamer.formats.records import Fault, Record, ScanListed, ScanRequest
from streamer.formats.same_names import ids_of_files
from streamer.io.files import File, FileSession
from streamer.io.listed_files import ListedFiles
from streamer.io.locations import stem_of
from streamer.io.paths import refuse_command
from streamer.io.texts import read_text
from streamer.text import decode_head, numbered_lines

NAME = "HTK scp"

_LINE = re.compile(r"(?:(?P<name>(?:(?!://)[^=])+)=)?(?P<path>.+?)(?:\[(?P<range>[^\[\]]*)\])?")
_RANGE = re.compile(r"\s*([0-9]{1,18})\s*,\s*([0-9]{1,18})\s*")
# One word that ends in an extension, and holds nothing that separates the cells of a table.
_PATH = re.compile(r'("[^"]+|[^\s,;|]+)\.[A-Za-z][\w.]*(\?\S+=\S+)?"?(\[[^\[\]]*\])?')
_KALDI_LOCATION = re.compile(r"(:[0-9]+(\[[^\[\]]*\])?|\|)$")


def matches(head: bytes) -> bool:
    lines = [line for _, line in _lines(decode_head(head))]
    return bool(lines) and all(len(line) < 1024 and _PATH.fullmatch(line) for line in lines[:-1][:2] or lines)


def starts_with_path(session: FileSession, file: File, head: bytes) -> bool:
    """For a file known to be an scp: whether it is HTK's, even if its paths have spaces or no extension."""
    for _, line in _lines(decode_head(head))[:1]:
        if len(line.split()) == 1 or line.startswith('"'):
            return True
        targets, (first, rest) = ListedFiles(session, file), line.split(None, 1)
        if targets.exists(_split(line, targets)[1]):
            return True
        # A Kaldi key may hold `=` too, as `snr=5_u1` does.
        return "=" in first and not _KALDI_LOCATION.search(rest) and not targets.exists(rest.partition("[")[0])
    return False


def _lines(text: str) -> list[tuple[int, str]]:
    return [(number, line) for number, line in numbered_lines(text) if not line.startswith("#")]


def _split(line: str, targets: ListedFiles) -> tuple[str | None, str, str | None]:
    """The name, the path and the range."""
    parts = _LINE.fullmatch(line[1:-1] if line.count('"') == 2 and line[0] == line[-1] == '"' != line[1] else line)
    assert parts is not None
    name, path = parts["name"] and parts["name"].strip(' \t"'), parts["path"].strip(' \t"')
    if name and not targets.exists(path) and targets.exists(f"{name}={path}"):  # a folder such as `speaker=7`
        return None, f"{name}={path}", parts["range"]
    return name, path, parts["range"]


def scan(session: FileSession, file: File, request: ScanRequest, scan_listed: ScanListed) -> Iterator[Record | Fault]:
    targets = ListedFiles(session, file)
    lines = [(number, line, *_split(line, targets)) for number, line in _lines(read_text(session, file))]
    stems = ids_of_files(path for _, _, name, path, _ in lines if not name)
    for number, line, name, path, span in lines:
        id = _without_extension(name, path) if name else stems[path]
        try:
            refuse_command(line)
            entries = scan_listed(targets.open(path))
            if len(entries) == 1 and (name or span is not None or entries[0].id == stem_of(path)):
                if isinstance(entries[0], Fault):
                    raise DataError(entries[0].message)
                yield _cut(entries[0], span)._replace(id=id)
            elif name or span is not None:
                raise DataError(f"a name or a range needs a file of one sequence, but {path!r} has {len(entries):,}")
            else:
                yield from entries
        except DataError as error:
            yield Fault.at(f"{file.path}, line {number}", id, error)


def _without_extension(name: str, path: str) -> str:
    """A name stands for a file, but a dot in it may as well be part of the id."""
    stem, extension = os.path.splitext(name.replace("\\", "/"))
    is_extension = extension.lower() in SUFFIXES or (extension[1:].isalpha() and path.endswith(extension))
    return stem if is_extension else stem + extension


def _cut(record: Record, span: str | None) -> Record:
    if span is None:
        return record
    if not (match := _RANGE.fullmatch(span)):
        raise DataError(f"expected a range such as [0,9], found {f'[{span[:40]}]'!r}")
    first, last = int(match[1]), int(match[2])
    if not first <= last < record.rows:
        raise DataError(
            f"the range [{first},{last}] doesn't fit {record.rows:,} frames; ranges count from 0 and include their end"
        )
    return record._replace(first_row=record.first_row + first, rows=last + 1 - first)
