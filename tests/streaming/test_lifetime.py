import gc
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus, DataError, Loader, StreamerError
from streamer.io.bulk import BulkReader
from streamer.loader.read_ahead import ReadAhead
from streamer.threads import Pool, StoppedError
from tests.support.helpers import ROOT, assert_same_batches, random_sequences, run_python
from tests.support.kaldi import text_ark

BUDGET = 2 << 20


@pytest.mark.parametrize("damage", ["cut", "rewritten", "removed"])
def test_a_damaged_file_raises_from_next_in_every_pass(streamed, tmp_path, damage):
    loader, path = Loader(streamed), tmp_path / "07.npy"
    list(loader)
    if damage == "removed":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: 500 if damage == "cut" else None])
        os.utime(path, ns=(1, 1))
    for _ in range(3):
        with pytest.raises(DataError, match=str(path)):
            list(loader)


def test_a_change_that_keeps_size_and_time_is_noticed(here, device):
    sequences = random_sequences([9000, 5], 4)
    for name, frames in zip("ab", sequences, strict=True):
        np.save(name, frames)
    loader = Loader(Corpus.open(here).load(device=device, budget=40_000), window=11)
    status = os.stat("b.npy")
    np.save("b", sequences[1] + 1)
    os.utime("b.npy", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(DataError, match=r"b\.npy.*changed since they were checked"):
        list(loader)


def usage():
    gc.collect()
    return np.array([threading.active_count(), len(os.listdir("/dev/fd"))])


def test_dropped_iterators_and_loaders_leave_nothing(streamed):
    list(Loader(streamed))
    before, loader = usage(), Loader(streamed)
    for taken in [1] * 100 + [3, 20, None] * 5:
        list(islice(loader, taken))
        loader.batch(len(loader) - 1)
    assert all(usage() <= before)
    batches = iter(loader)
    next(batches)
    frames = weakref.ref(loader._provider.chunks.serving.buffer)
    del batches, loader
    assert all(usage() <= before)
    assert frames() is None


def test_closing_the_store_stops_its_loaders(streamed):
    expected = list(islice(Loader(streamed), 2))
    before, loader = usage(), Loader(streamed)
    batches = iter(loader)
    kept, again = [next(batches), next(batches)], loader.loaded()
    streamed.close()
    for call in (lambda: next(batches), lambda: list(loader), lambda: loader.batch(0), lambda: again.batch(0)):
        with pytest.raises(StreamerError, match="closed"):
            call()
    assert all(usage() <= before)
    assert_same_batches(kept, expected)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_closing_from_another_thread_is_explained_wherever_it_lands(numbered, device, dtype):
    for delay in np.linspace(0, 0.01, 25):
        store = numbered.load(device=device, budget=40_000, dtype=dtype)
        loader, closer = Loader(store), threading.Timer(delay, store.close)
        closer.start()
        with pytest.raises(StreamerError, match="the store is closed"):
            list(chain.from_iterable(repeat(loader)))
        closer.join()


def test_closing_from_another_thread_during_a_slow_read(streamed, monkeypatch):
    listed, closer = BulkReader.listed, threading.Timer(0.05, streamed.close)
    monkeypatch.setattr(BulkReader, "listed", lambda *arguments: time.sleep(0.2) or listed(*arguments))
    closer.start()
    with pytest.raises(StreamerError, match="the store is closed"):
        next(iter(Loader(streamed)))
    closer.join()


def test_two_loaders_take_turns(streamed):
    expected = [list(Loader(streamed, seed=seed)) for seed in (0, 1)]
    together = list(zip(Loader(streamed, seed=0), Loader(streamed, seed=1), strict=True))
    for ours, theirs in zip(zip(*together, strict=True), expected, strict=True):
        assert_same_batches(ours, theirs)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "text.ark"])
