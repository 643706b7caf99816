"""Moving arrays, refusing wrong ones, and allocating nothing."""

import tracemalloc

import numpy as np
import pytest
import torch

from streamer import ConfigError, DataError, DeviceError
from streamer.engine import Engine
from tests.engine.support import LAYOUTS, assert_close, normal, place, poisoned
from tests.support.helpers import has_gpu, host

# Each takes three square matrices and a vector, and writes to the last that it uses.
OPERATIONS = {
    "rand": lambda e, a, b, c, v: e.rand(a.shape, out=c),
    "randn": lambda e, a, b, c, v: e.randn(a.shape, out=c),
    "bernoulli": lambda e, a, b, c, v: e.bernoulli(a, out=c),
    "dropout": lambda e, a, b, c, v: e.dropout(a, 0.5, c),
    "dot": lambda e, a, b, c, v: e.dot(a, b, c),
    "dot_tn": lambda e, a, b, c, v: e.dot_tn(a, b, c, 2, 1),
    "dot_nt": lambda e, a, b, c, v: e.dot_nt(a, b, c, 2),
    "add_scaled": lambda e, a, b, c, v: e.add_scaled(c, a, 2),
    "logistic": lambda e, a, b, c, v: e.logistic(a, c),
    "logistic_deriv": lambda e, a, b, c, v: e.logistic_deriv(a, c, times=b),
    "tanh_deriv": lambda e, a, b, c, v: e.tanh_deriv(a, c),
    "relu": lambda e, a, b, c, v: e.relu(a, b, c),
    "adam_step": lambda e, a, b, c, v: e.adam_step(c, e.xp.broadcast_to(v, a.shape), a, b, 1),
    "softmax": lambda e, a, b, c, v: e.softmax(a, out=c),
    "log_softmax": lambda e, a, b, c, v: e.log_softmax(a, out=c),
    "cross_entropy": lambda e, a, b, c, v: e.softmax_cross_entropy(a, b, out=(v, c)),
    "get_columns": lambda e, a, b, c, v: e.get_columns(a, np.arange(len(a)), c),
    "set_columns": lambda e, a, b, c, v: e.set_columns(c, np.arange(len(a)), a),
    "columnwise_dot": lambda e, a, b, c, v: e.columnwise_dot(a, c, v),
    "logistic_log_prob": lambda e, a, b, c, v: e.logistic_log_prob(a, c, v),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_wrong_shape_dtype_or_device_is_refused(make_engine, device, name):
    engine = make_engine(device)
    a, b, c, v = (place(engine, normal(*shape)) for shape in [(4, 4), (4, 4), (4, 4), (4,)])
    foreign = [c.tolist(), torch.zeros(4, 4), *([host(c)] if device == "cuda" else [])]
    for wrong, message in [
        (place(engine, normal(5, 3)), r"\(5, 3\)|out of range"),
        (c.astype(np.float64), "dtype float32, found float64"),
        *((other, f"on the device {engine.device}, found") for other in foreign),
    ]:
        with pytest.raises(DataError, match=message):
            OPERATIONS[name](engine, a, b, wrong, v)


@pytest.mark.parametrize("name", list(OPERATIONS)[2:-2])
def test_an_output_that_overlaps_or_is_broadcast_is_refused(make_engine, device, name):
    engine = make_engine(device)
    wide, b, v = place(engine, normal(4, 8)), place(engine, normal(4, 4)), place(engine, normal(4))
    for wrong, message in [
        (wide[:, :4].T, "overlaps|share memory"),
        (wide[:, 1:5], "overlaps|share memory"),
        (engine.xp.broadcast_to(v.copy(), (4, 4)), "read-only or broadcast"),
    ]:
        with pytest.raises(DataError, match=message):
            OPERATIONS[name](engine, wide[:, :4], b, wrong, v)
    assert_close(engine, wide, normal(4, 8))
    OPERATIONS[name](engine, wide[:, :4], b, wide[:, 4:], v)


@pytest.mark.parametrize("name", [*OPERATIONS, "index_cross_entropy", "clip_norm"])
def test_nothing_is_allocated_when_out_is_given(make_engine, device, name):
    engine = make_engine(device)
    arrays, labels = [engine.rand(shape) for shape in [(768, 768)] * 3 + [768]], engine.xp.arange(768)
    operation = (
        OPERATIONS.get(name)
        or {
            "index_cross_entropy": lambda e, a, b, c, v: e.softmax_cross_entropy(a, labels, out=(v, c)),
            "clip_norm": lambda e, a, b, c, v: e.clip_norm(a, 1),
        }[name]
    )
    operation(engine, *arrays)
    if device == "cuda":
        sizes, pool = [], engine.xp.get_default_memory_pool()
        with engine.xp.cuda.using_allocator(lambda size: sizes.append(size) or pool.malloc(size)):
            operation(engine, *arrays)
            engine.xp.empty(3, np.uint8)
        assert sizes == [3]
    else:
        tracemalloc.start()
        operation(engine, *arrays)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < arrays[0].nbytes / 12  # NumPy's own buffers, whose size is fixed


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e, a: Engine("gpu"), "expected 'auto', 'cpu'"),
        (lambda e, a: Engine("cpu", "float16"), "'float32' or 'float64'"),
        (lambda e, a: Engine("cpu", seed=-1), "seed: expected a whole number from 0"),
        (lambda e, a: e.asarray(a, "text"), "real numbers"),
        (lambda e, a: e.rand(3, -1), "expected a shape"),
        (lambda e, a: e.randn(2.5), "expected a shape"),
        (lambda e, a: e.bernoulli(1.5, 3), "probability"),
        (lambda e, a: e.dropout(a, 1), "rate: expected a finite number from 0, below 1"),
        (lambda e, a: e.dot_tn(a, a, beta=1), "needs `out`"),
        (lambda e, a: e.add_scaled(a, a, np.nan), "alpha"),
        (lambda e, a: e.clip_norm(a, -1), "max_norm"),
        (lambda e, a: e.clip_norm(a, 1, axis=2), "axis"),
        (lambda e, a: e.softmax(a, 0), "groups"),
        (lambda e, a: e.softmax(a, a), "groups"),
        (lambda e, a: e.softmax_cross_entropy(a, a, out=a), "a pair"),
        (lambda e, a: e.adam_step(a, a + 1, a + 2, a + 3, 0), "step"),
        (lambda e, a: e.gaussian_filter(a, a, 1, a), "normalize: expected True or False"),
    ],
)
def test_wrong_options(call, message):
    with pytest.raises(ConfigError, match=message):
        call(Engine("cpu"), np.ones((3, 4), np.float32))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e, a: e.dot(a, a), r"can't form a @ b from a of shape \(3, 4\) and b of shape \(3, 4\)"),
        (lambda e, a: e.dot(a, a[0]), "b: expected a matrix"),
        (lambda e, a: e.softmax(a, 3), r"3 \* C scores"),
        (lambda e, a: e.softmax_cross_entropy(a, np.zeros(3, int), 2), r"indices of shape \(3, 2\)"),
        (lambda e, a: e.softmax_cross_entropy(a, a[:, 0]), r"not integers: expected shape \(3, 4\)"),
        (lambda e, a: e.softmax_cross_entropy(a, a.astype(int)), "One-hot targets need the engine's dtype"),
        (lambda e, a: e.asarray(a, "float64", out=a), "out: expected dtype float64"),
        (lambda e, a: e.logistic(np.ma.masked_array(a)), "MaskedArray"),
        (lambda e, a: e.asarray([[1], [2, 3]]), "can't make an array"),
        (lambda e, a: e.asarray(a * 1j), "real numbers"),
        (lambda e, a: e.asarray(a, out=np.zeros((3, 4), int)), "can't hold float32"),
        (lambda e, a: e.to_numpy(a, np.zeros(4)), r"expected shape \(3, 4\)"),
    ],
)
def test_wrong_arrays(call, message):
    with pytest.raises(DataError, match=message):
        call(Engine("cpu"), np.ones((3, 4), np.float32))


