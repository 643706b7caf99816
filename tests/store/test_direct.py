"""The GPU's way of reading local files, against a driver that does nothing until a stream is waited for."""

import ctypes
import threading
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus, DeviceError
from streamer.device import Fence, Staging
from streamer.device.cpu import CpuDevice
from streamer.io.native import CALL, run_lanes, set_calls
from streamer.kernels.cuda import CudaKernels
from streamer.kernels.tiles import RowRanges
from streamer.store.reading.reader import ByteCount, DeviceReader
from streamer.threads import Pool, StoppedError
from tests.support.emulation import HostRuntime
from tests.support.helpers import assert_identical, random_sequences
from tests.support.kaldi import write_compressed

pytestmark = pytest.mark.usefixtures("small_blocks")

CONTEXT, EVENT = 77, 88


def c_function(function, arguments):
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * arguments)(lambda *words: function(*words) or 0)


class LazyGpu(CpuDevice, HostRuntime):
    """A device, its runtime and its driver in one."""

    index = 0

    def __init__(self):
        self.queues, self.before_launch, seen = defaultdict(list), lambda: 0, defaultdict(list)
        self.cuCtxSetCurrent = c_function(lambda context: seen.update({threading.get_ident(): [context]}), 1)
        self.cuEventSynchronize = c_function(lambda event: seen[threading.get_ident()].append(event), 1)
        self.is_prepared = lambda: seen[threading.get_ident()] == [CONTEXT, EVENT]
        self.cuStreamSynchronize = c_function(self.drain, 1)
        self.cuMemcpyHtoDAsync_v2 = c_function(lambda *a: self.queues[a[3]].append(partial(ctypes.memmove, *a[:3])), 4)
        self.cuLaunchKernel = c_function(self.launch, 11)

    def cuCtxGetCurrent(self, context):
        context._obj.value = CONTEXT

    def drain(self, stream):
        while self.queues[stream]:
            self.queues[stream].pop(0)()

    def launch(self, _kernel, blocks, _y, _z, threads, _b, _c, _shared, stream, pointers, extra):
        words = [ctypes.c_int64.from_address(at).value for at in (ctypes.c_int64 * 6).from_address(pointers)]
        if error := self.before_launch() or extra or not self.is_prepared():
            return error
        self.queues[stream].append(partial(self.unpack, (blocks,), (threads,), words))
        return 0

    def handle(self, kernel):
        self.unpack = kernel
        return 1

    def fence(self, for_host=True):
        fence = Fence()
        fence.address = EVENT
        return fence

    def stagings(self, count, size):
        made = [Staging(np.empty(size, np.uint8)) for _ in range(count)]
        for stream, staging in enumerate(made):
            staging.twin, staging.wait = np.empty(size, np.uint8), partial(self.drain, stream)
            staging.addresses = staging.host.ctypes.data, staging.twin.ctypes.data, stream
        return made


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr("streamer.store.reading.direct._driver", lambda: device)
    device = LazyGpu()
    return device


@pytest.fixture
def corpus(here):
    *plain, short, long = random_sequences([700, 3, *range(1, 30), 40, 900], 8)
    for number, frames in enumerate(plain):
        np.save(f"{number:02d}", frames)
    write_compressed(here / "z.ark", {"short": short, "long": long})  # the host decodes what no block holds
    return Corpus.open(["*.npy", "z.ark"])


def read(gpu, corpus, pool):
    records, count, told = corpus.contents.records, ByteCount(), []
    work = np.zeros((corpus.num_frames, 8), np.float32)
    reader = DeviceReader(records, gpu, CudaKernels(gpu), None, count)
    return work, reader.read(RowRanges.whole(records.rows), work, pool, told.append, False), sum(told)


@pytest.mark.parametrize("cores", [1, 3, 16])
def test_every_block_has_arrived_when_the_read_returns(gpu, corpus, monkeypatch, cores):
    monkeypatch.setattr("streamer.store.reading.reader.usable_cores", lambda: cores)
    with Pool("test") as pool:
        work, faults, told = read(gpu, corpus, pool)
    assert (faults, told, bool(gpu.queues)) == ([], corpus.num_frames, True)
    assert_identical(work, np.concatenate([corpus[id][0] for id in corpus]))


def test_a_block_with_a_failed_read_goes_the_way_that_names_the_cause(gpu, corpus):
    expected = np.concatenate([corpus[id][0] for id in corpus])
    Path("01.npy").unlink()
    with Pool("test") as pool:
        work, (fault,), _ = read(gpu, corpus, pool)
    assert fault.id == "01"
    assert "No such file" in fault.message
    assert_identical(np.delete(work, range(700, 703), 0), np.delete(expected, range(700, 703), 0))


@pytest.mark.parametrize(("error", "message"), [(DeviceError, "CUDA refused"), (StoppedError, "were stopped")])
def test_a_transfer_that_ends_early_leaves_nothing_queued(gpu, corpus, monkeypatch, error, message):
    monkeypatch.setattr("streamer.store.reading.reader.usable_cores", lambda: 1)
    launches = []
    with Pool("test") as pool:
        end = pool.close if error is StoppedError else lambda: 700
        gpu.before_launch = lambda: launches.append(0) or (len(launches) == 2 and end())
        with pytest.raises(error, match=message):
            read(gpu, corpus, pool)
    assert len(launches) == 2
    assert not any(gpu.queues.values())


def test_lanes_run_at_the_same_time_and_each_in_order():
    meeting, seen = threading.Barrier(3, timeout=20), defaultdict(list)
    note = c_function(lambda lane, step: seen[lane].append(step) or meeting.wait() * 0, 2)
    calls = np.zeros((3, 4), CALL)
    set_calls(calls[:, 1:], note, [[0], [1], [2]], [5, 6, 7])
    run_lanes(calls, ctypes.c_bool(False))
    assert seen == {lane: [5, 6, 7] for lane in range(3)}
    assert not meeting.broken
    assert calls["is_done"].all()
