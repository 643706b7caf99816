"""Checks every value of a corpus on the host, a piece at a time, so that its size doesn't matter."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.corpus import Ledger
from streamer.errors import DataError
from streamer.formats import Records, Session, as_float32
from streamer.formats.hdf5.pack import checksum_of
from streamer.store.packs import Vouched
from streamer.store.workbench import OVERFLOW, describe_value

PIECE_VALUES = 1 << 18

# A record's number, a frame in it, and the values from there on.
Piece = tuple[int, int, NDArray[Any]]


def check_values(records: Records, dtype: str, ledger: Ledger, advance: Callable[[int], None]) -> tuple[float, float]:
    """Report what can't be read or held as `dtype`. Returns the range of the other sequences' values."""
    lows, highs = [np.inf] * len(records), [-np.inf] * len(records)
    limit, vouched, checksums = OVERFLOW[dtype], Vouched.of(records), [0] * len(records)
    with Session() as session:
        for run in runs_of(records):
            try:
                for index, frame, stored in pieces_of(session, records, run):
                    values = as_float32(stored)
                    low, high = float(values.min()), float(values.max())
                    if -limit < low and high < limit:
                        lows[index], highs[index] = min(lows[index], low), max(highs[index], high)
                    else:
                        ledger.report(records.fault(index, _first_problem(stored, frame, dtype)))
                    if vouched.known[index]:
                        checksums[index] = (checksums[index] + checksum_of(values, frame)) % (1 << 64)
                    advance(len(values))
            except DataError as error:
                for index in run:
                    ledger.report(records.fault(index, error))
    vouched.verify(np.array(checksums, np.uint64), records, ledger)
    sound = np.array([id not in ledger.reasons for id in records.ids])
    return float(np.min(lows, where=sound, initial=np.inf)), float(np.max(highs, where=sound, initial=-np.inf))


def runs_of(records: Records) -> Iterator[range]:
    """Each record alone, or with its neighbours in one array that can only be read from its start."""
    table = records.table
    place = table[["file", "codec", "offset"]]
    seekable = np.array([codec.seekable for codec in records.codecs])[table["codec"]]
    firsts = np.flatnonzero(seekable | np.append(True, place[1:] != place[:-1])).tolist()
    return map(range, firsts, [*firsts[1:], len(records)])


def pieces_of(session: Session, records: Records, run: range) -> Iterator[Piece]:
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


def _first_problem(stored: NDArray[Any], first_frame: int, dtype: str) -> str:
    row, column = divmod(int(np.argmin(np.abs(as_float32(stored)) < OVERFLOW[dtype])), stored.shape[1])
    return describe_value(float(stored[row, column]), f"at frame {first_frame + row}, column {column}", dtype)
