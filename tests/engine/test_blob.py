import numpy as np
import pytest
import torch

from streamer import ConfigError, DataError
from streamer.engine import Blob
from tests.engine.support import assert_close, normal
from tests.support.helpers import host


@pytest.fixture
def counted(make_engine, cuda_backend, monkeypatch):
    """An engine with memory of its own, and a function that gives the copies made since it was last called."""
    engine, copies = make_engine(cuda_backend), []
    for name in ("upload", "download"):
        original = getattr(engine.backend.memory, name)
        monkeypatch.setattr(engine.backend.memory, name, lambda *both, n=name, f=original: copies.append(n) or f(*both))

    def taken():
        made, copies[:] = list(copies), []
        return made

    return engine, taken


def test_a_side_is_copied_only_when_the_other_was_written_last(counted):
    engine, taken = counted
    for side in (blob := Blob(engine, (2, 3))).data, blob.grad:
        assert not side.read().any()
        assert not side.read(device=True).any()
        side.host[0] = 1
        side.host[1] = 2
        assert taken() == []
        side.device += 10
        side.device[0, 0] = 0
        assert taken() == ["upload"]
        for _ in range(2):
            assert side.read().tolist() == side.read(device=True).tolist() == [[0, 11, 11], [12, 12, 12]]
        assert taken() == ["download"]
        side.host *= 2
        assert taken() == []
        assert float(side.read(device=True).sum()) == 116
        assert taken() == ["upload"]
        side.device[...] = 1
        assert side.host.sum() == 6
        assert taken() == ["download"]


def test_values_are_copied_no_more_than_they_must_be(counted):
    engine, taken = counted
    blob = Blob(engine, (4,))
    blob.data.device[...] = 3
    blob.get_value(device=True)
    assert taken() == []
    for _ in range(2):
        assert blob.get_value().tolist() == blob.get_value(device=True).tolist() == [3] * 4
    assert taken() == ["download"]
    blob.get_value(borrow=True)[0] = 5
    assert blob.get_value(borrow=True, device=True).tolist() == [5, 3, 3, 3]
    assert taken() == ["upload"]


@pytest.mark.gpu
def test_sides_are_allocated_on_first_use_and_set_without_a_round_trip(make_engine, monkeypatch):
    engine = make_engine("cuda")
    pool = engine.xp.get_default_memory_pool()
    before = pool.used_bytes()
    blob = Blob(engine, np.ones(1 << 18, np.float32))
    assert pool.used_bytes() <= before
    assert float(blob.data.device.sum()) == 1 << 18
    monkeypatch.setattr(engine.backend.memory, "download", None)
    blob.set_value(np.zeros(1 << 18, np.float32))
    monkeypatch.setattr(engine.backend.memory, "upload", None)
    blob.set_value(engine.xp.full(1 << 18, 2, np.float32))
    assert float(blob.data.device.mean()) == 2


def test_getting_and_setting(engine):
    x = normal(3, 4).astype(engine.dtype)
    blob = Blob(engine, x)
    assert (blob.shape, blob.dtype) == ((3, 4), engine.dtype)
    blob.get_value()[...] = 0
    blob.get_value(device=True)[...] = 0
    assert_close(engine, array := blob.data.device, x)
    for value in (x + 1, engine.asarray(x + 2), (x + 3).astype(float), (x + 4).tolist()):
        blob.set_value(value)
        assert blob.data.device is array
        assert_close(engine, array, host(value))
    np.testing.assert_array_equal(x, normal(3, 4))

    for borrowed in (x, engine.asarray(x * 2)):
        blob.set_value(borrowed, borrow=True)
        assert blob.get_value(borrow=True, device=not isinstance(borrowed, np.ndarray)) is borrowed
        np.testing.assert_array_equal(blob.get_value(), host(borrowed))
    blob.grad.device += 1
    blob.set_value([1.0, 2.0])
    assert (blob.shape, blob.data.device.tolist(), blob.grad.host.tolist()) == ((2,), [1, 2], [0, 0])
    with pytest.raises(ValueError, match="read-only"):
        blob.data.read()[0] = 1
    with pytest.raises(DataError, match=r"expected shape \(2,\)"):
        blob.data.host = x
    assert [Blob(engine, given).shape for given in (3, [2, 5], (), [2.0, 5.0])] == [(3,), (2, 5), (), (2,)]


def test_slips_are_refused_and_lose_nothing(make_engine, device):
    engine, frozen = make_engine(device), np.broadcast_to(np.float32(1), (2, 2))
    blob = Blob(engine, (2, 2))
    blob.set_value(frozen, borrow=True)
    blob.data.host += 1
    for call, message in [
        (lambda: blob.set_value(0), "found one number"),
        (lambda: engine.logistic(blob), r"Blob\. Pass its \.data\.device"),
        (lambda: engine.to_numpy(blob.grad), r"Pass its \.device"),
        (lambda: Blob.wrap(engine, frozen).set_value(normal(2, 2)), "the blob's memory .* read-only"),
    ]:
        with pytest.raises(DataError, match=message):
            call()
    assert blob.get_value().tolist() == [[2, 2], [2, 2]]


def test_sharing(engine):
    first, second = Blob(engine, normal(2, 2)), Blob(engine, (2, 2))
    second.share_data(first)
    second.data.device *= 2
    np.testing.assert_array_equal(first.get_value(), 2 * normal(2, 2))
    first.grad.host += 1
    assert not second.grad.host.any()
    second.share_grad(first)
    assert second.grad.device.all()
    with pytest.raises(DataError, match=r"\(2, 2\).*\(4,\)"):
        first.share_data(Blob(engine, 4))
    with pytest.raises(ConfigError, match="expected a Blob"):
        first.share_grad(normal(2, 2))


def test_wrapping_shares_memory_both_ways(make_engine, device):
    engine = make_engine(device)
    tensor = torch.nn.Parameter(torch.ones(3, 4, device=device))
    blob = Blob.wrap(engine, tensor.T)
    assert engine.backend.memory.address(blob.data.device) == tensor.data_ptr()
    engine.add_scaled(blob.data.device, blob.data.device, 1)
    assert tensor.sum() == blob.get_value().sum() == 24
    tensor.data[0] = 0
    assert blob.get_value().sum() == 16
    blob.set_value(normal(4, 3))
    np.testing.assert_array_equal(host(tensor), normal(4, 3).T)
    del tensor
    assert_close(engine, blob.data.device, normal(4, 3))

    on_host = torch.zeros(2)
    blob = Blob.wrap(engine, on_host)
    for total in (2, 4):
        on_host += 1
        assert float(blob.data.read(device=True).sum()) == total
    for wrong, message in ((torch.zeros(2, dtype=torch.float64), "float64.*makes a copy"), ([1.0], "DLPack")):
        with pytest.raises(DataError, match=message):
            Blob.wrap(engine, wrong)


@pytest.mark.gpu
def test_a_gpus_memory_is_copied_to_a_cpu_engine_but_not_wrapped(make_engine):
    engine, tensor = make_engine("cpu"), torch.ones(2, device="cuda")
    assert Blob(engine, tensor).data.host.tolist() == engine.to_numpy(tensor).tolist() == [1, 1]
    with pytest.raises(DataError, match=r"on cuda:0.*float32 on cpu"):
        Blob.wrap(engine, tensor)
