from itertools import chain, islice

import pytest
import torch

from streamer import ConfigError, Loader, StreamerError
from tests.support.helpers import assert_same_batch, assert_same_batches, counting_store, host, random_corpus

OPTIONS = {"window": 5, "dropout": 0.3, "batch_size": 16, "target_frames": 3}


def steps(feed, count, step=None):
    for _ in range(count):
        (step or feed.step)()
        yield host(feed.x), None if feed.y is None else host(feed.y)


def expected(store, count, start=0, **options):
    loader = Loader(store, drop_last=True, **(OPTIONS | options))
    return list(islice(chain.from_iterable([loader] * 100), start, start + count))


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 50, "layout": "columns"}, {"batch_size": 200, "targets": "none"}, {"rank": 2, "world_size": 3}],
)
def test_steps_are_the_full_batches_of_epoch_after_epoch(backend, framework, options):
    store = random_corpus().load(device=backend)
    feed = Loader(store, framework=framework, **(OPTIONS | options)).feed()
    x = feed.x
    assert_same_batches(steps(feed, 30), expected(store, 30, **options))
    assert feed.x is x
    assert feed.epoch == 30 // len(feed)


def test_a_feed_starts_where_its_loader_is_and_leaves_it_there(device):
    store = random_corpus().load(device=device)
    loader = Loader(store, **OPTIONS)
    list(islice(loader, 3))
    before = loader.state_dict()
    assert_same_batches(steps(loader.feed(), 20), expected(store, 20, start=3))
    assert loader.state_dict() == before


@pytest.mark.parametrize("done", [0, 5, 12, 17])
def test_feeds_and_loaders_resume_from_each_other(device, done):
    store = random_corpus().load(device=device)
    feed = Loader(store, **OPTIONS).feed()
    list(steps(feed, done))
    other, loader = Loader(store, **OPTIONS).feed(), Loader(store, **OPTIONS)
    other.load_state_dict(feed.state_dict())
    loader.load_state_dict(feed.state_dict())
    assert_same_batches(steps(other, 15), expected(store, 15, start=done))
    assert_same_batch(next(iter(loader)), expected(store, 1, start=done)[0])


def test_a_state_with_only_a_short_batch_left_resumes_at_the_next_epoch():
    store = random_corpus().load(device="cpu")
    loader = Loader(store, **OPTIONS)
    list(islice(loader, 12))
    assert_same_batches(steps(loader.feed(), 2), expected(store, 2, start=12))


def test_autograd_notices_an_overwritten_batch(device):
    feed = Loader(random_corpus().load(device=device), framework="torch", batch_size=8).feed()
    loss = (feed.x * torch.ones((), device=device, requires_grad=True)).sum()
    feed.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_refusals():
    store = counting_store(10)
    with pytest.raises(ConfigError, match=r"only full batches.*256 samples.*10 samples"):
        Loader(store).feed()
    feed = Loader(store, batch_size=2).feed()
    store.close()
    with pytest.raises(StreamerError, match="closed"):
        feed.step()


@pytest.mark.gpu
def test_a_torch_graph_replays_steps_and_follows_a_restore():
    store = random_corpus(width=200).load(device="cuda")
    feed = Loader(store, framework="torch", **OPTIONS).feed()
    start = feed.state_dict()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        feed.step()
        doubled = feed.x * 2
    batches = expected(store, 40)
    assert_same_batches(steps(feed, 40, graph.replay), batches)
    assert torch.equal(doubled, feed.x * 2)
    feed.load_state_dict(start)
    store.close()
    for _ in range(39):  # with no wait between
        graph.replay()
    assert_same_batches(steps(feed, 1, graph.replay), batches[-1:])


@pytest.mark.gpu
def test_a_cupy_graph_replays_steps():
    import cupy

    store = random_corpus(width=200).load(device="cuda")
    feed = Loader(store, **OPTIONS).feed()
    batches = expected(store, 40)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        feed.step()
        graph = stream.end_capture()
        assert_same_batches(steps(feed, 40, graph.launch), batches)