def test_the_choice_of_device():
    assert Engine().device == ("cuda:0" if has_gpu() else "cpu")
    assert repr(Engine("cpu", np.float64, 3)) == "<Engine: float64 on cpu, seed 3>"
    with pytest.raises(DeviceError, match="cuda:99"):
        Engine("cuda:99")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_go_to_the_device_and_back(engine, make_engine, layout):
    x = normal(5, 7)
    for source in (
        place(make_engine("cpu", "float64"), x, layout),
        x.tolist(),
        x.astype(">f4"),
        torch.tensor(x, requires_grad=True),
    ):
        assert_close(engine, engine.asarray(source), x)
        assert_close(engine, engine.asarray(source, out=poisoned(engine, x.shape, layout)), x)
    a = place(engine, x, layout)
    assert engine.asarray(a) is a
    for result in (engine.to_numpy(a), engine.to_numpy(a, np.empty((7, 5)).T)):
        np.testing.assert_array_equal(result, x)
        result[...] = 0
    assert_close(engine, a, x)
    assert engine.asarray(np.int16([1, -100])).dtype == np.int64
    assert_close(engine, engine.asarray([1, 2], engine.dtype), [1, 2])
    assert engine.to_numpy(engine.asarray(2.5)).tolist() == 2.5


def test_memory_info(make_engine, device):
    engine = make_engine(device)
    free, total = engine.memory_info()
    assert 0 < free <= total
    with pytest.raises(DeviceError, match="out of memory"):
        engine.rand(1 << 24, 1 << 24)
    engine.rand(1 << 20)
    engine.synchronize()
    engine.free_cache()
    if device == "cuda":
        assert engine.xp.get_default_memory_pool().free_bytes() < 4 << 20


