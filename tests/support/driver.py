"""Stand-ins for the CUDA driver and its memory, for the tables of calls."""

import ctypes
import threading
from collections import defaultdict
from types import SimpleNamespace

import numpy as np


def c_function(body, count=1):
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * count)(lambda *words: body(*words) or 0)


class LazyDriver:
    """It does nothing until it is waited for, so a buffer that is reused too early shows."""

    def __init__(self, unpack):
        self.queued, self.launches, one_at_a_time = defaultdict(list), 0, threading.Lock()

        def copy(to, of, size, stream):
            self.queued[stream].append(lambda: ctypes.memmove(to, of, size))

        def launch(_, grid, _y, _z, threads, _by, _bz, _shared, stream, pointers, _extra):
            words = [ctypes.c_int64.from_address(at).value for at in (ctypes.c_int64 * 6).from_address(pointers)]
            self.queued[stream].append(lambda: unpack((grid,), (threads,), tuple(words)))
            self.launches += 1

        def synchronize(stream):
            with one_at_a_time:
                while self.queued[stream]:
                    self.queued[stream].pop(0)()

        self.cuMemcpyHtoDAsync_v2, self.cuLaunchKernel = c_function(copy, 4), c_function(launch, 11)
        self.cuStreamSynchronize = c_function(synchronize)
        self.cuEventSynchronize = self.cuCtxSetCurrent = c_function(lambda _: None)
        self.cuCtxGetCurrent = lambda _: None


class Staging:
    def __init__(self, size):
        self.host, self.twin, self.in_use = np.empty(size, np.uint8), np.empty(size, np.uint8), threading.Lock()
        self.addresses = (self.host.ctypes.data, self.twin.ctypes.data, id(self))

    def send(self, size, consume):
        consume(self.host)


class DeviceArray(np.ndarray):
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))