def test_host_memory_stays_under_two_budgets(here, name, monkeypatch):
    """With one sequence of several budgets."""
    monkeypatch.setattr("streamer.loader.production.MAX_SLAB_BYTES", 1)
    frames = np.resize(np.arange(1000.0), (20_000 if name == "text.ark" else 130_000, 40))
    if name == "text.ark":
        Path(name).write_text(text_ark({"a": frames}))
    else:
        (np.save if name == "a.npy" else np.savez_compressed)(name, frames)
    corpus = Corpus.open(name, labels={"a": 0})

    def run():
        store = corpus.load(device="cpu", budget=BUDGET, dtype="float16", transforms=[{"deltas": 1}])
        assert not store.resident
        return sum(1 for _ in Loader(store, window=5, batch_size=100))

    run()  # compiles
    tracemalloc.start()
    try:
        assert run() == -(-len(frames) // 100)
        assert tracemalloc.get_traced_memory()[1] < 2 * BUDGET
    finally:
        tracemalloc.stop()


FORKED = """
import os, signal, streamer
store = streamer.Corpus.from_arrays([range(90000)]).load(device="cpu", budget=40000)
loader = streamer.Loader(store, batch_size=100)
batches = iter(loader)
next(batches)
if not os.fork():
    signal.alarm(20)
    print(sum(int(x.sum(dtype=float)) for x in loader), flush=True)
    os._exit(0)
os.wait()
print(len(list(batches)))
"""


def test_a_forked_child_can_stream():
    result = run_python("-c", FORKED)
    assert result.stdout == f"{sum(range(90000))}\n899\n", result.stderr


STALLED = """
import os, sys, time, numpy, streamer
from streamer.io.files import FileSession
from streamer.io.bulk import BulkReader
from streamer.store.reading import direct
numpy.save("a.npy", numpy.zeros((90000, 4), "f4"))
corpus = streamer.Corpus.open("a.npy")
loader = streamer.Loader(corpus.load(device=sys.argv[1], budget=400000))
list(loader)
FileSession.read_into = BulkReader.read = direct.run_lanes = lambda *_: (os.write(1, b"stalled\\n"), time.sleep(60))
list(loader) if sys.argv[2] == "next" else corpus.load(device=sys.argv[1])
"""


@pytest.mark.parametrize("call", ["next", "load"])
def test_ctrl_c_stops_a_stalled_read_within_a_second(here, device, call):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen([sys.executable, "-c", STALLED, device, call], env=environment, **pipes) as process:
        assert process.stdout.readline() == "stalled\n"
        process.send_signal(signal.SIGINT)
        started = time.monotonic()
        assert process.stderr.readline().startswith("Traceback")
        assert time.monotonic() - started < 1
        assert process.wait(20) == -signal.SIGINT


def test_planning_for_very_short_sequences_stays_within_the_budget(here):
    np.savez("a", frames=np.zeros(600_000, np.float32), lengths=np.full(150_000, 4))
    loader = Loader(Corpus.open("a.npz").load(device="cpu", budget=BUDGET))
    loader.batch(0)
    tracemalloc.start()
    try:
        list(islice(loader, 200))
        assert tracemalloc.get_traced_memory()[1] < 3 * BUDGET
    finally:
        tracemalloc.stop()


def test_no_job_of_an_abandoned_read_outlives_it():
    """Else it would write into a buffer that another chunk has been given."""
    pool, finished = Pool("test"), []

    def items():
        yield 0.5
        time.sleep(0.05)
        pool.close()
        yield 0

    with pytest.raises(StoppedError):
        pool.map(lambda seconds: time.sleep(seconds) or finished.append(seconds), items())
    assert finished == [0.5]


def test_closing_frees_the_temporary_copy(here):
    np.savez("a", random_sequences([90_000], 4)[0])
    corpus = Corpus.open("a.npz")
    before, loader = usage(), Loader(corpus.load(device="cpu", budget=100_000))
    next(iter(loader))
    assert usage()[1] == before[1] + 1
    loader.store.close()
    assert usage()[1] == before[1]


@pytest.mark.parametrize(("seconds", "is_kept"), [(20, True), (0, False)])
def test_the_end_of_a_pass_waits_only_so_long_for_the_next_epochs_first_chunk(streamed, monkeypatch, seconds, is_kept):
    read = ReadAhead._read

    def read_the_next_epoch_slowly(self, request, *arguments):
        time.sleep(request.key[1].epoch)
        return read(self, request, *arguments)

    loader, other = Loader(streamed), Loader(streamed)
    other.set_epoch(1)
    expected = other.batch(0)
    monkeypatch.setattr("streamer.loader.read_ahead.FINISHING_SECONDS", seconds)
    monkeypatch.setattr(ReadAhead, "_read", read_the_next_epoch_slowly)
    list(loader)
    before = streamed.bytes_read
    loader.reshuffle()
    assert_same_batches([loader.batch(0)], [expected])
    assert (streamed.bytes_read == before) == is_kept
