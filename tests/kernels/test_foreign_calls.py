import ctypes
import os
import threading
from types import SimpleNamespace

import numpy as np

from streamer.kernels import foreign_calls
from streamer.kernels.foreign_calls import ANY_RESULT, INT_RESULT, SIZE_RESULT, calls, run_lanes

libc = ctypes.CDLL(None)
SUCCESS, FAILURE = calls(libc.abs, INT_RESULT, 1, -1), calls(libc.abs, INT_RESULT, 0, -1)


def run(*lanes, before=SUCCESS, after=SUCCESS, stop=False):
    return run_lanes(before, lanes, after, np.array([stop])).tolist()


def c_function(body, count=1):
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * count)(lambda *words: body(*words) or 0)


def test_calls_run_in_order_until_one_fails(tmp_path):
    (tmp_path / "file").write_bytes(b"abcdefgh")
    descriptor, out = os.open(tmp_path / "file", os.O_RDONLY), np.zeros(8, np.uint8)
    sizes, places = np.array([2, 3, 3]), out.ctypes.data + np.array([0, 2, 5])
    reads = calls(libc.pread, SIZE_RESULT, sizes, descriptor, places, sizes, [6, 0, 7])
    closing = calls(libc.close, INT_RESULT, 0, descriptor)
    assert run(np.concatenate([reads, closing]), SUCCESS) == [False, True]
    assert out.tobytes() == b"ghabch\0\0"
    assert (run(closing, stop=True), run(closing), run(closing)) == ([False], [True], [False])


def test_all_eleven_arguments_arrive():
    seen = []
    function = c_function(lambda *arguments: seen.extend(arguments), 11)
    assert run(calls(function, ANY_RESULT, 0, *range(1 << 40, (1 << 40) + 11))) == [True]
    assert seen == list(range(1 << 40, (1 << 40) + 11))


def test_lanes_run_at_once_between_the_other_two_tables():
    seen, barrier = [], threading.Barrier(3, timeout=20)
    note, meet = c_function(seen.append), c_function(lambda _: barrier.wait() * 0)
    lane = np.concatenate([calls(meet, INT_RESULT, 0), calls(note, INT_RESULT, 0, 2)])
    before, after = (calls(note, INT_RESULT, 0, number) for number in (1, 3))
    assert run(lane, lane, lane, before=before, after=after) == [True] * 3
    assert (seen, barrier.broken) == ([1, 2, 2, 2, 3], False)


def test_a_failure_before_or_after_fails_every_lane():
    assert run(SUCCESS, SUCCESS, before=FAILURE) == run(SUCCESS, SUCCESS, after=FAILURE) == [False, False]


def test_stopping_ends_a_lane_but_not_what_comes_after():
    seen, stop = [], np.array([False])
    note = c_function(seen.append)
    lane = np.concatenate([calls(libc.memset, ANY_RESULT, 0, stop.ctypes.data, 1, 1), calls(note, INT_RESULT, 0, 1)])
    assert (run_lanes(SUCCESS, [lane], calls(note, INT_RESULT, 0, 2), stop).tolist(), seen) == ([False], [2])


def test_lanes_run_on_the_caller_if_no_thread_can_be_started(monkeypatch):
    refusing = SimpleNamespace(pthread_create=c_function(lambda _: 11), pthread_join=libc.abort)
    main, seen = foreign_calls._entry_points()[0], []
    monkeypatch.setattr(foreign_calls, "_entry_points", lambda: (main, refusing))
    note = c_function(lambda _: seen.append(threading.get_ident()))
    assert run(calls(note, INT_RESULT, 0), FAILURE) == [True, False]
    assert seen == [threading.get_ident()]
