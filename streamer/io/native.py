"""Makes lists of C calls on threads that never take the GIL.

A loop over batches seldom lets go of the GIL, so a thread that needs it between two reads may wait milliseconds.
The loop here is compiled with llvmlite, since importing Numba takes longer than loading most corpora.
"""

import ctypes
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The function takes integers or pointers, ignores further ones, and returns an int that is 0 if it succeeds.
# A row without a function is skipped.
_MOST_ARGUMENTS = 11
CALL = np.dtype([("function", "i8"), ("arguments", "i8", _MOST_ARGUMENTS), ("is_done", "i8")])

_WORDS = range(_MOST_ARGUMENTS)
_LANES = f"""
%Call = type {{i32 ({", ".join("i64" for _ in _WORDS)})*, [{_MOST_ARGUMENTS} x i64], i64}}
%Lane = type {{%Call*, %Call*, i8*, i8*}}
declare i32 @pthread_create(i64*, i8*, i8* (%Lane*)*, %Lane*)
declare i32 @pthread_join(i64, i8*)

; A lane has its first call, the end of its calls, and two flags that stop it: the caller's, and that of a failure.
define i8* @run_lane(%Lane* %at) {{
entry:
    %lane = load %Lane, %Lane* %at
    %first = extractvalue %Lane %lane, 0
    %end = extractvalue %Lane %lane, 1
    %stop_at = extractvalue %Lane %lane, 2
    %failure_at = extractvalue %Lane %lane, 3
    br label %test
test:
    %row = phi %Call* [%first, %entry], [%next, %advance]
    %stop = load volatile i8, i8* %stop_at
    %failure = load volatile i8, i8* %failure_at
    %either = or i8 %stop, %failure
    %is_stopped = icmp ne i8 %either, 0
    %is_over = icmp eq %Call* %row, %end
    %ends = or i1 %is_stopped, %is_over
    br i1 %ends, label %done, label %fetch
fetch:
    %call = load %Call, %Call* %row
    %function = extractvalue %Call %call, 0
    %is_empty = icmp eq i32 ({", ".join("i64" for _ in _WORDS)})* %function, null
    br i1 %is_empty, label %advance, label %make
make:
    {" ".join(f"%word{n} = extractvalue %Call %call, 1, {n}" for n in _WORDS)}
    %result = call i32 %function({", ".join(f"i64 %word{n}" for n in _WORDS)})
    %has_failed = icmp ne i32 %result, 0
    br i1 %has_failed, label %fail, label %advance
advance:
    %is_done = getelementptr %Call, %Call* %row, i64 0, i32 2
    store volatile i64 1, i64* %is_done
    %next = getelementptr %Call, %Call* %row, i64 1
    br label %test
fail:
    store volatile i8 1, i8* %failure_at
    br label %done
done:
    ret i8* null
}}

; Gives the first lane a thread, runs the others, and waits. If the system has no more threads, they take turns.
define void @run_lanes(%Lane* %first, i64 %count) {{
entry:
    %thread_at = alloca i64
    %is_last = icmp eq i64 %count, 1
    br i1 %is_last, label %here, label %start
start:
    %error = call i32 @pthread_create(i64* %thread_at, i8* null, i8* (%Lane*)* @run_lane, %Lane* %first)
    %second = getelementptr %Lane, %Lane* %first, i64 1
    %others = sub i64 %count, 1
    call void @run_lanes(%Lane* %second, i64 %others)
    %has_started = icmp eq i32 %error, 0
    br i1 %has_started, label %join, label %here
join:
    %thread = load i64, i64* %thread_at
    call i32 @pthread_join(i64 %thread, i8* null)
    ret void
here:
    call i8* @run_lane(%Lane* %first)
    ret void
}}
"""


@cache
def compiled(source: str, name: str) -> Any:
    """A function of some LLVM source, which takes any number of `c_int64` and runs without the GIL."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    # A context of its own, since Numba may be compiling on another thread.
    engine = binding.create_mcjit_compiler(binding.parse_assembly(source, binding.create_context()), machine)
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(None)(engine.get_function_address(name))
    function.owner = engine
    return function


def row_addresses(array: NDArray[Any], rows: ArrayLike) -> NDArray[np.int64]:
    return np.asarray(array.ctypes.data + np.multiply(rows, array.strides[0]))


def set_calls(calls: NDArray[np.void], function: Any, *arguments: ArrayLike) -> None:
    """Make them calls of a ctypes function. Each argument is one number for all, or has one for each."""
    calls["function"] = ctypes.cast(function, ctypes.c_void_p).value
    for number, argument in enumerate(arguments):
        calls["arguments"][..., number] = argument


def run_lanes(lanes: NDArray[np.void], stop: ctypes.c_bool) -> None:
    """Make the calls of each `lanes[i]` in order, on a thread for each i, until one fails or `stop` is set.

    Ctrl-C has to wait for this, so it isn't for the main thread.
    """
    bounds, has_failed = row_addresses(lanes, np.arange(len(lanes) + 1)).tolist(), ctypes.c_bool(False)
    table = np.array([(*ends, ctypes.addressof(stop), ctypes.addressof(has_failed)) for ends in pairwise(bounds)])
    compiled(_LANES, "run_lanes")(ctypes.c_int64(table.ctypes.data), ctypes.c_int64(len(lanes)))
