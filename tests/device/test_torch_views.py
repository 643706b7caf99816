"""Tensors are handed out again only when nothing can tell. The proof is the same on a CPU and a GPU."""

import weakref

import pytest
import torch

from streamer import Loader
from streamer.device.handover import BatchForm
from streamer.device.handover.torch_views import TensorWatch, split_batches, watched_bytes
from tests.support.helpers import assert_identical, assert_same_batch, random_corpus


def weight(x):
    return torch.ones((), device=x.device, requires_grad=True)


def train(x):
    (x * weight(x)).sum().backward()


def leave_a_gradient(x):
    x.requires_grad_().sum().backward()
    x.requires_grad_(False)


def swap_data_and_keep_the_old(x):
    old = x.data
    x.data = old + 1
    return old


HOLDS = {
    "the tensor": lambda x: x,
    "a slice": lambda x: x[1:],
    "a view of a dropped view": lambda x: x.t()[0].detach(),
    "its data": lambda x: x.data,
    "its storage": lambda x: x.untyped_storage(),
    "a weak reference": weakref.ref,
    "a DLPack capsule": lambda x: x.__dlpack__(),
    "a DLPack import": torch.from_dlpack,
    "an autograd graph": lambda x: x * weight(x),
}
CHANGES = {
    "requires_grad": lambda x: x.requires_grad_().ndim,
    "a gradient": leave_a_gradient,
    "a history": lambda x: x.mul_(weight(x)).ndim,
    "a new axis": lambda x: x.unsqueeze_(0).ndim,
    "a transpose": lambda x: x.t_().ndim,
    "a smaller size": lambda x: x.resize_(1).ndim,
    "another type": lambda x: setattr(x, "data", x.data.view(torch.int32)),
    "other data": swap_data_and_keep_the_old,
    "an attribute": lambda x: setattr(x, "note", 1),
    "other attributes": lambda x: setattr(x, "__dict__", {"note": 1}),
}
# How to read a batch's last rows through what was kept of it.
READS = {
    **dict.fromkeys(["the tensor", "a slice", "its data", "a DLPack import", "other data"], lambda held: held),
    "a view of a dropped view": lambda held: held.as_strided((len(held) * 3,), (1,)),
    "a DLPack capsule": torch.from_dlpack,
    "an autograd graph": lambda held: held.grad_fn._saved_self,
}
FORMS = [BatchForm("float32", (width,), transposed) for width in (8, 3) for transposed in (False, True)]


def watched(form):
    batches = split_batches(form, 4, 3, torch.device("cpu"))
    return batches, TensorWatch(batches, watched_bytes())


def test_the_proof_holds_with_the_installed_torch():
    assert watched_bytes() is not None


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", HOLDS)
def test_a_hold_shows_for_as_long_as_it_lasts(form, name):
    batches, watch = watched(form)
    held = HOLDS[name](batches[1])
    assert not watch.untouched()
    del held
    assert watch.untouched()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_shows(form, name):
    batches, watch = watched(form)
    _result = CHANGES[name](batches[1])
    assert not watch.untouched()


@pytest.mark.parametrize("form", FORMS)
def test_training_and_writing_in_place_leave_no_trace(form):
    batches, watch = watched(form)
    train(batches[0].zero_())
    assert watch.untouched()
    assert batches[1]._version == batches[2]._version == batches[0]._version - 1


@pytest.fixture(params=[16, 5], ids=["packed", "padded"])
def short_slabs(request, monkeypatch):
    """Gives a torch loader whose slabs come round several times an epoch, and a plain loader of the same batches."""
    monkeypatch.setattr("streamer.loader.production.MAX_SLAB_BATCHES", 8)

    def loaders(device):
        store = random_corpus([request.param * 60]).load(device=device)
        return (Loader(store, batch_size=request.param, framework=name, targets="none") for name in ("torch", "native"))

    return loaders


@pytest.mark.parametrize("name", READS)
def test_a_loader_never_overwrites_what_is_held(device, short_slabs, name):
    loader, plain = short_slabs(device)
    for k, x in enumerate(loader):
        if k == 12:
            held = (HOLDS | CHANGES)[name](x)
    values, expected = READS[name](held), plain.batch(12)
    assert_identical(values.flatten()[-6:], expected[-2:].ravel())


@pytest.mark.gpu  # on a CPU, memory is reused but every tensor is new
@pytest.mark.parametrize("name", HOLDS | CHANGES)
def test_a_loader_never_reuses_what_was_touched(short_slabs, name):
    (loader, plain), versions = short_slabs("cuda"), []
    for k, (x, expected) in enumerate(zip(loader, plain, strict=True)):
        assert (x.requires_grad, x.grad, vars(x), weakref.getweakrefcount(x)) == (False, None, {}, 0)
        assert_identical(x.clone(), expected)
        versions.append(x._version)
        # A tensor that is handed out again keeps its count of writes, which marks the touched one.
        for _ in range(100 if k == 12 else 1):
            x.mul_(1)
        if k == 12:
            _held = (HOLDS | CHANGES)[name](x)
    assert versions[0] < max(versions) < 100  # others were reused, and that one was not


@pytest.mark.gpu
def test_untouched_tensors_are_reused_within_two_slabs_of_memory():
    store = random_corpus([300_000], width=40).load(device="cuda")
    loader = Loader(store, batch_size=64, window=15, framework="torch", targets="none")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    versions = [x.add_(1)._version for x in loader]
    assert max(versions) > 5
    assert torch.cuda.max_memory_allocated() - before <= 2 * (256 * 64 * 600 * 4 + (2 << 20))
    assert torch.cuda.memory_allocated() == before
    for k, x in enumerate(loader):
        if k % 50 == 0:
            assert_same_batch(x, loader.batch(k))
