"""Batches stay right for as long as they are kept, and nothing else lingers."""

import gc
import os
import pickle
import threading
import time
import tracemalloc
from itertools import islice

import pytest
import torch

from streamer import Loader, StreamerError
from tests.support.helpers import assert_same_batch, assert_same_batches, random_corpus, run_python

OPTIONS = {"window": 7, "dropout": 0.2, "target_frames": 3}


@pytest.fixture
def store(device):
    return random_corpus([3000, 2001]).load(device=device)


@pytest.mark.parametrize("keep_every", [1, 301])
def test_kept_batches_outlive_later_ones_and_their_loader(store, framework, keep_every):
    loader = Loader(store, batch_size=3, framework=framework, **OPTIONS)
    kept = list(islice(loader, 0, None, keep_every))
    expected = [loader.batch(k) for k in range(0, len(loader), keep_every)]
    assert sum(1 for _ in loader) == 1667
    del loader
    store.close()
    assert_same_batches(kept, expected)


@pytest.mark.parametrize("batch_size", [5, 16])
def test_changing_a_batch_touches_no_other(store, framework, batch_size):
    loader = Loader(store, batch_size=batch_size, framework=framework, **OPTIONS)
    for k, batch in enumerate(loader):
        assert_same_batch(batch, loader.batch(k))
        for array in batch:
            assert torch.from_dlpack(array).data_ptr() % 64 == 0
            array += 7


@pytest.mark.parametrize("options", [{"batch_size": 16}, {"batch_size": 5}, {"layout": "columns", "dtype": "bfloat16"}])
def test_autograd_sees_batches_as_separate_tensors(store, options):
    batches = iter(Loader(store, framework="torch", **options))
    with torch.inference_mode():
        list(islice(batches, 2))
    (first, _), (second, _) = islice(batches, 2)
    weight = torch.ones((), device=store.device, requires_grad=True)
    loss = (first * weight).sum()
    second.mul_(weight)
    loss.backward()
    assert weight.grad == first.sum()
    assert (first.requires_grad, second.requires_grad) == (False, True)


@pytest.mark.parametrize(("threads", "batch_size"), [(1, 64), (3, 5), (5, 1300), (8, 2)])
def test_threads_change_nothing(monkeypatch, threads, batch_size):
    monkeypatch.setattr("streamer.loader.production.JOB_BYTES", 200 * batch_size if batch_size < 100 else 9000)
    loader = Loader(random_corpus([3000, 2001]).load(device="cpu"), batch_size=batch_size, threads=threads, **OPTIONS)
    assert_same_batches(list(loader), map(loader.batch, range(len(loader))))


def test_threads_descriptors_and_memory_stay_flat(store):
    def usage():
        gc.collect()
        deadline = time.monotonic() + 10
        while any(t.name.startswith("streamer") for t in threading.enumerate()) and time.monotonic() < deadline:
            time.sleep(0.01)
        return threading.active_count(), len(os.listdir("/dev/fd"))

    loader = Loader(store, **OPTIONS)
    list(loader)
    before = usage()
    tracemalloc.start()
    try:
        for taken in [1] * 1000 + [3] * 100 + [None] * 50:
            list(islice(loader, taken))
        after = usage()
        assert tracemalloc.get_traced_memory()[0] < 200_000
    finally:
        tracemalloc.stop()
    assert after[0] <= before[0]
    assert after[1] <= before[1]


def test_pickling(store):
    loader = Loader(store, **OPTIONS)
    if store.device == "cpu":
        assert_same_batches(pickle.loads(pickle.dumps(loader)), loader)
    else:
        with pytest.raises(StreamerError, match="Send the corpus"):
            pickle.dumps(loader)


FORK_THEN_OUTLIVE_THE_MAIN_THREAD = """
import os, signal, threading, streamer
loader = streamer.Loader(streamer.Corpus.from_arrays([range(9000)]).load(device="cpu"), batch_size=4)
batches = iter(loader)
next(batches), next(batches)
if not os.fork():
    signal.alarm(20)
    try:
        list(batches)
    except streamer.StreamerError:
        print("child", len(list(loader)), flush=True)
    os._exit(0)
os.wait()
threading.Thread(target=lambda: (threading.main_thread().join(), print("thread", len(list(batches))))).start()
"""


def test_iterators_after_a_fork_and_after_the_main_thread():
    result = run_python("-c", FORK_THEN_OUTLIVE_THE_MAIN_THREAD)
    assert result.stdout == "child 2250\nthread 2248\n", result.stderr
