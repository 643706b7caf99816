"""Files that release 0.1.0 stored still open, and give the values that they gave then."""

import json

import numpy as np
import pytest

from streamer import Corpus, Statistics, write_scores
from streamer.engine import Engine
from tests.release import stored
from tests.release.orders import make_corpus
from tests.release.stored import FIXTURES
from tests.support.helpers import assert_holds, assert_identical, host, labels_of

STATES = json.loads((FIXTURES / "states.json").read_text())
VALUES = dict(np.load(FIXTURES / "values.npz"))


@pytest.fixture
def corpus():
    return make_corpus(stored.LENGTHS, width=2)


def assert_within_rounding(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-5, strict=True)


def test_a_pack_holds_its_corpus(corpus, device):
    pack = stored.open_pack()
    assert_holds(pack, {id: corpus[id][0] for id in corpus}, device)
    assert (labels_of(pack), pack.speakers, pack.class_names) == (labels_of(corpus), corpus.speakers, list("abcdefg"))


def test_a_pack_streams_with_its_own_statistics(device):
    store = stored.open_pack().load(device=device, transforms=stored.TRANSFORMS, budget=stored.BUDGET)
    assert (store.resident, store.bytes_read) == (False, 0)
    assert_within_rounding(stored.every_ninth_frame(store), VALUES["transformed"])


def test_statistics_normalize_as_they_did(corpus, device):
    stats = Statistics.load(FIXTURES / "statistics.npz")
    assert_identical(stats.mean, VALUES["mean"])
    assert_identical(stats.std, VALUES["std"])
    store = stored.with_saved_statistics(corpus, device)
    assert_within_rounding(stored.every_ninth_frame(store), VALUES["with saved statistics"])


@pytest.mark.parametrize("source", ["arrays", "pack"])
@pytest.mark.parametrize("name", stored.STATES)
def test_a_loader_continues_from_a_state(name, source, corpus, device):
    loader = stored.state_loader(name, corpus if source == "arrays" else stored.open_pack(), device)
    loader.load_state_dict(STATES[name])
    x, y = stored.continuation(iter(loader), loader)
    assert_identical(y, VALUES[f"{name} y"])
    (assert_within_rounding if loader.store.transforms else assert_identical)(x, VALUES[f"{name} x"])


def test_a_feed_continues_from_a_state(corpus, device):
    feed = stored.state_loader("resident", corpus, device).feed()
    feed.load_state_dict(STATES["resident"])
    feed.step()
    assert_identical(host(feed.x)[:4], VALUES["resident x"][:4])


def test_an_engine_continues_from_a_state(device):
    engine = Engine(device)
    engine.load_state_dict(STATES["engine"])
    draws = stored.engine_draws(engine)
    assert_identical(draws[:-1], VALUES["engine"][:-1])
    assert_within_rounding(draws[-1], VALUES["engine"][-1])  # the normal numbers


def test_parameters_load(device):
    loaded = Engine(device).load_params(FIXTURES / "parameters.h5")
    assert list(loaded) == list(stored.PARAMETERS)
    assert loaded.pop("note") == stored.PARAMETERS["note"]
    for name, array in loaded.items():
        assert_identical(array, stored.PARAMETERS[name])


@pytest.mark.parametrize("name", ["scores.ark", "scores.scp", "scores.h5"])
def test_scores_open(name, device):
    assert_holds(Corpus.open(FIXTURES / name), stored.SCORES, device)


def test_kaldi_scores_are_written_as_they_were(here):
    write_scores("scores.ark", stored.SCORES)
    for name in ("scores.ark", "scores.scp"):
        assert (here / name).read_bytes().replace(f"{here}/".encode(), b"") == (FIXTURES / name).read_bytes()
