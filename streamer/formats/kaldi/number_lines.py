"""Lines of an id and bare numbers, such as `utt2dur`, for a track of floats."""

from collections.abc import Iterator

import numpy as np

from streamer.formats.arrays import InMemory
from streamer.formats.records import Fault, Record, ScanRequest
from streamer.io.files import HEAD_BYTES, File, FileSession
from streamer.io.texts import read_text
from streamer.text import decode_head, is_number, numbered_lines

NAME = "Kaldi text"


def matches(head: bytes, request: ScanRequest) -> bool:
    if request.track is None or request.role != "frames" or request.columns or request.among_files:
        return False
    rows = [line.split(None, 2) for _, line in numbered_lines(decode_head(head))]
    rows = rows[:-1] if len(head) >= HEAD_BYTES and len(rows) > 1 else rows
    ids = {row[0] for row in rows}
    if len(ids) < len(rows) or not any(row[1:] for row in rows):
        return False
    are_known = ids <= request.lengths.keys()
    return are_known or all(not is_number(row[0]) and all(map(is_number, row[1:2])) for row in rows)


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    codec = InMemory()
    for number, line in numbered_lines(read_text(session, file)):
        id, *words = line.split()
        try:
            codec.arrays.append(np.array(words, np.float64))
        except ValueError:
            word = next(word for word in words if not is_number(word))
            problem = f"expected a number, found {word[:40]!r}. If these are names, give the track `classes`"
            yield Fault.at(f"{file.path}, line {number}", id, problem)
        else:
            yield Record.or_fault(id, file, codec, len(codec.arrays) - 1, (len(words),))
