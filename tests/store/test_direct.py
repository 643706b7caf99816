"""The GPU's tables of calls, on real files and a stand-in for the driver."""

import ctypes
import gzip
import os
import time
from concurrent.futures import CancelledError
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from streamer import Corpus, DeviceError
from streamer.device.cpu import CpuDevice
from streamer.kernels.cuda import CudaKernels
from streamer.kernels.foreign_calls import libc
from streamer.store.direct import FILE_CALL_BYTES, DirectReader, reader_for
from streamer.store.pieces import Pieces
from streamer.store.reader import Runs
from streamer.threads import Pool
from tests.support.driver import DeviceArray, LazyDriver, Staging, c_function
from tests.support.emulation import HostRuntime
from tests.support.helpers import assert_identical, random_sequences
from tests.support.kaldi import write_compressed


@pytest.fixture
def kernels(emulated):
    return CudaKernels(HostRuntime())


@pytest.fixture
def driver(kernels, monkeypatch):
    unpack = kernels._kernel("unpack")
    unpack.kernel, driver = SimpleNamespace(ptr=1), LazyDriver(unpack)
    monkeypatch.setattr("streamer.store.transfer.driver", lambda: driver)
    return driver


@pytest.fixture
def read(kernels, driver, monkeypatch):
    """With 7 buffers of 32 KiB."""
    device = CpuDevice()
    device.stagings = lambda count, size: [Staging(size) for _ in range(count)]
    monkeypatch.setattr("streamer.store.reader.usable_cores", lambda: 5)
    monkeypatch.setattr("streamer.store.reader.BLOCK_BYTES", 32 << 10)

    def run(corpus, spare_columns=0, labels=None):
        work = np.zeros((corpus.num_frames, corpus.dim + spare_columns), np.float32)
        result = SimpleNamespace(frames=work[:, : corpus.dim], faults=[], counts=[], rows=[])
        reader = DirectReader(corpus.contents.records, device, kernels, None, result.counts.append)
        open_before = len(os.listdir("/proc/self/fd"))
        with Pool("test") as pool:
            run.pool = pool
            wanted = Pieces.whole(corpus.lengths)
            reader.read(wanted, work.view(DeviceArray), pool, result.faults.append, result.rows.append, labels)
        assert (sum(result.rows), min(result.rows)) == (corpus.num_frames, 0)
        assert len(os.listdir("/proc/self/fd")) <= open_before
        return result

    return run


@pytest.fixture
def no_other_way(monkeypatch):
    monkeypatch.delattr("streamer.store.reader.FrameReader._move_blocks")


def saved(lengths):
    for number, frames in enumerate(random_sequences(lengths, 8)):
        np.save(f"{number}é", frames)
    return Corpus.open("*.npy")


def frames_of(corpus):
    return np.concatenate([corpus[id][0] for id in corpus])


@pytest.mark.parametrize("spare_columns", [0, 3])
def test_plain_rows_need_no_kernel_unless_the_matrix_is_wider(here, read, driver, no_other_way, spare_columns):
    result = read(corpus := saved([9000, 3, 5000]), spare_columns)
    assert_identical(result.frames, frames_of(corpus))
    assert (result.counts, driver.launches > 10) == ([result.frames.nbytes], spare_columns > 0)


def test_many_files_go_in_turns(here, read, no_other_way, monkeypatch):
    monkeypatch.setattr("streamer.store.direct.MAX_CALL_BYTES", 100 * FILE_CALL_BYTES)
    result = read(corpus := saved(range(1, 251)))
    assert_identical(result.frames, frames_of(corpus))
    assert len(result.counts) == 3


def test_spooled_files_are_read_between_plain_ones(here, read, no_other_way):
    saved([700, 2000, 5, 900])
    for name in ("1é.npy", "2é.npy"):
        Path(name).write_bytes(gzip.compress(Path(name).read_bytes()))
    corpus = Corpus.open(here)
    assert_identical(read(corpus).frames, frames_of(corpus))


