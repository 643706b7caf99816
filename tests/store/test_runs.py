import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer import Corpus, Loader
from streamer.io.runs import join_runs
from tests.support.helpers import assert_identical, random_sequences

ARRAYS = [
    np.arange(60, dtype=np.int16),
    np.arange(180, dtype=np.float32).reshape(60, 3),
    np.arange(180).reshape(3, 60).T,
]


@pytest.mark.parametrize("array", ARRAYS)
@given(runs=st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20)), min_size=1))
def test_runs_are_joined_as_numpy_joins_them(array, runs):
    expected = np.concatenate([array[first : first + rows] for first, rows in runs])
    assert_identical(join_runs(array, *np.array(runs).T), expected)


def test_one_unbroken_run_is_not_copied():
    joined = join_runs(ARRAYS[1], np.array([5, 9]), np.array([4, 2]))
    assert_identical(joined, ARRAYS[1][5:11])
    assert np.shares_memory(joined, ARRAYS[1])


@pytest.mark.parametrize("run", [(-1, 2), (59, 2), (9, -1)])
def test_a_run_outside_the_array_is_refused(run):
    with pytest.raises(IndexError, match="outside the array's 60 rows"):
        join_runs(ARRAYS[0], *np.array([(0, 3), run]).T)


def test_column_major_labels_are_not_copied_for_a_batch():
    frames, labels = (random_sequences([20_000] * 2, width) for width in (1, 16))
    store = Corpus.from_arrays(frames, labels=list(map(np.asfortranarray, labels))).load(device="cpu")
    loader = Loader(store, shuffle=False, batch_size=10)
    assert_identical(loader.batch(0)[1], labels[0][:10])
    tracemalloc.start()
    try:
        loader.batch(1)
        assert tracemalloc.get_traced_memory()[1] < labels[0].nbytes
    finally:
        tracemalloc.stop()
