"""The GPU's tables of calls, run against a driver that does nothing until it is waited for."""

import ctypes
import threading
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from streamer import Corpus
from streamer.device.cpu import CpuDevice
from streamer.kernels.cuda import CudaKernels
from streamer.store import direct
from streamer.store.pieces import Pieces
from streamer.store.reader import Runs
from streamer.threads import Pool
from tests.support.emulation import HostRuntime
from tests.support.helpers import assert_identical, random_sequences
from tests.support.kaldi import write_ark, write_compressed


class LazyDriver:
    def __init__(self, unpack):
        self.queued, self.launches = defaultdict(list), 0

        def function(body, count):
            return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * count)(lambda *words: body(*words) or 0)

        def copy(to, of, size, stream):
            self.queued[stream].append(lambda: ctypes.memmove(to, of, size))

        def launch(_, grid, _y, _z, threads, _by, _bz, _shared, stream, pointers, _extra):
            words = [ctypes.c_int64.from_address(at).value for at in (ctypes.c_int64 * 6).from_address(pointers)]
            self.queued[stream].append(lambda: unpack((grid,), (threads,), tuple(words)))
            self.launches += 1

        def synchronize(stream):
            while self.queued[stream]:
                self.queued[stream].pop(0)()

        self.cuMemcpyHtoDAsync_v2, self.cuLaunchKernel = function(copy, 4), function(launch, 11)
        self.cuStreamSynchronize = function(synchronize, 1)
        self.cuEventSynchronize = self.cuCtxSetCurrent = function(lambda _: None, 1)
        self.cuCtxGetCurrent = lambda _: None


class Staging:
    def __init__(self, size):
        self.host, self.twin, self.in_use = np.empty(size, np.uint8), np.empty(size, np.uint8), threading.Lock()
        self.addresses = (self.host.ctypes.data, self.twin.ctypes.data, id(self))

    def send(self, size, consume):
        consume(self.host)


class Matrix(np.ndarray):
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))


@pytest.fixture
def read(emulated, monkeypatch):
    kernels, device = CudaKernels(HostRuntime()), CpuDevice()
    unpack = kernels._kernel("unpack")
    unpack.kernel, driver = SimpleNamespace(ptr=1), LazyDriver(unpack)
    device.stagings = lambda count, size: [Staging(size) for _ in range(count)]
    monkeypatch.setattr(direct, "_libraries", lambda: (ctypes.CDLL(None), driver))
    monkeypatch.setattr("streamer.store.reader.usable_cores", lambda: 5)
    monkeypatch.setattr("streamer.store.reader.LEAST_BLOCK_BYTES", 1)

    def run(corpus, spare_columns=0, labels=None):
        work, counts, faults = np.zeros((corpus.num_frames, corpus.dim + spare_columns), np.float32), [], []
        reader = direct.DirectReader(corpus._contents.records, device, kernels, 1, counts.append)
        reader._threads = 5
        with Pool("test") as pool:
            reader.read(Pieces.whole(corpus.lengths), work.view(Matrix), pool, faults.append, lambda _: None, labels)
        return SimpleNamespace(frames=work[:, : corpus.dim], faults=faults, launches=driver.launches, counts=counts)

    return run


def frames_of(corpus):
    return np.concatenate([corpus[id][0] for id in corpus])


@pytest.mark.parametrize("spare_columns", [0, 3])
def test_plain_rows_need_no_kernel_unless_the_matrix_is_wider(here, read, spare_columns):
    for number, frames in enumerate(random_sequences([9000, 3, 5000], 8)):
        np.save(str(number), frames)
    result = read(corpus := Corpus.open(here), spare_columns)
    assert_identical(result.frames, frames_of(corpus))
    assert (result.counts, result.launches > 10) == ([result.frames.nbytes], spare_columns > 0)


def test_what_the_host_must_decode_goes_the_usual_way(here, read):
    write_compressed(here / "a.ark", dict(zip("abc", random_sequences([500, 4, 900], 8), strict=True)))
    write_ark(
        here / "b.ark", {"d": np.ones((2000, 8)), "e": np.full((3000, 8), 2, np.float32), "f": np.ones((1, 8), "f")}
    )
    result = read(corpus := Corpus.open("*.ark"))
    assert_identical(result.frames, frames_of(corpus))
    assert result.launches


@pytest.mark.parametrize("most_files", [256, 0])
@pytest.mark.parametrize("shape", [(200_000,), (30_000, 7)])
def test_runs_of_labels_cross_blocks(here, read, monkeypatch, shape, most_files):
    monkeypatch.setattr(direct, "MAX_FILES", most_files)
    monkeypatch.delattr("streamer.store.reader.FrameReader._copy")
    np.save("a", random_sequences([3000], 8)[0])
    source = np.random.default_rng(0).integers(1, 1000, shape, np.int16)
    first, stop = np.array([[3, 4], [9, 9 + 16_383], [17_000, 17_005], [18_000, len(source)]]).T
    expected, arrived = np.concatenate([source[a:b] for a, b in zip(first, stop, strict=True)]), np.zeros_like(source)
    result = read(corpus := Corpus.open("a.npy"), labels=Runs(source, first, stop, arrived.view(Matrix)))
    assert_identical(result.frames, frames_of(corpus))
    assert_identical(arrived[: len(expected)], expected)
    assert not arrived[len(expected) :].any()


def test_a_file_that_was_cut_is_reported(here, read):
    for name in "ab":
        np.save(name, np.ones((4000, 8), np.float32))
    corpus = Corpus.open(here)
    Path("b.npy").write_bytes(b"")
    assert {(fault.id, "b.npy has changed" in fault.message) for fault in read(corpus).faults} == {("b", True)}
