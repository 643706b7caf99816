import ctypes
import os

import numpy as np

from streamer.kernels.foreign_calls import ANY_RESULT, INT_RESULT, SIZE_RESULT, calls, run_calls

libc = ctypes.CDLL(None)


def test_calls_run_in_order_until_one_fails(tmp_path):
    (tmp_path / "file").write_bytes(b"abcdefgh")
    descriptor, out = os.open(tmp_path / "file", os.O_RDONLY), np.zeros(8, np.uint8)
    sizes, places = np.array([2, 3, 3]), out.ctypes.data + np.array([0, 2, 5])
    reads = calls(libc.pread, SIZE_RESULT, sizes, descriptor, places, sizes, [6, 0, 7])
    closing = calls(libc.close, INT_RESULT, 0, descriptor)
    assert not run_calls(np.concatenate([reads, closing]), np.array([False]))
    assert out.tobytes() == b"ghabch\0\0"
    assert not run_calls(closing, np.array([True]))
    assert run_calls(closing, np.array([False]))
    assert not run_calls(closing, np.array([False]))


def test_all_eleven_arguments_arrive():
    seen = []
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 11)(lambda *arguments: seen.extend(arguments))
    assert run_calls(calls(function, ANY_RESULT, 0, *range(1 << 40, (1 << 40) + 11)), np.array([False]))
    assert seen == list(range(1 << 40, (1 << 40) + 11))
