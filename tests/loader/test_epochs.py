"""How passes, epochs and saved states follow one another."""

import json
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataWarning, Loader, Statistics, StreamerError
from tests.support.helpers import assert_same_batches, counting_store, numbers, random_corpus

OPTIONS = {"batch_size": 4, "window": 3, "dropout": 0.5}


@pytest.fixture
def store(device):
    return random_corpus().load(device=device)


def epoch_of(store, epoch, **options):
    loader = Loader(store, **OPTIONS | options)
    loader.set_epoch(epoch)
    return [loader.batch(k) for k in range(len(loader))]


def restored(loader, **options):
    other = Loader(loader.store, **dict(loader.options) | options)
    other.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    return other


@pytest.mark.parametrize("reshuffles", [0, 1, 3])
def test_a_loop_gives_the_same_batches_with_or_without_reshuffle(store, reshuffles):
    loader = Loader(store, **OPTIONS)
    for epoch in range(3):
        for _ in range(reshuffles):
            loader.reshuffle()
        assert_same_batches(loader, epoch_of(store, epoch))
        assert loader.epoch == epoch


def test_a_pass_begins_at_its_first_next(store):
    loader = Loader(store, **OPTIONS)
    early, _unused = iter(loader), iter(loader)
    loader.sampler.set_epoch(4)
    assert_same_batches(islice(early, 2), epoch_of(store, 4)[:2])
    later = iter(loader)
    loader.batch(7), loader.index_matrix(7), list(loader.sequences()), len(loader), loader.state_dict()
    assert_same_batches(islice(early, 1), epoch_of(store, 4)[2:3])
    assert loader.epoch == 4
    assert_same_batches(later, epoch_of(store, 5))


@pytest.mark.parametrize("taken", [1, 2, 17, 50])
@pytest.mark.parametrize(
    "move",
    [
        lambda loader: next(iter(loader)),
        Loader.reshuffle,
        lambda loader: loader.set_epoch(0),
        lambda loader: loader.load_state_dict(loader.state_dict()),
    ],
)
def test_older_iterators_raise(store, taken, move):
    loader = Loader(store, **OPTIONS)
    older = iter(loader)
    list(islice(older, taken))
    move(loader)
    with pytest.raises(StreamerError, match="out of date"):
        next(older)


def test_set_epoch_replays_an_epoch(store):
    loader = Loader(store, **OPTIONS)
    first = list(loader)
    loader.set_epoch(np.int64(0))
    assert_same_batches(loader, first)


def test_resuming_twice(store):
    loader = Loader(store, **OPTIONS)
    list(islice(loader, 30))
    loader = restored(restored(loader))
    list(islice(loader, 10))
    loader = restored(loader)
    assert len(loader) == 50
    assert_same_batches(loader, epoch_of(store, 0)[40:])
    assert_same_batches(loader, epoch_of(store, 1))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("inside_the_loop", [False, True])
def test_a_state_after_the_last_batch_resumes_at_the_next_epoch(store, drop_last, inside_the_loop):
    loader = Loader(store, **OPTIONS | {"batch_size": 7, "drop_last": drop_last})
    list(islice(loader, len(loader)) if inside_the_loop else loader)
    loader = restored(loader)
    loader.reshuffle()
    assert loader.epoch == 1
    assert_same_batches(loader, epoch_of(store, 1, batch_size=7, drop_last=drop_last))


@pytest.mark.parametrize(
    ("move", "epoch", "start"),
    [(lambda loader: loader.set_epoch(2), 2, 5), (lambda loader: loader.set_epoch(7), 7, 0), (Loader.reshuffle, 3, 0)],
)
def test_moving_after_a_restore(store, move, epoch, start):
    loader = Loader(store, **OPTIONS)
    loader.set_epoch(2)
    list(islice(loader, 5))
    loader = restored(loader)
    batches = iter(loader)
    move(loader)
    assert_same_batches(batches, epoch_of(store, epoch)[start:])