def test_what_the_host_must_decode_goes_the_usual_way(here, read, driver):
    write_compressed(here / "a.ark", dict(zip("abcde", random_sequences([500, 4, 800, 5000, 9], 8), strict=True)))
    result = read(corpus := Corpus.open("a.ark"))
    assert_identical(result.frames, frames_of(corpus))
    assert (driver.launches > 0, len(result.counts) > 1) == (True, True)


@pytest.mark.parametrize("shape", [(200_000,), (30_000, 7)])
def test_runs_of_labels_cross_blocks(here, read, no_other_way, shape):
    source = np.random.default_rng(0).integers(1, 1000, shape, np.int16)
    first, stop = np.array([[3, 4], [9, 9 + 16_383], [17_000, 17_005], [18_000, len(source)]]).T
    expected, arrived = np.concatenate([source[a:b] for a, b in zip(first, stop, strict=True)]), np.zeros_like(source)
    result = read(corpus := saved([3000]), labels=Runs(source, first, stop, arrived.view(DeviceArray)))
    assert_identical(result.frames, frames_of(corpus))
    assert_identical(arrived[: len(expected)], expected)
    assert not arrived[len(expected) :].any()


def grow(path):
    status = path.stat()
    path.write_bytes(path.read_bytes() + b"more")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: path.write_bytes(b""), "has changed"),
        (lambda path: os.utime(path, ns=(0, path.stat().st_mtime_ns + 1000)), "has changed"),
        (grow, "has changed"),
        (Path.unlink, "No such file"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "is a pipe"),
    ],
)
def test_a_file_that_has_changed_is_reported_and_its_neighbours_are_read(here, read, change, message, packed):
    expected, path = frames_of(saved([4000, 1500, 10])), Path("1é.npy")
    if packed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    corpus = Corpus.open(here)
    change(path)
    result = read(corpus)
    assert {(fault.id, message in fault.message) for fault in result.faults} == {("1é", True)}
    assert_identical(np.delete(result.frames, range(4000, 5500), 0), np.delete(expected, range(4000, 5500), 0))


def test_a_system_that_refuses_statx_is_read_the_usual_way(here, read, monkeypatch):
    monkeypatch.setattr(libc(), "statx", c_function(lambda _: -1))
    result = read(corpus := saved([4000, 10]))
    assert_identical(result.frames, frames_of(corpus))
    assert (result.faults, sum(result.counts)) == ([], result.frames.nbytes)


def test_slow_reads_show_progress(here, read, monkeypatch):
    pread = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)(("pread", libc()))
    monkeypatch.setattr(libc(), "pread", type(pread)(lambda *words: time.sleep(0.03) or pread(*words)))
    monkeypatch.setattr("streamer.store.direct.PROGRESS_SECONDS", 0.005)
    assert np.count_nonzero(read(saved([30_000])).rows) > 1


def test_a_failed_wait_spoils_no_earlier_block(here, read, driver):
    wait, numbers = driver.cuStreamSynchronize, count()
    driver.cuStreamSynchronize = c_function(lambda stream: 900 if next(numbers) == 40 else wait(stream))
    result = read(corpus := saved([60_000]))
    assert_identical(result.frames, frames_of(corpus))
    assert len(result.counts) > 1


def test_no_file_is_opened_once_the_pool_is_closed(here, read, monkeypatch):
    corpus, opened = saved([1] * 100), []
    monkeypatch.setattr(
        libc(), "open", c_function(lambda path: opened.append(path) or read.pool.stop_flag.fill(1) or -1)
    )
    with pytest.raises(CancelledError):
        read(corpus)
    assert len(opened) == 1


def test_a_failing_driver_is_a_device_error(here, read, driver):
    driver.cuStreamSynchronize = c_function(lambda _: 700)
    with pytest.raises(DeviceError, match="CUDA failed"):
        read(saved([10]))


def test_only_what_the_kernels_decode_is_read_directly_and_only_for_a_gpu(here):
    def is_direct(corpus, index):
        recipe = SimpleNamespace(readable=corpus.contents.records, device=SimpleNamespace(index=index), kernels=None)
        return isinstance(reader_for(recipe, None, print), DirectReader)

    plain = saved([5])
    np.save("double", np.ones((5, 8)))
    assert [is_direct(plain, 0), is_direct(plain, None), is_direct(Corpus.open(here), 0)] == [True, False, False]
