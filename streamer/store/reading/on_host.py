"""Checks every value of a corpus on the host, a piece at a time, so that its size doesn't matter."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.corpus import FaultLog
from streamer.errors import DataError
from streamer.formats import Records, as_float32
from streamer.formats.hdf5.pack import checksum_of
from streamer.formats.sequential import pieces_of, runs_of
from streamer.io.files import FileSession
from streamer.store.packs import PackChecksums
from streamer.store.plan import OVERFLOW, describe_value


def check_values(
    records: Records, dtype: str, fault_log: FaultLog, advance: Callable[[int], None]
) -> tuple[float, float]:
    """Report what can't be read or held as `dtype`. Returns the range of the other sequences' values."""
    lows, highs = [np.inf] * len(records), [-np.inf] * len(records)
    limit, packed, checksums = OVERFLOW[dtype], PackChecksums.of(records), [0] * len(records)
    with FileSession() as session:
        for run in runs_of(records):
            try:
                for index, frame, stored in pieces_of(session, records, run):
                    values = as_float32(stored)
                    low, high = float(values.min()), float(values.max())
                    if -limit < low and high < limit:
                        lows[index], highs[index] = min(lows[index], low), max(highs[index], high)
                    else:
                        fault_log.report(records.fault(index, _first_problem(stored, frame, dtype)))
                    if packed.known[index]:
                        checksums[index] = (checksums[index] + checksum_of(values, frame)) % (1 << 64)
                    advance(len(values))
            except DataError as error:
                for index in run:
                    fault_log.report(records.fault(index, error))
    packed.verify(np.array(checksums, np.uint64), records, fault_log)
    sound = fault_log.survivors(records.ids)
    return float(np.take(lows, sound).min(initial=np.inf)), float(np.take(highs, sound).max(initial=-np.inf))


def _first_problem(stored: NDArray[Any], first_frame: int, dtype: str) -> str:
    row, column = divmod(int(np.argmin(np.abs(as_float32(stored)) < OVERFLOW[dtype])), stored.shape[1])
    return describe_value(float(stored[row, column]), f"at frame {first_frame + row}, column {column}", dtype)
