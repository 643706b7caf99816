"""Runs a table of C calls without taking the GIL between them.

Handing the GIL from thread to thread takes as long as reading a megabyte does.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import ArrayLike, NDArray

from streamer.kernels.cpu.jit import Kernel, kernel

# A row for each call: the function's address, the result that means success, a mask of the result's bits,
# and the arguments. Those are all integers or pointers, and a function ignores the ones that it doesn't take.
Calls = NDArray[np.int64]
MAX_ARGUMENTS = 11

ANY_RESULT, INT_RESULT, SIZE_RESULT = 0, 0xFFFFFFFF, -1


def calls(function: Any, mask: int, expected: ArrayLike, *arguments: ArrayLike) -> Calls:
    """A call of a ctypes function for each entry of the arrays among the arguments."""
    columns = (ctypes.cast(function, ctypes.c_void_p).value or 0, expected, mask, *arguments)
    table = np.zeros((max(map(np.size, columns)), 3 + MAX_ARGUMENTS), np.int64)
    for number, column in enumerate(columns):
        table[:, number] = column
    return table


def _call(_context: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        word, data = ir.IntType(64), context.make_array(row)(context, builder, arguments[0]).data
        address, _, _, *values = (builder.load(builder.gep(data, [word(i)])) for i in range(3 + MAX_ARGUMENTS))
        function = builder.inttoptr(address, ir.FunctionType(word, [word] * MAX_ARGUMENTS).as_pointer())
        return builder.call(function, values)

    return types.int64(row), generate


call: Kernel = intrinsic(_call)


@kernel
def run_calls(table: Calls, stop: NDArray[np.bool_]) -> bool:
    """Whether all succeeded. It gives up at the first that doesn't, or when `stop[0]` is set."""
    for row in table:  # noqa: SIM110
        if stop[0] or call(row) & row[2] != row[1]:
            return False
    return True
