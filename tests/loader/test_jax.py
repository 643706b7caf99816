import numpy as np
import pytest

import streamer
from streamer import ConfigError, Loader
from tests.support.helpers import assert_identical, assert_same_batches, host, random_corpus

jax = pytest.importorskip("jax")


@pytest.mark.parametrize(
    "options", [{}, {"layout": "columns"}, {"layout": "channels", "dtype": "bfloat16"}, {"dtype": "float16"}], ids=str
)
def test_batches_equal_native_ones(device, options):
    store, options = random_corpus([900, 801]).load(device=device), options | {"window": 3, "batch_size": 7}
    loader = Loader(store, framework="jax", dropout=0.5, **options)
    batches = list(loader)
    list(loader)  # must not write over what is kept
    assert all(isinstance(array, jax.Array) for array in batches[0])
    assert batches[0][0].device.platform == ("cpu" if device == "cpu" else "gpu")
    assert_same_batches(batches, Loader(store, dropout=0.5, **options))


def test_a_lagging_computation_on_the_cpu_reads_right_batches(monkeypatch):
    monkeypatch.setattr("streamer.loader.production.MAX_SLAB_BATCHES", 2)
    store = random_corpus([4000], width=64).load(device="cpu")
    matrix = jax.device_put(np.ones((300, 300), np.float32), jax.devices("cpu")[0])
    slow_copy = jax.jit(lambda x, matrix: x * (matrix @ matrix).min().clip(max=1))
    copies = [slow_copy(x, matrix) for x in Loader(store, framework="jax", batch_size=32, targets="none")]
    assert_same_batches(copies, Loader(store, batch_size=32, targets="none"))


def test_cpu_batches_are_not_copied():
    batches = list(Loader(random_corpus([900], width=16).load(device="cpu"), framework="jax", batch_size=8))
    (first, _), (second, _) = batches[1:3]
    assert second.unsafe_buffer_pointer() - first.unsafe_buffer_pointer() == first.nbytes


def test_types_follow_the_64_bit_setting(device):
    store = random_corpus().load(device=device)
    _, expected = Loader(store, targets="index").batch(0)
    _, y = Loader(store, framework="jax", targets="index").batch(0)
    assert_identical(y, host(expected).astype(np.int32))
    with pytest.raises(ConfigError, match="jax_enable_x64"):
        Loader(store, framework="jax", dtype="float64")
    with jax.enable_x64():
        x, y = Loader(store, framework="jax", targets="index", dtype="float64").batch(0)
        assert (x.dtype, y.dtype) == (np.float64, np.int64)


def test_predictions_are_averaged_in_jax():
    scores = np.random.default_rng(0).normal(size=(9, 12)).astype(np.float32)
    averaged = streamer.average_predictions(jax.numpy.asarray(scores), 3, 1)
    assert isinstance(averaged, jax.Array)
    np.testing.assert_allclose(averaged, streamer.average_predictions(scores, 3, 1), rtol=1e-6)


def test_a_feed_is_refused():
    with pytest.raises(ConfigError, match="JAX doesn't allow"):
        Loader(random_corpus().load(device="cpu"), framework="jax", batch_size=2).feed()
