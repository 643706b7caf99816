"""Tensors are handed out again only when nothing can tell. The proof is the same on a CPU and a GPU."""

import weakref

import pytest
import torch

from streamer import Loader
from streamer.device.handover import BatchForm
from streamer.device.handover.torch_views import Watch, split_batches, watched_bytes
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
}
FORMS = [BatchForm("float32", (width,), transposed) for width in (8, 3) for transposed in (False, True)]


def watched(form):
    batches = split_batches(form, 4, 3, torch.device("cpu"))
    return batches, Watch(batches, watched_bytes())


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


@pytest.mark.parametrize("batch_size", [16, 5])
@pytest.mark.parametrize("name", HOLDS | CHANGES)
def test_a_loader_never_reuses_what_was_touched(device, name, batch_size):
    store = random_corpus([batch_size * 1100]).load(device=device)
    loader, model = (Loader(store, batch_size=batch_size, framework=f, threads=1) for f in ("torch", "native"))
    kept = []
    for epoch in range(2):
        model.set_epoch(epoch)
        for k, (x, _) in enumerate(loader):
            assert (x.shape, x.dtype, x.requires_grad, x.grad, vars(x)) == (
                (batch_size, 3),
                torch.float32,
                False,
                None,
                {},
            )
            if k % 97 == 0:
                assert_identical(x, model.batch(k)[0])
            if k == 300:
                kept.append((x.clone(), (HOLDS | CHANGES)[name](x)))
    for original, held in kept:
        if name in ("the tensor", "its data", "a DLPack import", "other data"):
            assert_identical(held, original)
        elif name == "a slice":
            assert_identical(held, original[1:])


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
