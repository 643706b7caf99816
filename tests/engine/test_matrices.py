from itertools import product

import numpy as np
import pytest

from streamer import DataError
from tests.engine.support import LAYOUTS, assert_close, is_emulated, normal, place, poisoned
from tests.support.helpers import host

# Between them they take every arrangement of threads. The emulator compiles each, so it runs only the first few.
SHAPES = [(37, 21), (700, 3), (0, 4), (4, 0), (1, 1), (3, 20_011), (1500, 70), (2, 4000), (70_001, 2)]
EMULATED_SHAPES = SHAPES[:4]


def shapes(engine):
    return EMULATED_SHAPES if is_emulated(engine) else SHAPES


@pytest.mark.parametrize(("m", "k", "n"), [(7, 5, 3), (1, 9, 4), (6, 1, 1), (1, 1, 1), (5, 8, 1), (3, 0, 2), (0, 2, 3)])
def test_products(engine, m, k, n):
    x, y, z = normal(m, k), normal(k, n, seed=1), normal(m, n, seed=2)
    for first, second, third in product(LAYOUTS, LAYOUTS[:3], LAYOUTS[:4]):
        for operation, left, right in ((engine.dot, x, y), (engine.dot_tn, x.T, y), (engine.dot_nt, x, y.T)):
            a, b, out = place(engine, left, first), place(engine, right, second), place(engine, z, third)
            assert operation(a, b, out, alpha=0.5, beta=-2) is out
            assert_close(engine, out, 0.5 * x @ y - 2 * z)
        assert_close(engine, engine.dot_nt(a, b, poisoned(engine, z.shape, third), alpha=3), 3 * x @ y)
        assert_close(engine, engine.dot_nt(a, b), x @ y)


def test_a_product_larger_than_the_scratch(engine):
    x, y, z = normal(1100, 3), normal(3, 1050, seed=1), normal(1100, 1050, seed=2)
    assert_close(engine, engine.dot(place(engine, x), place(engine, y), place(engine, z), 2, 1), 2 * x @ y + z)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_columnwise_dot(engine, layout):
    for shape in shapes(engine):
        x, y = normal(*shape), normal(*shape, seed=1)
        a, b, out = place(engine, x, layout), place(engine, y), poisoned(engine, shape[1:], layout)
        assert engine.columnwise_dot(a, b, out) is out
        assert_close(engine, out, (x * y).sum(axis=0), slack=1 + shape[0] ** 0.5)


def test_long_columns_are_summed_in_parts_accurately_and_repeatably(engine):
    x = normal(9000 if is_emulated(engine) else 3_000_000, 3) + 10
    a = place(engine, x)
    first = engine.columnwise_dot(a, a)
    assert_close(engine, first, (x * x).sum(axis=0), slack=3)
    np.testing.assert_array_equal(host(engine.columnwise_dot(a, a)), host(first))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_logistic_log_prob(engine, layout):
    for shape in shapes(engine)[:1] if is_emulated(engine) else SHAPES:
        p = (1 / (1 + np.exp(-normal(*shape)))).astype(np.float32).astype(float)
        t = np.clip(normal(*shape, seed=1), 0, 1)
        result = engine.logistic_log_prob(place(engine, p, layout), place(engine, t))
        assert_close(engine, result, (t * np.log(p) + (1 - t) * np.log1p(-p)).sum(axis=1), slack=3)


def test_logistic_log_prob_is_finite_where_p_saturates(engine):
    p, t = np.zeros((2, 3, 21))
    p[:, 0], t[:, 0], p[2, 1] = (1, 1, 0), (1, 0, 0), np.nan
    result = engine.logistic_log_prob(place(engine, p), place(engine, t))
    assert_close(engine, result, [0, np.log(np.finfo(engine.dtype).tiny), np.nan])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, -1])
def test_clip_norm(engine, layout, axis):
    for shape in shapes(engine):
        x, limit = normal(*shape), 0.9 * shape[axis] ** 0.5
        x[:1, :1] *= 2.0**80  # its square overflows float32
        norms = np.sqrt((x * x).sum(axis=axis, keepdims=True))
        w = place(engine, x, layout)
        assert engine.clip_norm(w, limit, axis) is w
        assert_close(engine, w, x * np.minimum(1, limit / np.maximum(norms, 1e-300)))
        short = np.broadcast_to(norms < 0.999 * limit, shape)
        np.testing.assert_array_equal(host(w)[short], x[short])


def test_clip_norm_of_a_vector_and_of_zeros(engine):
    assert_close(engine, engine.clip_norm(place(engine, [3.0, 4.0, 0.0]), 1), [0.6, 0.8, 0])
    assert_close(engine, engine.clip_norm(place(engine, [0.0, 0.0, 0.0]), 0), [0, 0, 0])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("rows", "width", "count"), [(301, 53, 70), (9, 900, 5), (11, 1200, 700), (2, 9000, 8500), (3, 4, 0)]
)
def test_columns(engine, layout, rows, width, count):
    x, values = normal(rows, width), normal(rows, count, seed=1)
    indices = np.random.default_rng(0).integers(width, size=count)
    a, out = place(engine, x, layout), poisoned(engine, (rows, count), layout)
    assert_close(engine, engine.get_columns(a, indices.tolist()), x[:, indices])
    assert_close(engine, engine.get_columns(a, place(engine, indices.astype(np.int32), layout), out), x[:, indices])
    assert engine.set_columns(a, indices, place(engine, values, layout)) is a
    x[:, indices] = values
    assert_close(engine, a, x)


@pytest.mark.parametrize(
    ("layout", "width_bytes", "count_bytes"),
    [("plain", 65_536, 65_536), ("stepped", 100_008, 40_008), ("reversed", 32_776, 70_008), ("plain", 16_392, 9000)],
)
def test_columns_of_long_rows(cuda_engine, monkeypatch, layout, width_bytes, count_bytes):
    monkeypatch.setattr("streamer.engine.cuda.BANDS", 2)
    engine, size = cuda_engine, cuda_engine.dtype.itemsize
    width, count = width_bytes // size, count_bytes // size
    x, values = normal(3, width), normal(3, count, seed=1)
    indices = np.random.default_rng(0).choice(width, count, replace=count != width)
    a = place(engine, x, layout)
    assert_close(engine, engine.get_columns(a, indices, poisoned(engine, values.shape, layout)), x[:, indices])
    x[:, indices] = values
    assert_close(engine, engine.set_columns(a, indices, place(engine, values, layout)), x)


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([0, 4], "4 is out of range for 4 columns"),
        ([1, -1], "-1 is out"),
        ([0.0, 1.0], "integers"),
        ([[0, 1]], "vector"),
    ],
)
def test_bad_indices_are_refused_before_anything_is_written(engine, indices, message):
    a = place(engine, normal(3, 4))
    for given in (indices, place(engine, indices)):
        with pytest.raises(DataError, match=message):
            engine.get_columns(a, given)
        with pytest.raises(DataError, match=message):
            engine.set_columns(a, given, place(engine, np.zeros((3, 2))))
    assert_close(engine, a, normal(3, 4))


def test_long_columns_are_summed_accurately(make_engine, device):
    engine = make_engine(device)
    a = engine.xp.full((100_000, 2), 0.1, engine.dtype)
    np.testing.assert_allclose(engine.to_numpy(engine.columnwise_dot(a, a)), 1000, rtol=1e-5)
