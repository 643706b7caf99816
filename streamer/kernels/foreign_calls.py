"""Runs tables of C calls on several threads, none of which takes the GIL.

Handing the GIL from thread to thread takes as long as reading a megabyte does.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic
from numpy.typing import ArrayLike, NDArray

from streamer.kernels.cpu.jit import Kernel, c_function, helper, kernel

# A row for each call: the function's address, the result that means success, a mask of the result's bits,
# and the arguments. Those are all integers or pointers, and a function ignores the ones that it doesn't take.
Calls = NDArray[np.int64]
FIRST_ARGUMENT, MAX_ARGUMENTS = 3, 11
ROW_WORDS = FIRST_ARGUMENT + MAX_ARGUMENTS

ANY_RESULT, INT_RESULT, SIZE_RESULT = 0, 0xFFFFFFFF, -1


def calls(function: Any, mask: int, expected: ArrayLike, *arguments: ArrayLike) -> Calls:
    """A call of a ctypes function for each entry of the arrays among the arguments."""
    columns = (ctypes.cast(function, ctypes.c_void_p).value or 0, expected, mask, *arguments)
    table = np.zeros((max(map(np.size, columns)), ROW_WORDS), np.int64)
    for number, column in enumerate(columns):
        table[:, number] = column
    return table


def _call(_context: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        word, data = ir.IntType(64), context.make_array(row)(context, builder, arguments[0]).data
        address, _, _, *values = (builder.load(builder.gep(data, [word(i)])) for i in range(ROW_WORDS))
        function = builder.inttoptr(address, ir.FunctionType(word, [word] * MAX_ARGUMENTS).as_pointer())
        return builder.call(function, values)

    return types.int64(row), generate


call: Kernel = intrinsic(_call)


def _pointer_at(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.voidptr(address), generate


pointer_at: Kernel = intrinsic(_pointer_at)


@helper
def _succeeds(table: Calls, stop: NDArray[np.bool_]) -> bool:
    for row in table:  # noqa: SIM110
        if stop[0] or call(row) & row[2] != row[1]:
            return False
    return True


def _lane_main(address: int) -> int:
    """Its argument points at: the table's address, its rows, the stop flag's address, and the outcome."""
    lane = carray(pointer_at(address), 4, np.int64)
    table = carray(pointer_at(lane[0]), (lane[1], ROW_WORDS), np.int64)
    lane[3] = _succeeds(table, carray(pointer_at(lane[2]), 1, np.bool_))
    return 0


@kernel
def _run(before: Calls, starts: Calls, inline: Calls, joins: Calls, after: Calls, stop: NDArray[np.bool_]) -> bool:
    if not _succeeds(before, stop):
        return False
    started = np.zeros(len(starts), np.bool_)
    for lane in range(len(starts)):
        started[lane] = call(starts[lane]) & INT_RESULT == 0
    for lane in range(len(starts)):
        call(joins[lane] if started[lane] else inline[lane])  # the system may have no more threads
    return bool(_succeeds(after, np.zeros(1, np.bool_)))


@cache
def _entry_points() -> tuple[Any, ctypes.CDLL]:
    return c_function("int64(int64)", _lane_main), ctypes.CDLL(None)


def run_lanes(before: Calls, lanes: Sequence[Calls], after: Calls, stop: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Run `before`, then each lane on a POSIX thread of its own, then `after`. Returns which lanes succeeded.

    A table ends at its first failure, and all but `after` when `stop[0]` is set. If `before` or `after` fails,
    every lane has.
    """
    main, libc = _entry_points()
    states = np.array([(lane.ctypes.data, len(lane), stop.ctypes.data, 0) for lane in lanes], np.int64)
    inline = calls(main.ctypes, ANY_RESULT, 0, row_addresses(states))
    # Each new thread's id is written straight into the call that joins it.
    joins = calls(libc.pthread_join, INT_RESULT, 0, np.zeros(len(lanes)))
    ids = row_addresses(joins[:, FIRST_ARGUMENT:])
    starts = calls(libc.pthread_create, INT_RESULT, 0, ids, 0, main.address, row_addresses(states))
    succeeded: NDArray[np.bool_] = _run(before, starts, inline, joins, after, stop) & (states[:, 3] == 1)
    return succeeded


def row_addresses(matrix: NDArray[np.int64]) -> NDArray[np.int64]:
    addresses: NDArray[np.int64] = matrix.ctypes.data + np.arange(len(matrix)) * matrix.strides[0]
    return addresses
