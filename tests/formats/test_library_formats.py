"""The formats that go through a library or a spool work as tracks and streamed."""

import numpy as np
import pytest

from streamer import Corpus, Loader
from tests.support.helpers import assert_identical, host, random_sequences

FRAMES = random_sequences([3000], 4)[0]
ARRAYS = {"state": FRAMES, "action": -FRAMES}


def matlab(path):
    pytest.importorskip("scipy.io").savemat(path, ARRAYS, do_compression=True)


def zarr(path):
    pytest.importorskip("zarr").save_group(path, **ARRAYS)


def safetensors(path):
    pytest.importorskip("safetensors.numpy").save_file(ARRAYS, path)


def pytorch(path):
    torch = pytest.importorskip("torch")
    torch.save({name: torch.from_numpy(values) for name, values in ARRAYS.items()}, path)


def pandas(path):
    pytest.importorskip("pyarrow"), pytest.importorskip("tables")
    for name, values in ARRAYS.items():
        pytest.importorskip("pandas").DataFrame(values).to_hdf(path, key=name)


@pytest.mark.parametrize("write", [matlab, zarr, safetensors, pytorch, pandas])
def test_tracks_and_streaming(here, write):
    write("u.mat")  # the content tells the format
    corpus = Corpus.open("u.mat", key="state", tracks={"action": {"key": "action"}})
    store = corpus.load(device="cpu", budget=60_000)
    assert not store.resident
    batches = list(Loader(store, outputs={"s": {"track": "frames"}, "a": {"track": "action"}}, batch_size=100))
    states, actions = (np.concatenate([host(batch[name]) for batch in batches]).reshape(-1, 4) for name in "sa")
    assert_identical(np.sort(states, 0), np.sort(FRAMES, 0))
    assert_identical(actions, -states)
