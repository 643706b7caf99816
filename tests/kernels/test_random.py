"""The shuffle and the dropout bits, which users' results depend on."""

import numba
import numpy as np
import pytest

from streamer import Corpus, Loader
from streamer.kernels.cpu import random as numba_random
from streamer.sampling.anchors import shuffle_domain
from tests.support import reference
from tests.support.helpers import counting_store, host, numbers

# Counter, key and result, from the known-answer vectors of Random123.
PHILOX_ANSWERS = [
    ((0, 0, 0, 0), 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, 2**64 - 1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        0x299F31D0_A4093822,
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def order(store, seed=0, epoch=0):
    loader = Loader(store, batch_size=store.num_frames, seed=seed)
    loader.set_epoch(epoch)
    return host(loader.batch(0)).ravel().astype(int)


@pytest.mark.parametrize(("counter", "key", "answer"), PHILOX_ANSWERS)
def test_philox_known_answers(counter, key, answer):
    assert reference.philox(counter, key) == answer
    words = np.zeros(4 * numba_random.LANES, np.uint32)
    numba.njit(lambda at, c, k: numba_random.philox(at, *c, k))(
        words.ctypes.data, tuple(map(np.uint64, counter)), np.uint64(key)
    )
    assert tuple(words[:4]) == answer


def test_the_order_is_frozen(backend):
    assert order(counting_store(10, backend)).tolist() == [6, 1, 8, 9, 0, 3, 7, 4, 5, 2]
    assert order(counting_store(100_000, backend), seed=2**40 + 1, epoch=3)[:5].tolist() == [
        42123,
        85356,
        16733,
        70249,
        87388,
    ]


def test_the_mask_is_frozen(backend):
    store = Corpus.from_arrays([np.ones((2, 20))]).load(device=backend)
    rows = ["".join(map(str, row)) for row in numbers(Loader(store, batch_size=1, dropout=0.5, seed=1))]
    assert rows == ["02020222022200022022", "00000020200202202022"]


@pytest.mark.parametrize("count", [1, 2, 3, *(2**k + d for k in (3, 8, 9, 16, 17) for d in (-1, 0, 1))])
def test_each_sample_comes_exactly_once(device, count):
    delivered = np.concatenate(numbers(Loader(counting_store(count, device), batch_size=1000, seed=count)))
    assert np.array_equal(np.sort(delivered), np.arange(count))


@pytest.mark.parametrize("count", [2**32 + 5, 2**41 - 3])
def test_orders_beyond_32_bits(count):
    places = np.array([0, 1, 2**32 + 1, count - 1], np.uint64)
    expected = [reference.shuffled(int(place), count, 9, 4) for place in places]
    shuffle = numba.njit(lambda *arguments: numba_random.shuffle(*arguments))
    shuffle(places, np.uint64(count), shuffle_domain(count), np.uint64(9), np.uint64(4), np.uint64(0))
    assert places.tolist() == expected


def assert_uniform(counts):
    """Chi-squared within five deviations of what chance gives."""
    counts = np.ravel(counts)
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert statistic < len(counts) + 5 * np.sqrt(2 * len(counts))


def test_every_order_of_a_tiny_corpus_is_as_likely():
    loader = Loader(counting_store(4))
    orders = [host(next(iter(loader))).tobytes() for _ in range(4800)]
    assert len(set(orders)) == 24
    assert_uniform(np.unique(orders, return_counts=True)[1])


@pytest.mark.parametrize("count", [256, 300])
def test_neighbouring_places_are_independent_over_epochs(count):
    loader = Loader(counting_store(count), batch_size=count)
    orders = np.array([host(next(iter(loader))).ravel() for _ in range(4000)]).astype(int)
    assert_uniform(np.bincount((orders + count * np.arange(count)).ravel()))
    for lag in (1, 16):
        assert_uniform(np.bincount(((orders[:, lag:] - orders[:, :-lag]) % count).ravel())[1:])


@pytest.mark.parametrize("count", [2**18, 1_000_003])
def test_a_large_order_shows_no_pattern(count):
    samples = order(counting_store(count))
    coarse, places = samples * 64 // count, np.arange(count)
    assert_uniform(np.bincount(coarse * 64 + places * 64 // count))
    assert_uniform(np.bincount(samples % 64 * 64 + places % 64))
    for lag in (1, 512, 1024):
        assert_uniform(np.bincount(coarse[lag:] * 64 + coarse[:-lag]))
        assert_uniform(np.bincount(samples[lag:] % 64 * 64 + samples[:-lag] % 64))


def test_seed_and_epoch_are_mixed_separately():
    store = counting_store(10_000)
    orders = [order(store, seed, epoch) for seed, epoch in [(0, 0), (0, 1), (1, 0), (1, 1), (2**32, 0)]]
    assert np.abs(np.corrcoef(orders) - np.eye(5)).max() < 0.05


def test_dropout_has_its_rate_and_no_correlation(device):
    store = Corpus.from_arrays([np.ones((20_000, 37))]).load(device=device)
    x = host(Loader(store, batch_size=20_000, dropout=0.2).batch(0))
    assert set(np.unique(x)) == {0, 1.25}
    assert np.abs((x == 0).mean(0) - 0.2).max() < 0.013
    assert np.abs(np.corrcoef(np.hstack([x[1:], x[:-1]]).T) - np.eye(74)).max() < 0.035


def test_no_global_generator_is_touched():
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]
    list(Loader(counting_store(100), dropout=0.5))
    assert np.array_equal(np.random.get_state()[1], before[0])
    assert np.random.get_state()[2] == before[1]
