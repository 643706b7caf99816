"""Packs, statistics and states that release 0.2.0 stored still open, and hold what their sources give."""

import json

import numpy as np
import pytest

from streamer import Corpus, Loader, Statistics
from tests.release import stored_0_2 as stored
from tests.release.stored_0_2 import FIXTURES
from tests.support.helpers import host

STATES = json.loads((FIXTURES / "states.json").read_text())
ROUNDING = {"float32": 2e-5, "float16": 2**-10, "bfloat16": 2**-7}


@pytest.fixture
def corpus(here):
    stored.write_sources(here)
    return Corpus.open(**stored.CORPORA["tracks"])


def open_pack(name):
    return Corpus.open(sorted(FIXTURES.glob(f"{name}*.h5")))


def description(corpus):
    tracks = {name: (t.dim, t.per, t.every, t.num_classes, t.class_names) for name, t in corpus.tracks.items()}
    return corpus.ids, corpus.speakers, corpus.rate, corpus.events and dict(corpus.events), tracks


def assert_same_tracks(actual, expected, rounding):
    outputs = {name: name for name in expected.corpus.tracks if name != "event"}
    batches = (Loader(store, outputs=outputs, unit="sequence", shuffle=False) for store in (actual, expected))
    for ours, theirs in zip(*batches, strict=True):
        for name in outputs:
            np.testing.assert_allclose(host(ours[name]), host(theirs[name]), rounding, rounding, strict=True)


@pytest.mark.usefixtures("corpus")
@pytest.mark.parametrize("name", stored.PACKS)
def test_a_pack_loads_as_its_source_does(name, device):
    kind, options, is_transformed, _ = stored.PACKS[name]
    pack, source = open_pack(name), Corpus.open(**stored.CORPORA[kind])
    if not is_transformed:
        assert description(pack) == description(source)
    actual, expected = (corpus.load(device=device, **options) for corpus in (pack, source))
    assert actual.rate == expected.rate
    assert_same_tracks(actual, expected, ROUNDING[options.get("dtype", "float32")] if options else 0)


@pytest.mark.parametrize("name", ["tracks", "float16"])
def test_a_pack_streams_with_its_own_statistics(name, corpus, device):
    store = open_pack(name).load(device=device, budget=16_000, **stored.PACKS[name][1])
    assert (store.resident, store.bytes_read) == (False, 0)
    assert_fitted_to(corpus, store.stats)


def assert_fitted_to(corpus, stats):
    actions = np.concatenate([corpus.read(id, "arm/action") for id in corpus]).astype(float)
    fitted = stats["arm/action"]
    expected = [actions.min(0), actions.max(0), actions.mean(0), actions.std(0)]
    np.testing.assert_allclose([fitted.min, fitted.max, fitted.mean, fitted.std], expected)


def test_statistics_normalize_each_track_of_a_part_as_the_whole(corpus, device):
    path, part = FIXTURES / "statistics.npz", corpus.subset(ids=["take2", "take4"])
    assert_fitted_to(corpus, Statistics.load(path))

    def normalized(stats):
        frames = [{"normalize": {"stats": stats}}, {"deltas": 1}, {"normalize": {"stats": stats}}]
        action = [{"normalize": {"stats": stats, "range": [-1, 1]}}]
        return part.load(device=device, transforms={"frames": frames, "arm/action": action})

    whole = corpus.load(device=device, transforms=stored.TRANSFORMS)
    assert_same_tracks(normalized(path), normalized(whole.stats), ROUNDING["float32"])


@pytest.mark.parametrize("source", ["files", "pack"])
@pytest.mark.parametrize("residence", stored.BUDGETS)
@pytest.mark.parametrize("order", stored.ORDERS)
def test_a_loader_continues_from_a_state(order, residence, source, corpus, device):
    loader = stored.state_loader(corpus if source == "files" else open_pack("tracks"), order, residence, device)
    state, expected = STATES[f"{residence} {order}"]
    loader.load_state_dict(state)
    assert stored.continuation(iter(loader), loader) == expected
