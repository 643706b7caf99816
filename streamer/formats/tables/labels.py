"""Reads one column of a table as labels: class ids, floats or names."""

from collections.abc import Set
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamer.formats.labels import NO_NAME, LabelContext, Labels, name_array
from streamer.formats.records import Codec, Fault, Record, ScanRequest
from streamer.formats.tables.columns import ColumnSelection
from streamer.formats.tables.grouping import Grouping, Vocabulary, as_text
from streamer.formats.tables.numbers import as_mask, parse_numbers, trimmed
from streamer.formats.tables.ordering import RowSorter
from streamer.formats.tables.table import Cells
from streamer.io.files import File, FileSession

_NO_LABEL = ("", "nan", "NaN", "NA", "<NA>", "N/A", "n/a", "#N/A")


@dataclass(eq=False)
class _LabelColumn(Codec):
    """Reads a table's column of labels. A record's offset is its first row among all of them."""

    labels: Labels

    is_text = True

    def read_labels(self, session: FileSession, record: Record, context: LabelContext) -> Labels:
        start = record.offset + record.first_row
        return self.labels.cut(start, start + record.rows)


def _labels(cells: Cells, decimal_mark: str | None, class_names: Set[str]) -> Labels:
    """Whole numbers stay words here, since `classes` may make them names. What is missing is NaN or NO_NAME."""
    if pa.types.is_boolean(cells.type):
        cells = cells.cast(pa.int8())
    if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        return Labels(parse_numbers(cells, None).values[:, None])
    is_null, cells = as_mask(cells.is_null()), trimmed(as_text(cells))
    is_class = as_mask(pc.is_in(cells, pa.array(class_names, pa.string()))) & ~is_null
    absent = as_mask(pc.is_in(cells, pa.array(_NO_LABEL))) & ~is_class
    if (
        not is_class.any()
        and pc.any(pc.match_substring_regex(cells, r"^[^a-df-zA-DF-Z]*[0-9][.,eE]|^[-+]?[.,][0-9]")).as_py()
    ):
        values, wrong = parse_numbers(cells, decimal_mark)
        if wrong is None:
            return Labels(values[:, None])
    words = Vocabulary()
    places = words.encode(pc.if_else(absent, NO_NAME, cells))
    return Labels(name_array(list(words.numbers))[:, None], places)


def scan_labels(
    session: FileSession, file: File, selection: ColumnSelection, request: ScanRequest
) -> list[Record | Fault]:
    table, (column,) = selection.table, selection.columns
    grouping = Grouping(table, selection.id_column, file.stem)
    sorter, blocks = RowSorter(selection), []
    for rows_read in selection.blocks(session, request.report.notes, file.path):
        blocks.append((grouping.add(rows_read), rows_read.columns[column], rows_read.places))
        sorter.add(rows_read, blocks[-1][0])
    if not blocks:
        return []
    sequences = np.concatenate([block[0] for block in blocks])
    labels = _labels(pa.concat_arrays([block[1] for block in blocks]), table.decimal_mark, request.class_names)

    problems = {}
    if not selection.keeps_missing and len(rows := np.flatnonzero(labels.missing(request.class_names))):
        places = np.concatenate([block[2] for block in blocks])
        numbers, firsts = np.unique(sequences[rows], return_index=True)
        advice = f"found {selection.absence} or NaN. missing='split' cuts the sequence at such rows"
        for number, place in zip(numbers.tolist(), places[rows[firsts]].tolist(), strict=True):
            problems[number] = f"expected a label at {selection.name(place, column)}, {advice}"
    if grouping.is_interleaved or selection.time_column is not None:
        order, timeline, wrong_times = sorter.sort(request.report.notes, file.path)
        request.report.timelines |= {file: timeline} if timeline else {}
        problems |= wrong_times
        labels = Labels(labels.values[order]) if labels.places is None else Labels(labels.values, labels.places[order])

    codec = _LabelColumn(labels)
    return [
        Fault.at(file.path, id, problems[number])
        if number in problems
        else Record.whole(id, file, codec, first, (rows,))
        for number, (id, first, rows) in enumerate(grouping.spans())
    ]
