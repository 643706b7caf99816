import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

from streamer import Corpus, Loader

ROOT = Path(__file__).parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
# With no attempts, torch's look-up of its own address sends no query.
GLOO_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}


@cache
def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


def host(array):
    """A NumPy copy of an array of any framework."""
    if type(array).__module__.startswith("torch"):
        import torch

        array = array.detach().cpu()
        if array.dtype == torch.bfloat16:
            return array.view(torch.int16).numpy().view(ml_dtypes.bfloat16).copy(order="K")
        return array.numpy().copy(order="K")
    return array.get(order="A") if hasattr(array, "get") else np.array(array)


def assert_identical(actual, expected):
    """The same shape, type and bits, except that any NaN stands for any other."""
    actual, expected = host(actual), host(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual.astype(float), expected.astype(float))
    numbers = ~np.isnan(expected.astype(float))
    assert actual[numbers].tobytes() == expected[numbers].tobytes()


def assert_same_batch(actual, expected):
    for ours, theirs in zip(as_pair(actual), as_pair(expected), strict=True):
        if theirs is None:
            assert ours is None
        else:
            assert_identical(ours, theirs)


def assert_same_batches(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same_batch(ours, theirs)


def as_pair(batch):
    return batch if isinstance(batch, tuple) else (batch, None)


def random_sequences(lengths, width=3, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(length, width)).astype(np.float32) for length in lengths]


def random_corpus(lengths=(40, 7, 93, 60), width=3, classes=5, **options):
    random = np.random.default_rng(1)
    labels = [random.integers(classes, size=length) for length in lengths]
    return Corpus.from_arrays(random_sequences(lengths, width), labels=labels, classes=classes, **options)


def counting_store(count, device="cpu"):
    """One sequence whose frames hold their own numbers."""
    return Corpus.from_arrays([np.arange(count)]).load(device=device)


def numbers(batches):
    return [host(batch).astype(int).ravel().tolist() for batch in batches]


def stored(store):
    """Each sequence's frames, as a loader gives them."""
    return {id: host(x) for id, x, _ in Loader(store, targets="none").sequences()}


def run_python(*arguments, cwd=None, **environment):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)


def named_sequences(lengths=(9, 30, 4), width=5):
    return dict(zip("abcdefgh", random_sequences(lengths, width), strict=False))


def assert_holds(corpus, expected, device="cpu"):
    """Both ways of reading give these ids, in this order, and exactly these values."""
    assert corpus.ids == list(expected)
    loaded = stored(corpus.load(device=device))
    for id, frames in expected.items():
        frames = np.asarray(frames, np.float32).reshape(len(frames), -1)
        assert_identical(corpus[id][0], frames)
        assert_identical(loaded[id], frames)


def labels_of(corpus):
    return {id: corpus[id][1].tolist() for id in corpus}
