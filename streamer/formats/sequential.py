"""Reads records from first to last, a piece at a time, so that their size doesn't matter."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.records import Fault, Records
from streamer.io.files import FileSession

PIECE_VALUES = 1 << 18

# A record's number, a frame in it, and the values from there on.
RecordRows = tuple[int, int, NDArray[Any]]


def runs_of(records: Records) -> Iterator[range]:
    """Each record alone, or with its neighbours in one array that can only be read from its start."""
    table = records.table
    place = table[["file", "codec", "offset"]]
    seekable = np.array([codec.seekable for codec in records.codecs], bool)[table["codec"]]
    firsts = np.flatnonzero(seekable | np.append(True, place[1:] != place[:-1])).tolist()
    return map(range, firsts, [*firsts[1:], len(records)])


def pieces_of(session: FileSession, records: Records, run: range) -> Iterator[RecordRows]:
    record = records[run.start]
    if record.codec.seekable:
        step = max(PIECE_VALUES // record.stored_width, 1)
        for start in range(0, record.rows, step):
            yield run.start, start, record.read(session, start, min(start + step, record.rows))
        return
    table = records.table[run.start : run.stop]
    starts, stops, top = table["first_row"], table["first_row"] + table["rows"], 0
    for block in filter(len, record.codec.blocks(session, record)):
        for number in np.flatnonzero((starts < top + len(block)) & (stops > top)).tolist():
            first, column = max(int(starts[number]), top), table["first_column"][number]
            values = block[first - top : stops[number] - top, column : column + record.width]
            yield run.start + number, first - int(starts[number]), values
        top += len(block)


def missing_rows(records: Records, report: Callable[[Fault], None]) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    """The place of each record that can be read, and which of its rows lack a value."""
    with FileSession() as session:
        for run in runs_of(records):
            missing = {place: np.zeros(records.rows[place], bool) for place in run}
            try:
                for place, row, values in pieces_of(session, records, run):
                    missing[place][row : row + len(values)] = np.isnan(values).any(1)
            except DataError as error:
                for place in run:
                    report(records.fault(place, error))
            else:
                yield from missing.items()
