import numpy as np
import pytest

from tests.engine.support import LAYOUTS, assert_close, normal, place, poisoned
from tests.support.helpers import host

SHAPES = [(), (1,), (1031,), (37, 29), (0, 3), (5, 1, 7), (2, 3, 2, 3, 5)]
# The layouts of the inputs and of the outputs.
PAIRS = [*zip(LAYOUTS, LAYOUTS, strict=True), ("transposed", "plain"), ("plain", "reversed")]


@pytest.fixture(params=PAIRS, ids="-".join)
def layouts(request):
    return request.param


def test_activations_and_their_derivatives(engine, layouts):
    for shape in SHAPES:
        x, upstream = 3 * normal(*shape), normal(*shape, seed=1)
        a, times = place(engine, x, layouts[0]), place(engine, upstream, layouts[1])
        for operation, options, expected in [
            (engine.logistic, {}, 1 / (1 + np.exp(-x))),
            (engine.relu, {}, np.maximum(x, 0)),
            (engine.logistic_deriv, {}, x * (1 - x)),
            (engine.tanh_deriv, {}, 1 - x * x),
            (engine.logistic_deriv, {"times": times}, x * (1 - x) * upstream),
            (engine.tanh_deriv, {"times": times}, (1 - x * x) * upstream),
        ]:
            out, in_place = poisoned(engine, shape, layouts[1]), place(engine, x, layouts[0])
            assert operation(a, out=out, **options) is out
            for result in (out, operation(a, **options), operation(in_place, in_place, **options)):
                assert_close(engine, result, expected)
        assert_close(engine, engine.tanh_deriv(a, times, times=times), (1 - x * x) * upstream)
        assert_close(engine, a, x)


def test_relu_gives_its_derivative_even_over_its_input(engine, layouts):
    x = normal(37, 29) * (normal(37, 29, seed=1) > -1)
    a, dout = place(engine, x, layouts[0]), poisoned(engine, x.shape, layouts[1])
    assert_close(engine, engine.relu(a, dout=dout), np.maximum(x, 0))
    assert_close(engine, dout, x > 0)
    assert_close(engine, engine.relu(a, dout, a), np.maximum(x, 0))
    assert_close(engine, a, x > 0)


def test_add_scaled(engine, layouts):
    for shape in SHAPES:
        x, y = normal(*shape), normal(*shape, seed=1)
        a = place(engine, x, layouts[1])
        assert engine.add_scaled(a, place(engine, y, layouts[0]), -0.3) is a
        assert_close(engine, engine.add_scaled(a, a, 2), 3 * (x - 0.3 * y))


def test_arrays_of_many_blocks_and_broadcast_inputs(engine, layouts):
    x, row = normal(211, 173), normal(173, seed=1)
    a = place(engine, x, layouts[1])
    engine.add_scaled(a, engine.xp.broadcast_to(place(engine, row, layouts[0]), x.shape), 2)
    assert_close(engine, a, x + 2 * row)


def test_extreme_values(engine):
    a = place(engine, [-np.inf, -1e4, -0.0, 1e4, np.inf, np.nan])
    np.testing.assert_array_equal(host(engine.logistic(a)), [0, 0, 0.5, 1, 1, np.nan])
    np.testing.assert_array_equal(host(engine.relu(a)), [0, 0, 0, 1e4, np.inf, np.nan])


def test_results_are_laid_out_as_their_input(engine):
    assert engine.logistic(place(engine, normal(5, 7), "transposed")).flags.f_contiguous


@pytest.mark.parametrize("layout", ["plain", "stepped"])
def test_adam_follows_its_definition(engine, layout):
    expected, m, v = normal(13, 9), np.zeros((13, 9)), np.zeros((13, 9))
    w, mean, square = (place(engine, values, layout) for values in (expected, m, v))
    for step in range(1, 6):
        g = normal(13, 9, seed=step)
        m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        expected -= 0.05 * m / (1 - 0.8**step) / (np.sqrt(v / (1 - 0.9**step)) + 0.01)
        assert engine.adam_step(w, place(engine, g, layout), mean, square, step, 0.05, (0.8, 0.9), 0.01) is w
    for result, values in ((w, expected), (mean, m), (square, v)):
        assert_close(engine, result, values)
