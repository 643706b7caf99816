"""Small cases whose answers can be read off."""

import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning, Loader
from tests.support.helpers import host


def everything(device, frames, labels=None, **options):
    store = Corpus.from_arrays(frames, labels=labels).load(device=device)
    batch = Loader(store, shuffle=False, batch_size=1000, **options).batch(0)
    return [host(array).tolist() for array in batch] if isinstance(batch, tuple) else host(batch).tolist()


def test_no_window_crosses_sequences(device):
    frames = [[1, 2, 3], [10, 20, 30]]
    assert everything(device, frames, window=3)[2:4] == [[2, 3, 3], [10, 10, 20]]
    assert everything(device, frames, window=3, edge="zero")[2:4] == [[2, 3, 0], [0, 10, 20]]
    assert everything(device, frames, window=3, edge="drop") == frames


def test_an_even_window_leans_left(device):
    assert everything(device, [range(9)], window=4, dilation=2)[4] == [0, 2, 4, 6]


def test_forecasting(device):
    x, y = everything(
        device, [range(10)], window=(2, 0), targets="frames", target_frames=2, target_offset=1, edge="drop"
    )
    assert (len(x), x[-1], y[-1]) == (6, [5, 6, 7], [8, 9])


def test_class_targets_outside_or_ignored(device):
    data = {"frames": [[1, 2]], "labels": [[1, -100]], "target_frames": 3}
    assert everything(device, **data, targets="index")[1] == [[-100, 1, -100], [1, -100, -100]]
    assert everything(device, **data)[1] == [[0, 0, 0, 1, 0, 0], [0, 1, 0, 0, 0, 0]]


def test_class_ids_beyond_16_bits(backend):
    assert everything(backend, [[1, 2]], [[70_000, -100]], targets="index")[1] == [70_000, -100]


def test_trim_then_boundaries_then_stride(device):
    labels = [[0, 1, 1, 2, 2, 2, 3, 4]]
    assert everything(device, [range(8)], labels, select="boundaries", trim=1, window=3)[0][-1] == [5, 6, 6]
    assert everything(device, [range(8)], labels, select="boundaries", trim=1, stride=2)[0] == [[2], [5]]


def test_short_sequences_are_counted_in_a_warning():
    corpus = Corpus.from_arrays([range(100), range(4), range(100)])
    with pytest.warns(DataWarning, match=r"1 sequence gave no sample \('1'\): a sample needs 5 frames"):
        assert Loader(corpus, window=5, edge="drop").num_samples == 192
    with pytest.raises(DataError, match="needs 101 frames, and the longest has 100"):
        Loader(corpus, window=101, edge="drop")


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (None, {"targets": "one_hot"}, "no labels"),
        ([[0.5]], {"targets": "index"}, "float labels"),
        ([[0]], {"targets": "dense"}, "class labels"),
        ([[0.5]], {"select": "boundaries"}, "needs class labels"),
        ([[1e5]], {"dtype": "float16"}, "100000, which overflow float16"),
        (None, {"dtype": "float16", "dropout": 0.5}, "80000, which overflow float16"),
        ([[2**23]], {"target_frames": 64}, "one sample would hold"),
    ],
)
def test_options_that_do_not_suit_the_data(labels, options, message):
    with pytest.raises(ConfigError, match=message):
        Loader(Corpus.from_arrays([[40_000]], labels=labels), **options)


def test_the_last_window_of_more_than_2_to_the_31_values():
    filler, last = np.zeros((1 << 20, 40), np.float32), np.arange(200).reshape(5, 40)
    with Corpus.from_arrays([filler] * 54 + [last]).load(device="cpu", dtype="float16", budget="5GiB") as store:
        loader = Loader(store, window=3, shuffle=False)
        assert loader.batch(len(loader) - 1)[-1].tolist() == last[[3, 4, 4]].ravel().tolist()
        assert loader.index_matrix(len(loader) - 1)[-1, 1] == (54 << 20) + 4
