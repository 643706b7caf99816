"""Runs tables of C calls on several threads, none of which takes the GIL.

Handing the GIL from thread to thread takes as long as reading a megabyte does. The loop is compiled with llvmlite,
since importing Numba takes longer than loading most corpora.
"""

import ctypes
from collections.abc import Sequence
from enum import IntEnum, IntFlag
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# A row for each call.
Calls = NDArray[np.int64]


class Column(IntEnum):
    FUNCTION = 0
    FLAGS = 1
    # A call has succeeded if these bits of its result are as expected. It then sets SUCCEEDED to 1.
    MASK = 2
    EXPECTED = 3
    SUCCEEDED = 4
    # They are all integers or pointers, and a function ignores those that it doesn't take.
    ARGUMENTS = 5


class Flag(IntFlag):
    NONE = 0
    # The table ends here if it has been told to stop.
    MAY_STOP = 1
    # Its result is the first argument of later calls that have TAKES_KEPT.
    KEEPS = 2
    TAKES_KEPT = 4
    # The table ends if it fails.
    ESSENTIAL = 8


MAX_ARGUMENTS = 11
ROW_WORDS = Column.ARGUMENTS + MAX_ARGUMENTS
# Masks.
ANY_RESULT, INT_RESULT, INT_SIGN, SIZE_RESULT = 0, 0xFFFFFFFF, 0x80000000, -1

_FUNCTION_TYPE = f"i64 ({', '.join(['i64'] * MAX_ARGUMENTS)})"
_LOAD_ROW = "\n".join(
    f"%at{word} = getelementptr i64, i64* %row, i64 {word}\n%word{word} = load i64, i64* %at{word}"
    for word in range(ROW_WORDS)
)
_LATER_ARGUMENTS = ", ".join(f"i64 %word{word}" for word in range(Column.ARGUMENTS + 1, ROW_WORDS))
_TEST_FLAGS = "\n".join(
    f"%bit_{flag.name} = and i64 %word{Column.FLAGS}, {flag.value}\n%{flag.name} = icmp ne i64 %bit_{flag.name}, 0"
    for flag in Flag
)
# Its argument points at a table's start, its end, and the flag that stops it.
_SOURCE = f"""
define i64 @run_table({{i64*, i64*, i8*}}* %job) {{
entry:
    %fields = load {{i64*, i64*, i8*}}, {{i64*, i64*, i8*}}* %job
    %start = extractvalue {{i64*, i64*, i8*}} %fields, 0
    %end = extractvalue {{i64*, i64*, i8*}} %fields, 1
    %stop_at = extractvalue {{i64*, i64*, i8*}} %fields, 2
    br label %loop
loop:
    %row = phi i64* [%start, %entry], [%next_row, %calling]
    %kept = phi i64 [-1, %entry], [%next_kept, %calling]
    %at_end = icmp eq i64* %row, %end
    br i1 %at_end, label %done, label %reading
reading:
    {_LOAD_ROW}
    {_TEST_FLAGS}
    %stop = load volatile i8, i8* %stop_at
    %told = icmp ne i8 %stop, 0
    %stops = and i1 %told, %MAY_STOP
    br i1 %stops, label %done, label %calling
calling:
    %function = inttoptr i64 %word{Column.FUNCTION} to {_FUNCTION_TYPE}*
    %first = select i1 %TAKES_KEPT, i64 %kept, i64 %word{Column.ARGUMENTS}
    %result = call i64 %function(i64 %first, {_LATER_ARGUMENTS})
    %next_kept = select i1 %KEEPS, i64 %result, i64 %kept
    %masked = and i64 %result, %word{Column.MASK}
    %as_expected = icmp eq i64 %masked, %word{Column.EXPECTED}
    %succeeded = zext i1 %as_expected to i64
    store volatile i64 %succeeded, i64* %at{Column.SUCCEEDED}
    %next_row = getelementptr i64, i64* %row, i64 {ROW_WORDS}
    %gives_up = select i1 %as_expected, i1 false, i1 %ESSENTIAL
    br i1 %gives_up, label %done, label %loop
done:
    ret i64 0
}}
"""


def calls(function: Any, mask: int, expected: ArrayLike, *arguments: ArrayLike, flags: ArrayLike = Flag.NONE) -> Calls:
    """A call of a ctypes function for each entry of the arrays among the arguments."""
    columns = (ctypes.cast(function, ctypes.c_void_p).value or 0, flags, mask, expected, 0, *arguments)
    table = np.zeros((np.broadcast(*columns).size, ROW_WORDS), np.int64)
    for number, column in enumerate(columns):
        table[:, number] = column
    return table


def succeeded(table: Calls) -> NDArray[np.bool_]:
    return table[:, Column.SUCCEEDED].astype(bool)


def row_addresses(matrix: NDArray[Any]) -> NDArray[np.int64]:
    addresses: NDArray[np.int64] = matrix.ctypes.data + np.arange(len(matrix)) * matrix.strides[0]
    return addresses


@cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _run_table() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    # A context of its own, since Numba may be compiling on another thread.
    engine = binding.create_mcjit_compiler(binding.parse_assembly(_SOURCE, binding.create_context()), machine)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(engine.get_function_address("run_table"))
    function.owner = engine
    return function


def _jobs(tables: Sequence[Calls], stop: NDArray[np.bool_]) -> NDArray[np.int64]:
    return np.array([(table.ctypes.data, table.ctypes.data + table.nbytes, stop.ctypes.data) for table in tables])


def run_lanes(before: Calls, lanes: Sequence[Calls], after: Calls, stop: NDArray[np.bool_]) -> bool:
    """Run `before`, then each lane on a POSIX thread of its own, then `after`. The lanes record their own success.

    Returns whether `before` and `after` succeeded. Not for the main thread: Ctrl-C would free what the lanes use.
    """
    run_table, jobs = _run_table(), _jobs(lanes, stop)

    def run_here(*parts: Calls) -> Calls:
        job = _jobs([table := np.concatenate(parts)], stop)
        run_table(job.ctypes.data)
        return table

    # Each new thread's id is written straight into the call that joins it.
    joins = calls(libc().pthread_join, INT_RESULT, 0, np.zeros(len(lanes)))
    thread = (row_addresses(joins[:, Column.ARGUMENTS :]), 0, ctypes.cast(run_table, ctypes.c_void_p).value or 0)
    starts = calls(libc().pthread_create, INT_RESULT, 0, *thread, row_addresses(jobs))
    began, started = np.split(succeeded(run_here(before, starts)), [len(before)])
    unstarted = calls(run_table, ANY_RESULT, 0, row_addresses(jobs)[~started])  # the system has no more threads
    return bool(began.all() & succeeded(run_here(unstarted, joins[started], after)).all())
