import logging
import weakref

import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning, DeviceError, Loader, StreamerError
from tests.support.helpers import assert_identical, has_gpu, host, random_corpus, random_sequences, stored


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (np.nan, {}, "found NaN at frame 2900, column 1"),
        (-np.inf, {"transforms": [{"deltas": 2}, {"normalize": "global"}]}, "found infinity at frame 2900, column 1"),
        (1e39, {}, r"1e\+39 at frame 2900, column 1 overflows float32"),
        (65520, {"dtype": "float16"}, "65520 at frame 2900, column 1 overflows float16"),
        (3.4e38, {"dtype": "bfloat16"}, "overflows bfloat16"),
        (
            1e6,
            {"dtype": "float16", "transforms": [{"deltas": 1}]},
            "at frame 2898, column 4 after deltas.* overflows float16",
        ),
    ],
)
def test_a_bad_value_is_named_with_its_place(backend, value, options, message):
    sequences = [sequence.astype(float) for sequence in random_sequences([5, 3000, 5])]
    sequences[1][2900, 1] = value
    with pytest.raises(DataError, match=f"sequence '1': .*{message}"):
        Corpus.from_arrays(sequences).load(device=backend, **options)


def test_skipping_gives_the_store_of_the_clean_corpus(device):
    sequences = random_sequences([5, 6, 7, 8, 9])
    sequences[0][0, 0], sequences[3][7, 2] = np.nan, np.inf
    corpus = Corpus.from_arrays(sequences, labels=range(5), speakers=list("aabcb"), on_error="skip")
    options = {"device": device, "transforms": [{"deltas": 1}, {"normalize": "speaker"}]}
    with pytest.warns(DataWarning, match="left out 2 sequences") as caught:
        store = corpus.load(**options)
    assert (len(caught), len(corpus), corpus.skipped) == (1, 5, {})
    assert (store.corpus.ids, list(store.corpus.skipped), store.num_classes) == (["1", "2", "4"], ["0", "3"], 5)
    clean = corpus.subset(ids=["1", "2", "4"]).load(**options)
    for ours, theirs in zip(Loader(store).batch(0), Loader(clean).batch(0), strict=True):
        assert_identical(ours, theirs)
    with pytest.raises(DataError, match=r"no usable sequence.*NaN"):
        corpus.subset(ids=["0"]).load(**options)


def test_the_store_is_a_copy_and_the_arrays_stay_as_they_were(device):
    frames = np.float32([[1], [3]])
    store = Corpus.from_arrays([frames]).load(device=device, transforms=[{"normalize": "global"}])
    assert frames.tolist() == [[1], [3]]
    frames[:] = 0
    assert stored(store)["0"].tolist() == [[-1], [1]]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_files_are_read_once_with_progress(here, device, small_blocks, dtype):
    np.save("u.npy", random_sequences([1000])[0])
    calls = []
    store = Corpus.open("u.npy").load(
        device=device, dtype=dtype, transforms=[{"normalize": "global"}], progress=lambda *call: calls.append(call)
    )
    assert (calls[0], sorted(calls), calls[-1]) == ((0, 1000), calls, (1000, 1000))
    assert len(calls) > 3 or device != "cpu"  # a GPU reports by the clock, as test_direct.py checks
    (here / "u.npy").unlink()
    loader = Loader(store)
    assert [len(list(loader)) for _ in range(2)] == [4, 4]
    assert (store.bytes_read, store.resident) == (12_000, True)


def test_closing_frees_the_frames_and_keeps_batches_valid(device):
    with random_corpus().load(device=device) as store:
        loader = Loader(store, batch_size=4)
        started = iter(loader)
        batch, copy = next(started)[0], host(loader.batch(0)[0])
        frames = weakref.ref(store.data.rows.arrays()["frames"])
    assert frames() is None
    assert_identical(batch, copy)
    for use in (lambda: next(started), lambda: next(iter(loader)), lambda: loader.batch(0), lambda: Loader(store)):
        with pytest.raises(StreamerError, match="the store is closed"):
            use()


def test_the_budget_bounds_frames_and_labels():
    corpus = Corpus.from_arrays([np.ones((1024, 4))], labels=[0])
    assert corpus.load(device="cpu", budget="18KiB").nbytes == 18 * 1024
    assert [corpus.load(device="cpu", budget=budget).resident for budget in ("18KiB", "18 kB")] == [True, False]


def test_auto_logs_its_choice(caplog):
    with caplog.at_level(logging.INFO, "streamer"):
        store = random_corpus().load()
    assert store.device == ("cuda:0" if has_gpu() else "cpu")
    assert "device 'auto' chose" in caplog.text


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_cuda_never_falls_back():
    with pytest.raises(DeviceError, match="can't use device 'cuda'"):
        random_corpus().load(device="cuda")


def test_progress_must_be_a_function():
    with pytest.raises(ConfigError, match="progress"):
        random_corpus().load(progress="bar")
