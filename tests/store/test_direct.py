"""The GPU's way of reading local files, against a driver that does nothing until a stream is waited for."""

import ctypes
import threading
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus
from streamer.device import Staging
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

CONTEXT = 77


def c_function(function, arguments):
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * arguments)(lambda *words: function(*words) or 0)


class LazyGpu(CpuDevice, HostRuntime):
    """A device, its runtime and its driver in one."""

    index = 0

    def __init__(self):
        self.queues, self.contexts, self.launches, self.before_launch = defaultdict(list), {}, [], lambda: 0
        self.cuCtxSetCurrent = c_function(lambda context: self.contexts.update({threading.get_ident(): context}), 1)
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
        if error := self.before_launch() or extra or self.contexts.get(threading.get_ident()) != CONTEXT:
            return error
        self.launches.append(words[2] // 8)
        self.queues[stream].append(partial(self.unpack, (blocks,), (threads,), words))
        return 0

    def handle(self, kernel):
        self.unpack = kernel
        return 1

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


def read(gpu, corpus, pool, ends_at_fault=False):
    records, count, told = corpus.contents.records, ByteCount(), []
    work = np.zeros((corpus.num_frames, 8), np.float32)
    reader = DeviceReader(records, gpu, CudaKernels(gpu), None, count)
    return work, reader.read(RowRanges.whole(records.rows), work, pool, told.append, ends_at_fault), sum(told)


@pytest.mark.parametrize("cores", [1, 3, 16])
def test_every_block_has_arrived_when_the_read_returns(gpu, corpus, monkeypatch, cores):
    monkeypatch.setattr("streamer.store.reading.reader.usable_cores", lambda: cores)
    with Pool("test") as pool:
        work, faults, told = read(gpu, corpus, pool)
    assert (faults, told) == ([], corpus.num_frames)
    assert 1000 < sum(gpu.launches) <= corpus.num_frames - 900  # what the host decodes isn't sent twice
    assert_identical(work, np.concatenate([corpus[id][0] for id in corpus]))


def test_progress_is_told_while_a_transfer_goes_on(gpu, corpus, monkeypatch):
    monkeypatch.setattr("streamer.store.reading.reader.usable_cores", lambda: 1)
    records, has_told, waits = corpus.contents.records, threading.Event(), []
    gpu.before_launch = lambda: len(gpu.launches) == 2 and waits.append(has_told.wait(20))
    reader, work = DeviceReader(records, gpu, CudaKernels(gpu), None, ByteCount()), np.zeros((2078, 8), np.float32)
    with Pool("test") as pool:
        reader.read(RowRanges.whole(records.rows), work, pool, lambda rows: rows and has_told.set(), False)
    assert waits == [True]


def test_the_host_may_have_to_decode_every_block(gpu, corpus):
    with Pool("test") as pool:
        work, faults, _ = read(gpu, corpus.subset(["long"]), pool)
    assert (faults, gpu.launches) == ([], [])
    assert_identical(work, corpus["long"][0])


def test_a_block_with_a_failed_read_goes_the_way_that_names_the_cause(gpu, corpus):
    expected = np.concatenate([corpus[id][0] for id in corpus])
    Path("01.npy").unlink()
    with Pool("test") as pool:
        work, (fault,), _ = read(gpu, corpus, pool)
    assert fault.id == "01"
    assert "No such file" in fault.message
    assert_identical(np.delete(work, range(700, 703), 0), np.delete(expected, range(700, 703), 0))


def test_a_read_that_is_to_end_at_a_fault_ends_there(gpu, corpus, monkeypatch):
    monkeypatch.setattr("streamer.store.reading.reader.usable_cores", lambda: 1)
    Path("00.npy").unlink()
    with Pool("test") as pool:
        _, faults, told = read(gpu, corpus, pool, ends_at_fault=True)
    assert ({fault.id for fault in faults}, gpu.launches) == ({"00"}, [])
    assert told <= 6000 // 32  # one block


def test_blocks_that_the_driver_refuses_go_the_other_way(gpu, corpus):
    gpu.before_launch = lambda: 700 * (len(gpu.launches) >= 2)
    with Pool("test") as pool:
        work, faults, told = read(gpu, corpus, pool)
    assert (faults, told, any(gpu.queues.values())) == ([], corpus.num_frames, False)
    assert_identical(work, np.concatenate([corpus[id][0] for id in corpus]))


def test_closing_the_pool_ends_a_transfer_and_leaves_nothing_queued(gpu, corpus, monkeypatch):
    monkeypatch.setattr("streamer.store.reading.reader.usable_cores", lambda: 1)
    with Pool("test") as pool:
        gpu.before_launch = lambda: len(gpu.launches) == 1 and pool.close()
        with pytest.raises(StoppedError):
            read(gpu, corpus, pool)
    assert (len(gpu.launches), any(gpu.queues.values())) == (2, False)


@pytest.mark.parametrize("memory", [None, 1 << 30, 30_000])
def test_the_buffers_stay_within_the_memory_and_a_block_for_each_core(gpu, corpus, monkeypatch, memory):
    monkeypatch.setattr("streamer.store.reading.reader.usable_cores", lambda: 8)
    records, stagings, asked = corpus.contents.records, gpu.stagings, []
    gpu.stagings = lambda count, size: asked.append(count * size) or stagings(count, size)
    reader, work = DeviceReader(records, gpu, CudaKernels(gpu), memory, ByteCount()), np.zeros((2078, 8), np.float32)
    with Pool("test") as pool:
        reader.read(RowRanges.whole(records.rows), work, pool, int, False)
    assert 0 < max(asked) <= min(8 * 6000, memory or 1 << 30)


def test_lanes_run_at_the_same_time_and_each_in_order():
    meeting, seen = threading.Barrier(3, timeout=20), defaultdict(list)
    note = c_function(lambda lane, step: seen[lane].append(step) or meeting.wait() * 0, 2)
    calls = np.zeros((3, 4), CALL)
    set_calls(calls[:, 1:], note, [[0], [1], [2]], [5, 6, 7])
    run_lanes(calls, ctypes.c_bool(False))
    assert seen == {lane: [5, 6, 7] for lane in range(3)}
    assert not meeting.broken
    assert calls["is_done"].all()
