"""One Kaldi text object: a matrix or float vector in brackets, or a line of labels or posteriors."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.kaldi import posteriors
from streamer.formats.labels import LabelContext, Labels
from streamer.formats.records import Codec, Fault, Record, ScanRequest
from streamer.io.files import File, FileSession
from streamer.io.texts import read_until
from streamer.text import as_name

# As Python objects, words take ten times their bytes.
_TEXT_BLOCK_BYTES = 32 << 10
_LINE_END = re.compile(rb"[\r\n]")
_BRACKET = re.compile(rb"[\[\]]")
# `[noise]` is a label, but `[ 1 2 ]` and `[1 2]` are vectors.
_OPENING_BRACKET = re.compile(rb"[ \t]*\[(?=[\s\]\d+.-]|$)")
_PLAIN_INTEGERS = re.compile(rb"(?:\s*+-?(?:0|[1-9][0-9]{0,17})(?!\S))*+\s*")


@dataclass(frozen=True)
class _TextMatrix(Codec):
    """Reads a Kaldi text matrix or vector. A record's offset is just after the opening bracket."""

    seekable = False

    def read(self, session: FileSession, record: Record, start: int, stop: int) -> NDArray[Any]:
        words = read_until(session, record.file, record.offset, _BRACKET)[0].split()
        try:
            return np.array(words, np.float64).reshape(record.stored_rows, -1)[start:stop]
        except ValueError:
            place = next(place for place, word in enumerate(words) if not posteriors.are_floats([word]))
            row, column = divmod(place, record.stored_width)
            raise DataError(
                f"expected a number at row {row}, column {column}, found {as_name(words[place][:40])!r}"
            ) from None

    def blocks(self, session: FileSession, record: Record) -> Iterator[NDArray[Any]]:
        offset, width, rest, words = record.offset, record.stored_width, b"", []
        while True:
            data, closed, _ = session.peek(record.file, offset, _TEXT_BLOCK_BYTES).partition(b"]")
            offset += len(data)
            words += (rest + data).split()
            rest = words.pop() if data and not closed and not data[-1:].isspace() else b""
            whole = len(words) // width * width
            try:
                yield np.array(words[:whole], np.float64).reshape(-1, width)
            except ValueError:
                self.read(session, record, 0, 0)  # says where
                raise
            del words[:whole]
            if closed or not data:
                return


@dataclass(frozen=True)
class _LabelLine(Codec):
    """Reads the labels that follow a key in a Kaldi text archive."""

    is_text = True

    def read_labels(self, session: FileSession, record: Record, context: LabelContext) -> Labels:
        line = read_until(session, record.file, record.offset, _LINE_END)[0].rstrip(b"\x1a")
        is_plain = _PLAIN_INTEGERS.fullmatch(line)
        labels = Labels(np.array(line.split(), np.int64)[:, None]) if is_plain else Labels.of_words(line.split())
        return labels.cut(record.first_row, record.first_row + record.rows)


def locate(session: FileSession, file: File, id: str, offset: int, request: ScanRequest) -> tuple[Record | Fault, int]:
    """The object that starts at `offset`, and where it ends."""
    opening = _OPENING_BRACKET.match(session.peek(file, offset, 64))
    if not opening:
        line = read_until(session, file, offset, _LINE_END)[0]
        if request.role != "labels":
            found = as_name(line.strip()[:40])
            return Fault.at(file.path, id, f"expected a matrix in [ ], found {found!r}"), offset + len(line)
        return Record.whole(id, file, _LabelLine(), offset, (len(line.split()),)), offset + len(line)

    start = offset + opening.end()
    body, closed = read_until(session, file, start, _BRACKET)
    end = start + len(body) + 1
    if not closed:
        raise DataError(f"{file.path} is truncated: the closing ] is missing. Write or copy the file again")
    if session.peek(file, end - 1, 1) == b"[":
        next_entry = max(body.rfind(b"\n"), 0)
        return Fault.at(file.path, id, "the closing ] is missing"), start + next_entry
    # The posteriors of a single frame look like a vector, which could not be its labels.
    is_one_frame = request.lengths.get(id) == 1 and b"\n" not in body and posteriors.are_pairs(body.split())
    if is_one_frame or session.peek(file, end, 64).lstrip(b" \t").startswith(b"["):
        return _locate_posteriors(session, file, id, offset, request)

    lines = body.splitlines()
    widths = [width for line in lines if (width := len(line.split()))]
    for row, width in enumerate(widths):
        if width != widths[0]:
            problem = f"row {row} (counting from 0) has {width} numbers, but the first has {widths[0]}"
            return Fault.at(file.path, id, problem), end
    is_vector = len(widths) == 1 and lines[0].strip()  # a matrix starts on a new line
    shape = (widths[0],) if is_vector else (len(widths), widths[0] if widths else 0)
    return Record.or_fault(id, file, _TextMatrix(), start, shape), end


def _locate_posteriors(
    session: FileSession, file: File, id: str, offset: int, request: ScanRequest
) -> tuple[Record | Fault, int]:
    line = read_until(session, file, offset, _LINE_END)[0]
    try:
        pairs = posteriors.parse_text(line)
    except DataError as error:
        return Fault.at(file.path, id, error), offset + len(line)
    return posteriors.to_entry(pairs, id, file, offset, posteriors.Posteriors(len(line)), request), offset + len(line)
