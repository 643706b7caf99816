import os
import threading

import numpy as np
import pytest

from streamer.kernels.foreign_calls import (
    ANY_RESULT,
    INT_RESULT,
    INT_SIGN,
    SIZE_RESULT,
    Flag,
    calls,
    libc,
    run_lanes,
    succeeded,
)
from tests.support.driver import c_function

SUCCESS, FAILURE = calls(libc().abs, INT_RESULT, 1, -1), calls(libc().abs, INT_RESULT, 0, -1)


def run(*lanes, before=SUCCESS, after=SUCCESS):
    """Each lane is a list of tables. Returns which of its calls succeeded."""
    tables = [np.concatenate(lane) for lane in lanes]
    assert run_lanes(before, tables, after, np.array([False]))
    return [succeeded(table).tolist() for table in tables]


@pytest.mark.parametrize(("name", "content"), [("file", b"ghabch\0\0"), ("missing", bytes(8))])
def test_calls_run_in_order_on_a_kept_result_and_record_their_success(here, name, content):
    (here / "file").write_bytes(b"abcdefgh")
    path, out = np.frombuffer(f"{name}\0".encode(), np.uint8), np.zeros(8, np.uint8)
    sizes, places = np.array([2, 3, 3]), out.ctypes.data + np.array([0, 2, 5])
    opening = calls(libc().open, INT_SIGN, 0, path.ctypes.data, os.O_RDONLY, flags=Flag.KEEPS)
    reads = calls(libc().pread, SIZE_RESULT, sizes, 0, places, sizes, [6, 0, 7], flags=Flag.TAKES_KEPT)
    closing, exists = calls(libc().close, INT_RESULT, 0, flags=Flag.TAKES_KEPT), name == "file"
    assert run([opening, reads, closing], [SUCCESS]) == [[exists, exists, exists, False, exists], [True]]
    assert out.tobytes() == content


def test_all_eleven_arguments_arrive():
    seen = []
    function = c_function(lambda *arguments: seen.extend(arguments), 11)
    run([calls(function, ANY_RESULT, 0, *range(1 << 40, (1 << 40) + 11))])
    assert seen == list(range(1 << 40, (1 << 40) + 11))


def test_lanes_run_at_once_between_the_other_two_tables():
    seen, barrier = [], threading.Barrier(3, timeout=20)
    note, meet = c_function(seen.append), c_function(lambda _: barrier.wait() * 0)
    lane = [calls(meet, INT_RESULT, 0), calls(note, INT_RESULT, 0, 2)]
    run(lane, lane, lane, before=calls(note, INT_RESULT, 0, 1), after=calls(note, INT_RESULT, 0, 3))
    assert (seen, barrier.broken) == ([1, 2, 2, 2, 3], False)


@pytest.mark.parametrize(("before", "after"), [(FAILURE, SUCCESS), (SUCCESS, FAILURE)])
def test_a_failure_before_or_after_is_returned(before, after):
    assert not run_lanes(before, [SUCCESS.copy()], after, np.array([False]))


def test_a_lane_stops_only_where_it_may():
    stop = np.array([False])
    may_stop = calls(libc().abs, INT_RESULT, 0, 0, flags=Flag.MAY_STOP)
    stopping = calls(libc().memset, ANY_RESULT, 0, stop.ctypes.data, 1, 1)
    lane = np.concatenate([may_stop, stopping, SUCCESS, may_stop, SUCCESS])
    assert run_lanes(SUCCESS, [lane], SUCCESS, stop)
    assert succeeded(lane).tolist() == [True, True, True, False, False]


def test_only_an_essential_failure_ends_a_lane():
    essential = calls(libc().abs, INT_RESULT, [1, 0, 1], -1, flags=Flag.ESSENTIAL)
    assert run([FAILURE, essential]) == [[False, True, False, False]]


def test_lanes_run_on_the_caller_if_no_thread_can_be_started(monkeypatch):
    seen = []
    monkeypatch.setattr(libc(), "pthread_create", c_function(lambda _: 11))
    note = c_function(lambda _: seen.append(threading.get_ident()))
    assert run([calls(note, INT_RESULT, 0)], [FAILURE]) == [[True], [False]]
    assert seen == [threading.get_ident()]
