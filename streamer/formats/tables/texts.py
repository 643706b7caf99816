"""Reads one column of a table as the texts of a track of tokens."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from streamer.formats.labels import NO_NAME, LabelContext, Labels
from streamer.formats.records import Codec, Fault, Record, ScanRequest
from streamer.formats.tables.columns import ColumnSelection
from streamer.formats.tables.grouping import Grouping
from streamer.formats.tables.ordering import RowSorter
from streamer.formats.transcripts import records_of_texts
from streamer.io.files import File, FileSession
from streamer.text import as_name


@dataclass(eq=False)
class _TokenLists(Codec):
    """Gives each list's entries as they are. A record's offset is its place in `lists`."""

    lists: list[list[Any]]

    is_text = is_tokenized = True

    def read_labels(self, session: FileSession, record: Record, context: LabelContext) -> Labels:
        return Labels.of_words([NO_NAME if token is None else as_name(token) for token in self.lists[record.offset]])


def scan_texts(
    session: FileSession, file: File, selection: ColumnSelection, request: ScanRequest
) -> list[Record | Fault]:
    """A cell holds a text or a list of tokens. A sequence's cells are joined, unless each frame has the same one."""
    grouping, (column,) = Grouping(selection.table, selection.id_column, file.stem), selection.columns
    sorter, cells = RowSorter(selection), []
    for block in selection.blocks(session, request.report.notes, file.path):
        sorter.add(block, grouping.add(block))
        cells += block.columns[column].to_pylist()
    if not cells:
        return []
    order, _, problems = sorter.sort(request.report.notes, file.path)
    by_id = {}
    for id, first, rows in grouping.spans():
        own = [cells[row] for row in order[first : first + rows].tolist()]
        is_repeated = rows == request.lengths.get(id) and all(cell == own[0] for cell in own)
        by_id[id] = [cell for cell in (own[:1] if is_repeated else own) if cell is not None]
    if any(isinstance(cell, list) for cell in cells):
        codec = _TokenLists([list(chain.from_iterable(own)) for own in by_id.values()])
        for number, tokens in enumerate(codec.lists):
            if None in tokens and not selection.keeps_missing:
                problems.setdefault(number, f"expected a token, found a null at token {tokens.index(None)}")
        records = [Record.whole(id, file, codec, number, (1,)) for number, id in enumerate(by_id)]
    else:
        records = list(records_of_texts(file, [(id, " ".join(map(str, own))) for id, own in by_id.items()]))
    return [
        Fault.at(file.path, record.id, problems[number]) if number in problems else record
        for number, record in enumerate(records)
    ]
