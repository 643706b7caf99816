"""Texts for a track of tokens: Kaldi's `text`, with an id and a text on each line, or a file for each sequence."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamer.formats.labels import LabelContext, Labels
from streamer.formats.records import Codec, Fault, Record, ScanRequest
from streamer.io.files import File, FileSession
from streamer.io.texts import read_text
from streamer.text import numbered_lines

NAME = "transcripts"


@dataclass(eq=False)
class _Texts(Codec):
    """Gives each text whole, as one label. A record's offset is its place in `texts`."""

    texts: list[str]

    is_text = True

    def read_labels(self, session: FileSession, record: Record, context: LabelContext) -> Labels:
        return Labels(np.array([[self.texts[record.offset]]]))


def scan(session: FileSession, file: File, request: ScanRequest) -> Iterator[Record | Fault]:
    text = read_text(session, file)
    rows = [line.split(None, 1) for _, line in numbered_lines(text)]
    is_own = request.file_a_sequence or (
        len(request.lengths) == 1 and not any(row[0] in request.lengths for row in rows)
    )
    if is_own and not (len(rows) == 1 and rows[0][0] == file.stem and len(rows[0]) == 2):
        rows = [[file.stem, text]]
    return records_of_texts(file, [(row[0], "".join(row[1:])) for row in rows])


def records_of_texts(file: File, texts: list[tuple[str, str]]) -> Iterator[Record]:
    """Each pair is an id and its text."""
    codec = _Texts([text for _, text in texts])
    return (Record.whole(id, file, codec, number, (1,)) for number, (id, _) in enumerate(texts))
