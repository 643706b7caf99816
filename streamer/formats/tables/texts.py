"""Reads one column of a table as the texts of a track of tokens."""

from streamer.formats.records import Fault, Record, ScanRequest
from streamer.formats.tables.columns import ColumnSelection
from streamer.formats.tables.grouping import Grouping
from streamer.formats.transcripts import records_of_texts
from streamer.io.files import File, FileSession


def scan_texts(
    session: FileSession, file: File, selection: ColumnSelection, request: ScanRequest
) -> list[Record | Fault]:
    """A cell holds a text or a list of tokens. A sequence's cells are joined, unless each frame has the same one."""
    grouping, (column,) = Grouping(selection.table, selection.id_column, file.stem), selection.columns
    cells: dict[int, list[str]] = {}
    for block in selection.blocks(session, request.report.notes, file.path):
        for number, cell in zip(grouping.add(block).tolist(), block.columns[column].to_pylist(), strict=True):
            parts = cell if isinstance(cell, list) else [] if cell is None else [cell]
            cells.setdefault(number, []).append(" ".join(map(str, parts)))
    texts = []
    for number, (id, _, rows) in enumerate(grouping.spans()):
        is_repeated = rows == request.lengths.get(id) and len(set(cells[number])) == 1
        texts.append((id, cells[number][0] if is_repeated else " ".join(cells[number])))
    return list(records_of_texts(file, texts))
