"""Joins runs of an array's rows in one call that doesn't hold the GIL.

`np.concatenate` lets go of the GIL for each run, and beside a loop over batches waits long to get it back.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.io.native import compiled, row_addresses

_JOIN = """
%Run = type {i8*, i64}
declare i8* @memcpy(i8*, i8*, i64)

define void @join(i8* %joined, %Run* %first, %Run* %end) {
entry:
    br label %loop
loop:
    %row = phi %Run* [%first, %entry], [%next, %loop]
    %into = phi i8* [%joined, %entry], [%after, %loop]
    %run = load %Run, %Run* %row
    %from = extractvalue %Run %run, 0
    %size = extractvalue %Run %run, 1
    call i8* @memcpy(i8* %into, i8* %from, i64 %size)
    %after = getelementptr i8, i8* %into, i64 %size
    %next = getelementptr %Run, %Run* %row, i64 1
    %is_last = icmp eq %Run* %next, %end
    br i1 %is_last, label %done, label %loop
done:
    ret void
}
"""


def join_runs(array: NDArray[Any], first: NDArray[np.int64], rows: NDArray[np.int64]) -> NDArray[Any]:
    """`rows[i]` rows from row `first[i]`, for each of one or more runs. One unbroken run isn't copied."""
    array, stop = np.ascontiguousarray(array), first + rows
    if first.min() < 0 or rows.min() < 0 or stop.max() > len(array):
        raise IndexError(f"a run lies outside the array's {len(array):,} rows.")
    if (first[1:] == stop[:-1]).all():
        return array[first[0] : stop[-1]]
    joined = np.empty((rows.sum(), *array.shape[1:]), array.dtype)
    runs = np.column_stack([row_addresses(array, first), rows * array[:1].nbytes])
    compiled(_JOIN, "join")(*map(ctypes.c_int64, (joined.ctypes.data, *row_addresses(runs, [0, len(runs)]).tolist())))
    return joined
