import json

import numpy as np
import pytest

from streamer import ConfigError
from tests.engine.support import LAYOUTS, assert_close, normal, place, poisoned
from tests.support.helpers import host
from tests.support.reference import philox

SEED = 0xFEDCBA9876543210
SHAPE = (7, 3, 11)


def words(draw, count):
    counters = [(group, 0, draw % 2**32, draw >> 32 | 1 << 31) for group in range(-(-count // 4))]
    return np.array([philox(counter, SEED) for counter in counters], np.uint32).ravel()


def uniform(draw):
    return (words(draw, np.prod(SHAPE))[: np.prod(SHAPE)] >> 8).reshape(SHAPE) / 2**24


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_numbers_are_as_documented_in_any_layout(engine, layout):
    first = 2**32 - 2
    engine.load_state_dict({"version": 1, "seed": SEED, "draws": first})
    np.testing.assert_array_equal(host(engine.rand(out=poisoned(engine, SHAPE, layout))), uniform(first))

    bits = words(first + 1, np.prod(SHAPE))
    radius, angle = np.sqrt(-2 * np.log((bits[::2] + 0.5) / 2**32)), np.pi * bits[1::2].view(np.int32) / 2**31
    expected = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]).ravel()[: np.prod(SHAPE)]
    assert_close(engine, engine.randn(out=poisoned(engine, SHAPE, layout)), expected.reshape(SHAPE), slack=3)

    p = place(engine, uniform(0), layout)
    assert_close(engine, engine.bernoulli(p, out=p), uniform(first + 2) < uniform(0))
    assert_close(engine, engine.bernoulli(0.25, SHAPE), uniform(first + 3) < 0.25)

    x, y = normal(*SHAPE), normal(*SHAPE, seed=1)
    a, also = place(engine, x, layout), place(engine, y)
    assert engine.dropout(a, 0.375, also) is a
    for result, values in ((a, x), (also, y)):
        assert_close(engine, result, values * (uniform(first + 4) >= 0.375) / 0.625)


@pytest.mark.parametrize("layout", ["plain", "transposed", "stepped"])
@pytest.mark.parametrize("shape", [(131, 257), (3, 2, 3, 2, 5)])
def test_large_and_many_sided_arrays_get_the_numbers_of_a_vector(engine, make_engine, layout, shape):
    cpu = make_engine("cpu", engine.dtype)
    for name in ("rand", "randn"):
        expected = getattr(cpu, name)(np.prod(shape)).reshape(shape)
        assert_close(engine, getattr(engine, name)(out=poisoned(engine, shape, layout)), expected, slack=50)


@pytest.mark.parametrize("shape", [(70, 2), (9, 16), (41, 33), (5, 34), (300, 19), (2, 3, 2, 3, 21)])
def test_transposed_views_of_any_width_get_the_numbers_of_the_cpu(cuda_engine, make_engine, shape):
    def results(engine):
        x = normal(*shape)
        a, also = place(engine, x.T, "stepped").T, place(engine, x.T, "reversed").T
        return [
            engine.rand(out=poisoned(engine, shape, "transposed")),
            engine.randn(out=poisoned(engine, shape[::-1], "block").T),
            engine.bernoulli(place(engine, x), out=poisoned(engine, shape, "transposed")),
            engine.dropout(place(engine, x, "transposed"), 0.25),
            engine.dropout(a, 0.5, also),
            also,
        ]

    for actual, expected in zip(results(cuda_engine), results(make_engine("cpu", cuda_engine.dtype)), strict=True):
        assert_close(cuda_engine, actual, expected, slack=50)


def test_distributions(make_engine, device):
    engine, count = make_engine(device), 1 << 20
    flat, bell = host(engine.rand(count)).astype(float), host(engine.randn(1024, 1024)).ravel().astype(float)
    assert 0 <= flat.min() < flat.max() < 1
    assert np.abs(np.histogram(flat, 16, (0, 1))[0] * 16 / count - 1).max() < 0.02
    np.testing.assert_allclose([np.mean(bell**power) for power in (1, 2, 3, 4)], [0, 1, 0, 3], atol=0.04)
    assert abs(np.mean(bell[1:] * bell[:-1])) < 0.005
    assert [float(engine.bernoulli(p, count).mean()) for p in (0, 0.3, 1)] == [0, pytest.approx(0.3, abs=0.002), 1]


def test_engines_share_no_state_and_can_be_resumed(make_engine, device):
    first, second, other = make_engine(device, seed=5), make_engine(device, seed=5), make_engine(device, seed=6)
    a, b = host(first.rand(9)), host(other.rand(9))
    np.testing.assert_array_equal(host(second.rand((9,))), a)
    other.load_state_dict(json.loads(json.dumps(first.state_dict())))
    following = host(first.rand(9))
    np.testing.assert_array_equal(host(other.rand(9)), following)
    assert len({*a, *b, *following}) == 27
    with pytest.raises(ConfigError, match=r"version 2.*Upgrade"):
        first.load_state_dict(first.state_dict() | {"version": 2})
    with pytest.raises(ConfigError, match="state_dict"):
        first.load_state_dict({"seed": 1})


def test_dropout_gives_true_zeros_and_a_zero_rate_does_nothing(engine):
    a = place(engine, np.full(100, np.inf))
    assert set(host(engine.dropout(a, 0))) == {np.inf}
    assert set(host(engine.dropout(a, 0.5))) == {0, np.inf}