def test_resuming_under_another_batch_size_and_framework(device):
    loader = Loader(counting_store(100, device), batch_size=7, dropout=0.5)
    (whole,) = numbers(Loader(loader.store, batch_size=100, dropout=0.5))
    list(islice(loader, 3))
    assert numbers(restored(loader, batch_size=50, framework="torch", layout="time")) == [whole[21:71], whole[71:]]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({}, {"seed": 1}, "seed was 0 and is now 1"),
        ({}, {"window": 3, "stride": 2}, r"stride was 1 and is now 2; window was \[0, 0\] and is now \[1, 1\]"),
        ({"frames": [[1, 2, 3], [4, 6]]}, {}, "other values"),
        ({"frames": [[2, 1, 3], [4, 5]]}, {}, "other values"),
        ({"frames": [[1, 2], [3, 4, 5]]}, {}, "other lengths"),
        ({"frames": [[1, 2, 3], [4]]}, {}, "frames was 5 and is now 4"),
        ({"labels": [1, 0]}, {}, "other labels"),
        ({"ids": ["a", "b"]}, {}, "other ids"),
    ],
)
def test_a_state_from_elsewhere_is_refused_by_name(data, options, message):
    original = {"frames": [[1, 2, 3], [4, 5]], "labels": [0, 1]}
    state = Loader(Corpus.from_arrays(**original)).state_dict()
    with pytest.raises(ConfigError, match=message):
        Loader(Corpus.from_arrays(**original | data), **options).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"position": 10}, "damaged"),
        ({"epoch": "1"}, "damaged"),
        ({"data": None}, "damaged"),
    ],
)
def test_a_damaged_state_changes_nothing(change, message):
    loader = Loader(counting_store(10), batch_size=2)
    batches = iter(loader)
    next(batches)
    with pytest.raises(ConfigError, match=message):
        loader.load_state_dict(loader.state_dict() | change)
    assert len(list(batches)) == 4


def test_version_1_states_still_open(device):
    corpus = Corpus.from_arrays([range(6), range(6, 10)], labels=[0, 1])
    loader = Loader(corpus.load(device=device, transforms=[{"deltas": 1}]), seed=5)
    loader.load_state_dict(json.loads((Path(__file__).parents[1] / "fixtures/loader-state-v1.json").read_text()))
    assert (loader.epoch, numbers(x[:, 0] for x, _ in loader)) == (3, [[3, 6, 5, 7, 4, 9]])


def test_too_few_samples_for_drop_last():
    loader = Loader(counting_store(10), drop_last=True)
    with pytest.warns(DataWarning, match="drop_last leaves no batch"):
        assert (len(loader), list(loader)) == (0, [])


@pytest.mark.parametrize("k", [-1, 1, 0.0])
def test_there_is_no_such_batch(k):
    with pytest.raises(IndexError, match="from 0 to 0"):
        Loader(counting_store(10)).batch(k)


def test_a_first_batch_that_fails_uses_up_nothing(store, monkeypatch):
    loader = Loader(store, **OPTIONS)
    list(islice(loader, 5))
    loader = restored(loader)
    with monkeypatch.context() as patch:
        patch.setattr(loader._maker, "fill", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            next(iter(loader))
    assert_same_batches(loader, epoch_of(store, 0)[5:])


def test_a_state_from_other_statistics_is_refused():
    corpus, transforms = random_corpus(), [{"normalize": "global"}]
    fitted = corpus.load(transforms=transforms)
    state = Loader(fitted).state_dict()
    Loader(corpus.load(like=fitted)).load_state_dict(state)
    with pytest.raises(ConfigError, match="statistics was"):
        Loader(corpus.load(like=random_corpus([9]).load(transforms=transforms))).load_state_dict(state)


@pytest.mark.parametrize(
    "change",
    [
        lambda mean, variance: (mean[[1, 0, *range(2, len(mean))]], variance),
        lambda mean, variance: (mean, variance[[1, 0, *range(2, len(mean))]]),
        lambda mean, variance: (-mean, variance),
        lambda mean, variance: (mean[:, ::-1], variance[:, ::-1]),
    ],
    ids=["two means swapped", "two variances swapped", "negated", "columns reversed"],
)
def test_a_state_tells_statistics_of_the_same_size_apart_but_allows_rounding(change):
    corpus = random_corpus([20] * 2000, speakers=range(2000))
    fitted = corpus.load(transforms=[{"normalize": "speaker"}])
    state, (moments,) = json.loads(json.dumps(Loader(fitted).state_dict())), fitted.stats.stages

    def loader_with(mean, variance):
        stats = Statistics([replace(moments, mean=mean, variance=variance)])
        return Loader(corpus.load(transforms=[{"normalize": {"stats": stats}}]))

    loader_with(
        *(array.astype(np.float32).astype(float) for array in (moments.mean, moments.variance))
    ).load_state_dict(state)
    with pytest.raises(ConfigError, match="other statistics"):
        loader_with(*change(moments.mean, moments.variance)).load_state_dict(state)