@pytest.mark.gpu
def test_work_is_queued_on_the_current_stream():
    engine, x = Engine("cuda"), normal(2048, 2048) / 64
    with engine.xp.cuda.Stream(non_blocking=True):
        a = engine.asarray(x)
        result = engine.to_numpy(engine.logistic(engine.dot(engine.relu(engine.dot(a, a)), a)))
    np.testing.assert_allclose(result, 1 / (1 + np.exp(-np.maximum(x @ x, 0) @ x)), atol=1e-5)


@pytest.mark.gpu
def test_arrays_of_more_than_two_billion_elements():
    engine = Engine("cuda")
    if engine.memory_info().free < 24 << 30:
        pytest.skip("this needs 24 GiB")
    a = engine.randn((1 << 21) + 9, 1024)
    x = host(a[-2:]).astype(float)
    engine.softmax(engine.relu(a, a), 1, a)
    powers = np.exp(np.maximum(x, 0))
    np.testing.assert_allclose(
        host(engine.get_columns(a, [5, 1023])[-2:]), (powers.T / powers.sum(1)).T[:, [5, 1023]], 1e-5
    )
    del a
    engine.free_cache()


def test_check_gradient_tells_right_from_wrong(make_engine, device):
    engine = make_engine(device, "float64")
    x, labels = place(engine, normal(6, 8), "stepped"), engine.asarray([[0, 3], [1, -100], [2, 2]] * 2)

    def loss(a, factor=1):
        dropped, mask = a.copy(), engine.xp.ones(a.shape)
        losses, gradient = engine.softmax_cross_entropy(engine.dropout(dropped, 0.3, mask), labels, 2)
        return losses, gradient * mask * factor

    assert engine.check_gradient(loss, x, samples=None) < 1e-7
    assert engine.check_gradient(lambda a: loss(a, 1.01), x, samples=20) == pytest.approx(0.01, rel=0.02)
    assert engine.check_gradient(lambda a: loss(a, np.nan), x, samples=2) == np.inf
    assert engine.check_gradient(lambda a: engine.softmax_cross_entropy(a, labels, 2, (None, a)), x) < 1e-7
    np.testing.assert_array_equal(host(x), normal(6, 8))
    with pytest.raises(ConfigError, match=r"1e-06 is too small to move 1e\+12"):
        engine.check_gradient(loss, engine.asarray([1e12]))
    with pytest.raises(ConfigError, match=r"\(loss, gradient\)"):
        engine.check_gradient(lambda a: a.sum(), x)
    with pytest.raises(ConfigError, match="float64"):
        make_engine(device).check_gradient(loss, x)
